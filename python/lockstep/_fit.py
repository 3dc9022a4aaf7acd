"""A whole training run."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import torch
from typing_extensions import Unpack

from lockstep import _core
from lockstep._callbacks import Bridge, Callback
from lockstep._cluster import cluster_to_lead
from lockstep._data import batches_of, selection_of
from lockstep._errors import UsageError
from lockstep._job import Job, SharedJob
from lockstep._job.launch import coordinator_options
from lockstep._options import (
    AnyPath,
    FitOptions,
    Loss,
    Weights,
    checked,
    require_count,
    trainer_options,
)
from lockstep._weights import fingerprint

Module = TypeVar("Module", bound=torch.nn.Module)


@dataclass(frozen=True)
class Result(Generic[Module]):
    """What `fit` returns."""

    model: Module = field(repr=False)
    """A result of `make_model()` with the last weights, in evaluation mode."""
    fingerprint: str
    """`lockstep.fingerprint` of that model."""
    updates: int
    """Of the whole run, with those before a resume."""
    reason: Literal["max_updates", "max_epochs", "patience", "callback", "interrupted"]
    best_checkpoints: list[Path]
    """Those of `keep_best`, the best first. `load_weights` reads one."""


def fit(
    make_model: Callable[[], Module],
    loss: Loss,
    dataset: Any,
    *,
    out: AnyPath,
    **options: Unpack[FitOptions],
) -> Result[Module]:
    """Trains a module on all GPUs, or on the CPU's cores, and returns it.

    The same arguments give the same weights, bit for bit, on any number of `replicas` and through
    any crash. If `out` has a checkpoint, the run resumes. Ctrl-C saves and returns.

    Args:
        make_model: Takes no arguments and returns the `torch.nn.Module`. It runs seeded, on each
            replica, and once here for the result.
        loss: Takes the model and a batch. Returns the loss summed over the batch, the sample size
            to divide it by, and optionally a dictionary of metrics.
        dataset: Any map-style dataset. Its items are loaded on the replicas, with `torch`,
            `random` and `numpy.random` seeded for each batch.
        out: The run's directory, for its checkpoints and `metrics.jsonl`.
        **options: `FitOptions`. One of `max_updates`, `max_epochs` and `patience` ends the run.
            An update has `batches_per_update` (8) batches of `batch_size` (32) items, whatever
            the number of replicas is.

    Raises:
        UsageError: An argument is wrong, or `out` holds another experiment.
        ReplicaError: Your code has raised on a replica. The message has the traceback.
    """
    chosen = checked(options, FitOptions)
    if not any(map(chosen.get, ["max_updates", "max_epochs", "patience", "callbacks"])):
        raise UsageError("the run would never end; give max_updates, max_epochs or patience")
    cluster = cluster_to_lead(chosen, out)
    signals, finish = _StopSignals(), _Finish(chosen.get("validated_weights", "current"))
    with training(make_model, loss, dataset, out, chosen, signals, finish) as run:
        report = run.run(cluster)
    stopped = signals.received is not None and report.reason == "callback"
    if stopped:
        print(f"stopped after update {report.updates}; the same call resumes", file=sys.stderr)
    if 0 < (limit := chosen.get("max_updates", 0)) < report.updates:
        print(
            f"warning: the run in `out` already had {report.updates} updates, so the result is not "
            f"that of max_updates={limit}",
            file=sys.stderr,
        )
    if signals.received == signal.SIGTERM:
        signal.raise_signal(signal.SIGTERM)  # Its sender wants the program to end, not to go on.
    reason: Any = "interrupted" if stopped else report.reason
    model: Any = finish.model
    return Result(model, fingerprint(model), report.updates, reason, report.best_checkpoints)


@contextlib.contextmanager
def training(
    make_model: Callable[[], torch.nn.Module],
    loss: Loss,
    dataset: Any,
    out: AnyPath,
    options: Mapping[str, Any],
    *own_callbacks: Callback,
) -> Iterator[_core.Training]:
    """Checks the arguments of `fit`, and makes of them a run for the engine."""
    job = Job(
        make_model,
        loss,
        options.get("objectives", {}),
        dataset,
        options.get("validation"),
        options.get("collate_fn"),
        require_count("num_workers", options.get("num_workers", 0), 0),
    )
    pool = coordinator_options(options)
    plan = trainer_options(out, options, selection_of(dataset))
    data = batches_of(job, "dataset", options, pool.seed)
    validation = (
        None if job.validation is None else batches_of(job, "validation", options, pool.seed)
    )
    callbacks = options.get("callbacks", [])
    if not isinstance(callbacks, list | tuple):
        raise UsageError(f"callbacks must be a list of Callback objects, not {callbacks!r:.60}")

    with contextlib.closing(SharedJob(job)) as shared:
        run = _core.Training(shared.address, pool, plan, data, validation)
        if interval := require_count("log_interval", options.get("log_interval", 20), 0):
            # A notebook or a test runner has put a stream of its own there.
            run.add_progress(interval, None if sys.stderr is sys.__stderr__ else _write)
        for callback in [*callbacks, *own_callbacks]:
            run.add_callback(Bridge(callback, job))
        yield run


def _write(text: bytes) -> None:
    print(text.decode(errors="backslashreplace"), end="", file=sys.stderr, flush=True)


class _StopSignals(Callback):
    """During training, a first SIGINT or SIGTERM saves. A second does what it did before."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._before: dict[int, Any] = {}

    def on_training_start(self) -> None:
        if threading.current_thread() is not threading.main_thread() or self.received:
            return
        for number in [signal.SIGINT, signal.SIGTERM]:
            if number not in self._before and signal.getsignal(number) not in (
                None,
                signal.SIG_IGN,
            ):
                self._before[number] = signal.signal(number, self._note)

    def on_shut_down(self) -> None:
        while self._before:
            signal.signal(*self._before.popitem())

    def wants_to_stop(self) -> bool:
        return self.received is not None

    def _note(self, number: int, _frame: object) -> None:
        self.received = number
        # Slurm sends SIGTERM twice at once, and follows it with a SIGKILL of its own.
        if number != signal.SIGTERM or not _core.launched_task():
            self.on_shut_down()


class _Finish(Callback):
    """Fetches the model while the run can still recover from a lost replica."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights

    def on_finish(self, report: _core.FinishReport) -> None:
        self.model = self.coordinator.model(self._weights)
