"""What a loss function has returned."""

from collections.abc import Mapping
from typing import Any

import torch

from lockstep._errors import UsageError


class Outcome:
    """It checks the form at once. The values are read later, since that waits for a GPU."""

    def __init__(self, returned: Any) -> None:
        if not isinstance(returned, tuple) or len(returned) not in (2, 3):
            raise UsageError(
                "the loss function must return (summed loss, sample size), or those and a "
                f"dictionary of metrics, not a {type(returned).__name__}; for a mean over n "
                "samples, return (mean * n, n)"
            )
        self.loss, size = returned[:2]
        metrics = returned[2] if len(returned) == 3 else {}
        if not isinstance(self.loss, torch.Tensor) or self.loss.numel() != 1:
            given = self.loss.shape if torch.is_tensor(self.loss) else type(self.loss)
            raise UsageError(
                f"the loss must be a tensor of one element, the sum over the batch, not {given}"
            )
        if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
            raise UsageError("the metrics must be a dictionary whose keys are strings")
        self.sample_size = _whole_number(size)
        self._metrics = {name: _as_tensor(name, value) for name, value in metrics.items()}

    def read(self) -> tuple[float, dict[str, float], dict[str, list[float]]]:
        """The loss, the metrics that are numbers, and those that are lists."""
        numbers = {name: float(each) for name, each in self._metrics.items() if each.ndim == 0}
        lists = {
            k: each.double().flatten().tolist() for k, each in self._metrics.items() if each.ndim
        }
        return self.loss.item(), numbers, lists


def _whole_number(size: Any) -> int:
    try:
        if size == int(size) and abs(size) < 2**53:
            return int(size)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        pass
    raise UsageError(f"the sample size must be a whole number, not {size!r:.60}")


def _as_tensor(name: str, value: Any) -> torch.Tensor:
    if isinstance(value, torch.Tensor):
        return value.detach().clone()  # It may be a buffer, which the next batch changes.
    try:
        return torch.tensor(value, dtype=torch.float64)
    except (TypeError, ValueError):
        raise UsageError(f"the metric '{name}' must be a number or a list of numbers") from None
