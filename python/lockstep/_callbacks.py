"""Code of the user's own that watches a run."""

from typing import Any

from lockstep import _core
from lockstep._coordinator import Coordinator, as_json, from_json
from lockstep._errors import UsageError
from lockstep._job import Job


class Callback:
    """Watches a run of `fit`, in the process and on the thread that called it.

    Override the methods that you need. An exception ends the run. After a recovery, a callback
    sees the replayed updates again.
    """

    trainer: _core.Trainer
    """Set before `on_start_up`, and usable until the run ends."""
    coordinator: Coordinator
    """The same. Do not use it in `on_saved`, `on_recovery` or `on_out_of_memory`."""

    def on_start_up(self) -> None:
        """Before a checkpoint is read."""

    def on_resume(self, report: _core.ResumeReport) -> None:
        """A checkpoint has been read, and `load_state_dict` has had its state."""

    def on_replicas_started(self, replicas: list[_core.ReplicaInfo]) -> None:
        """At the start, and after a recovery or a resize."""

    def on_training_start(self) -> None:
        """The replicas hold the weights that this call of `fit` starts from."""

    def on_epoch_start(self, epoch: int) -> None:
        """Epochs are counted from 1."""

    def on_step(self, report: _core.StepReport) -> None:
        """For each step of an update, once the update is over."""

    def on_update(self, report: _core.UpdateReport) -> None:
        """After each update."""

    def on_validation_start(self, update: int) -> None:
        """Before the validation set is evaluated."""

    def on_validation_metrics(self, update: int, metrics: dict[str, float]) -> None:
        """A metric that is added to `metrics` here, such as BLEU, can be monitored."""

    def on_validation(self, report: _core.ValidationReport) -> None:
        """After each validation."""

    def on_epoch_end(self, epoch: int) -> None:
        """After the epoch's validation, and before its checkpoint."""

    def on_save(self, update: int) -> None:
        """Before the state is taken for a checkpoint."""

    def on_saved(self, report: _core.CheckpointReport) -> None:
        """The checkpoint is on disk."""

    def on_recovery(self, report: _core.RecoveryReport) -> None:
        """A replica was lost, and the run is about to go back to its snapshot."""

    def on_out_of_memory(self, report: _core.OutOfMemoryReport) -> None:
        """A batch has run out of memory."""

    def on_finish(self, report: _core.FinishReport) -> None:
        """The last checkpoint is on disk."""

    def on_shut_down(self) -> None:
        """Last, in reverse order, and after an error too."""

    def wants_to_stop(self) -> bool:
        """Asked before each update. The run then saves and returns."""
        return False

    def state_dict(self) -> dict[str, Any]:
        """What goes into each snapshot and checkpoint. JSON must be able to hold it."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Gets that back when the run resumes or recovers."""

    def name(self) -> str:
        """What the state is stored under. It is the name of the class, unless overridden."""
        return type(self).__name__


class Bridge:
    """A callback as the binding calls it."""

    def __init__(self, callback: Callback, job: Job) -> None:
        if not isinstance(callback, Callback):
            raise UsageError(
                f"a callback must be an instance of lockstep.Callback, not {callback!r}"
            )
        for name in dir(callback):
            if (
                name.startswith("on_")
                and callable(getattr(callback, name))
                and name not in vars(Callback)
            ):
                events = ", ".join(each for each in vars(Callback) if each.startswith("on_"))
                raise UsageError(
                    f"{callback.name()}.{name} would never be called; there are {events}"
                )
        self._callback, self._job = callback, job

    def __getattr__(self, event: str) -> Any:
        return getattr(self._callback, event)

    def on_start_up(self, trainer: _core.Trainer, replicas: _core.Replicas) -> None:
        self._callback.trainer = trainer
        self._callback.coordinator = Coordinator._of_a_run(replicas, self._job)
        self._callback.on_start_up()

    def on_validation_metrics(self, update: int, metrics: dict[str, float]) -> dict[str, float]:
        self._callback.on_validation_metrics(update, metrics)
        return {name: float(value) for name, value in metrics.items()}

    def wants_to_stop(self) -> bool:
        return bool(self._callback.wants_to_stop())

    def state(self) -> dict[str, str]:
        return as_json(f"the state of {self._callback.name()}", self._callback.state_dict())

    def restore(self, state: dict[str, str]) -> None:
        self._callback.load_state_dict(from_json(state))
