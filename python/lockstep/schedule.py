"""Learning-rate schedules. A schedule gives the factor on the learning rate at each step.

Steps are counted from 1. The built-in curves rise linearly over `warmup` steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from lockstep import _core

__all__ = ["Schedule", "constant", "cosine", "custom", "inverse_sqrt", "noam", "reduce_on_plateau"]


@dataclass(frozen=True, repr=False)
class Schedule:
    """Make one with a function of this module. A run resumes only with the same arguments."""

    _engine: _core.Schedule
    _recipe: str

    def __call__(self, step: int) -> float:
        return self._engine(step)

    def __repr__(self) -> str:
        return self._recipe

    def stepped(self, unit: Literal["update", "batch", "epoch", "hand"]) -> "Schedule":
        """The same curve, with its steps in another unit than updates.

        "hand" counts the calls of `Trainer.step_schedule`.
        """
        return Schedule(self._engine.stepped(unit), self._recipe)


def constant(warmup: int = 0) -> Schedule:
    """Stays at 1 after the warm-up."""
    return Schedule(_core.constant(warmup), f"constant({warmup})")


def inverse_sqrt(warmup: int) -> Schedule:
    """Peaks at 1, and then falls as the inverse square root of the step."""
    return Schedule(_core.inverse_sqrt(warmup), f"inverse_sqrt({warmup})")


def noam(width: int, warmup: int) -> Schedule:
    """As `inverse_sqrt`, with its peak at 1 / sqrt(width * warmup)."""
    return Schedule(_core.noam(width, warmup), f"noam({width}, {warmup})")


def cosine(warmup: int, last: int, floor: float = 0.0) -> Schedule:
    """Peaks at 1, follows half a cosine down to `floor` at the step `last`, and stays there."""
    return Schedule(_core.cosine(warmup, last, floor), f"cosine({warmup}, {last}, {float(floor)})")


def custom(curve: Callable[[int], float]) -> Schedule:
    """Any function of the step. A resumed run cannot tell if the function has changed."""
    return Schedule(_core.Schedule(lambda step: float(curve(step))), "custom")


def reduce_on_plateau(base: Schedule | None = None, **plateau: float) -> Schedule:
    """`base`, lowered whenever the monitored value of the validations stands still.

    The options `factor`, `patience`, `threshold` and `cooldown` are those of PyTorch's
    `ReduceLROnPlateau`. All cuts together go no lower than the factor `floor`.
    """
    base = base or constant()
    options = _core.Plateau(**plateau)  # type: ignore[arg-type]
    return Schedule(_core.reduce_on_plateau(options, base._engine), f"reduce_on_plateau({base})")
