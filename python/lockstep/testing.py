"""For tests that a model trains to the same bits."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from typing_extensions import Unpack

from lockstep._fit import training
from lockstep._options import AnyPath, FitOptions, Loss, TrainingOptions, checked, require_count

__all__ = ["assert_reproducible"]


def assert_reproducible(
    make_model: Callable[[], torch.nn.Module],
    loss: Loss,
    dataset: Any,
    *,
    out: AnyPath | None = None,
    replicas: int | Sequence[int] | None = None,
    **options: Unpack[TrainingOptions],
) -> None:
    """Trains several times, and compares all parameters and buffers after every update.

    It takes the arguments of `fit`. There is a run for each count in `replicas`, one that is
    stopped halfway and resumed, and one in which a replica is killed. By default the counts are 1,
    2 and 3, and a single count stands for itself, 1 and 2. Without `max_updates` or `max_epochs`,
    each run makes four updates. The runs use temporary directories, so `out` is left alone,
    and they stay on this machine, whatever `cluster` is.

    Raises:
        AssertionError: A run differs. The message names the run, the update and the parameter.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    chosen = {"log_interval": 0} | checked(options, FitOptions)
    if not chosen.get("max_updates") and not chosen.get("max_epochs"):
        chosen["max_updates"] = 4
    if not isinstance(replicas, Sequence):
        replicas = sorted({1, 2, require_count("replicas", replicas or 3, 1)})
    counts = [require_count("replicas", count, 1) for count in replicas]
    with training(make_model, loss, dataset, out or "", chosen) as run:
        difference = run.first_difference(counts)
    if difference is not None:
        raise AssertionError(difference)
