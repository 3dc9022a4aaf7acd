"""The keyword options of `Coordinator` and `fit`. Their defaults and limits are the engine's."""

import difflib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from typing_extensions import TypedDict

from lockstep import _core
from lockstep._errors import UsageError
from lockstep.schedule import Schedule, custom

AnyPath = str | os.PathLike[str]
Curve = Schedule | Callable[[int], float]
Length = int | tuple[int, int]
Loss = Callable[[Any, Any], tuple[Any, ...]]
Reducer = Literal["sum", "mean", "min", "max"] | Callable[[list[float], list[int]], float]
Weights = Literal["current", "averaged"]


class SharedOptions(TypedDict, total=False):
    seed: int
    optimizer: _core.SGD | _core.Adam | _core.AdamW | _core.Adagrad | _core.ScheduleFreeAdamW
    clip_norm: float
    groups: Sequence[_core.ParameterGroup]
    objectives: Mapping[str, Loss]
    average_decay: float
    reducers: Mapping[str, Reducer]
    precision: Literal["fp32", "bf16", "fp16", "tf32"]
    loss_scaling: _core.LossScaling
    reduction: Literal["ordered", "fast"]
    sync: _core.AllReduce | _core.LocalSGD | _core.Gossip | _core.Asynchronous
    compression: Literal["none", "fp16", "bf16", "topk", "onebit"]
    premultiplier: float
    topk_ratio: float
    measure_noise: bool
    devices: str | Sequence[int]
    threads: int
    bucket_bytes: int
    comm_streams: int
    timeout: float
    cluster: _core.Cluster


class CoordinatorOptions(SharedOptions, total=False):
    """The keyword options of `Coordinator`. docs/python-reference.md describes each."""

    replicas: int


class DataOptions(TypedDict, total=False):
    validation: Any
    batch_size: int
    max_tokens: int
    lengths: Callable[[Any], Length]
    collate_fn: Callable[[list[Any]], Any]
    shuffle: bool
    drop_last: bool
    num_workers: int


class TrainerOptions(TypedDict, total=False):
    batches_per_update: int
    scaling: _core.BatchScaling
    steps: Sequence[_core.Step]
    schedule: Curve
    group_schedules: Mapping[str, Curve]
    max_updates: int
    max_epochs: int
    patience: int
    monitor: _core.Monitor
    validated_weights: Weights
    validate_first: bool
    valid_interval_updates: int
    valid_interval_epochs: int
    save_interval_updates: int
    save_interval_epochs: int
    keep_last: int
    keep_best: int
    warm_start: _core.WarmStart
    snapshot_interval: float
    snapshots_on_disk: bool
    max_restarts: int
    on_out_of_memory: Literal["stop", "skip"]
    settings: Mapping[str, object]


class TrainingOptions(SharedOptions, DataOptions, TrainerOptions, total=False):
    callbacks: Sequence[Any]
    log_interval: int


class FitOptions(TrainingOptions, total=False):
    """The keyword options of `fit`. docs/python-reference.md describes each."""

    replicas: int


def checked(options: Mapping[str, Any], known: Any) -> dict[str, Any]:
    """Those that are not None, which stands for the default. `known` is a class above."""
    for name in options:
        if name not in known.__annotations__:
            raise UsageError(f"there is no option '{name}'; {_hint(name, known)}")
    return {name: value for name, value in options.items() if value is not None}


def _hint(name: str, known: Any) -> str:
    if hasattr(_core.AdamW, name):
        return f"give it to the optimizer, as in optimizer=lockstep.AdamW({name}=...)"
    if near := difflib.get_close_matches(name, known.__annotations__, n=1):
        return f"did you mean '{near[0]}'?"
    return f"there are {', '.join(sorted(known.__annotations__))}"


def require_count(name: str, value: Any, least: int) -> int:
    """For the options that Python itself acts on."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or not least <= value < 2**63:
        raise UsageError(f"{name} must be a whole number from {least} on, not {value!r}")
    return int(value)


def fill(engine: _core.CoordinatorOptions | _core.TrainerOptions, items: Iterable[Any]) -> None:
    for name, value in items:
        if not engine.set(name, value):
            raise wrong_value(name, value)


def wrong_value(name: str, value: object) -> UsageError:
    wanted = FitOptions.__annotations__.get(name, AnyPath)
    shown = repr(value)
    if len(shown) > 60 or "\n" in shown:
        shown = f"this {type(value).__module__}.{type(value).__qualname__}"
    if wanted is int and isinstance(value, int):
        return UsageError(f"{name} cannot be {shown}, which is out of range")
    words = wanted.__name__ if wanted in (int, float, bool) else str(wanted)
    for private in ["typing.", "collections.abc.", "._core"]:
        words = words.replace(private, "")
    return UsageError(f"{name} cannot be {shown}; it takes {words}")


def trainer_options(
    out: AnyPath, options: Mapping[str, Any], own_settings: Mapping[str, str]
) -> _core.TrainerOptions:
    """A model in Python is often large, so its snapshots are rarer than in C++, and on disk."""
    chosen: dict[str, Any] = {"out": out, "snapshots_on_disk": True, "snapshot_interval": 300}
    chosen |= {name: options[name] for name in TrainerOptions.__annotations__ if name in options}
    for name in ["settings", "group_schedules"]:
        if not isinstance(chosen.setdefault(name, {}), Mapping):
            raise wrong_value(name, chosen[name])
    settings = chosen["settings"] = {name: str(each) for name, each in chosen["settings"].items()}
    settings |= own_settings

    def recorded(name: str, curve: Any) -> _core.Schedule:
        if not callable(curve):
            raise wrong_value("schedule", curve)
        if getattr(curve, "__module__", None) == Schedule.__module__ and inspect.isfunction(curve):
            raise UsageError(f"{curve.__name__} makes a schedule; call it with its arguments")
        schedule = curve if isinstance(curve, Schedule) else custom(curve)
        settings[name] = repr(schedule)
        return schedule._engine

    if "schedule" in chosen:
        chosen["schedule"] = recorded("schedule", chosen["schedule"])
    chosen["group_schedules"] = {
        group: recorded(f"groups.{group}.schedule", curve)
        for group, curve in chosen["group_schedules"].items()
    }
    engine = _core.TrainerOptions()
    fill(engine, chosen.items())
    return engine
