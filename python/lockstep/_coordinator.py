"""The replicas' verbs, for a training loop of the user's own."""

import json
import pickle
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from typing_extensions import Self, Unpack

from lockstep import _core
from lockstep._cluster import cluster_to_lead
from lockstep._errors import Error, UsageError
from lockstep._future import Future
from lockstep._job import Job, SharedJob, pickling
from lockstep._job.launch import coordinator_options
from lockstep._job.seeding import seeded
from lockstep._options import AnyPath, CoordinatorOptions, Loss, Weights, checked
from lockstep._weights import ModuleTensors, on_host

T = TypeVar("T")

# A reply may have 1 GiB.
_FROZEN_BYTES_A_CALL = 16 << 20


class Coordinator:
    """Starts one process for each device, and trains one model on them.

    The same seed and the same lists of batches give the same weights, bit for bit, on any number
    of replicas. Calls take effect in the order that they were made, whether or not their futures
    are waited for. One thread may use it at a time. Use it in a `with` block, or `close` it.

    The constructor returns once every replica has built `make_model()` and holds the initial
    weights. `make_model` and `loss` are as for `fit`.
    """

    def __init__(
        self,
        make_model: Callable[[], torch.nn.Module],
        loss: Loss,
        **options: Unpack[CoordinatorOptions],
    ) -> None:
        chosen = checked(options, CoordinatorOptions)
        self._job = Job(make_model, loss, chosen.get("objectives", {}))
        cluster = cluster_to_lead(chosen, None)
        engine_options = coordinator_options(chosen)
        self._shared: SharedJob | None = SharedJob(self._job)
        self._engine = _core.Replicas(self._shared.address, engine_options, cluster)

    @classmethod
    def _of_a_run(cls, engine: _core.Replicas, job: Job) -> Self:
        self = cls.__new__(cls)
        self._engine, self._job, self._shared = engine, job, None
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Ends the replicas. Futures that are still pending fail."""
        self._engine.close()
        if self._shared:
            self._shared.close()

    @property
    def replicas(self) -> list[_core.ReplicaInfo]:
        """The rank, the process id, the device and the machine of each."""
        return self._engine.describe()

    def prepare_batch(self, batches: Iterable[Any]) -> _core.PreparedBatches:
        """Sends a list of batches to the replicas, and does not wait.

        A batch is anything that can be pickled and that the loss takes. Prepare the next update's
        batches while the replicas compute this one. A failure shows in `forward`.
        """
        return self._engine.prepare_batch(_pickled(batches))

    def forward(
        self, batches: _core.PreparedBatches | Iterable[Any], objective: str = ""
    ) -> Future[_core.BatchResult]:
        """Runs forward and backward on the batches, and adds their gradients to the pending one.

        How an update's batches are split over several calls changes no bits. If the loss raises,
        the future raises, and so will that of the update unless `zero_grad` comes first.
        """
        if not isinstance(batches, _core.PreparedBatches):
            batches = self.prepare_batch(batches)
        return Future(self._engine.forward(batches, objective))

    def update(
        self,
        *,
        lr_scale: float = 1.0,
        groups: Sequence[str] = (),
        lrs: Mapping[str, float] | None = None,
        grad_denom: float | None = None,
    ) -> Future[_core.UpdateResult]:
        """Divides the pending gradient by its sample size, clips it, steps and drops it.

        `lr_scale` multiplies every learning rate. Only `groups` are stepped, unless that is empty.
        `lrs` gives learning rates by group, and `grad_denom` stands in for the sample size.
        """
        return Future(self._engine.update(groups, lrs or {}, lr_scale, grad_denom), _unless_failed)

    def zero_grad(self) -> None:
        """Drops the pending gradient."""
        self._engine.zero_grad()

    def evaluate(
        self, batches: Iterable[Any], weights: Weights = "current", objective: str = ""
    ) -> _core.BatchResult:
        """The loss and the metrics over the batches, in evaluation mode. It changes nothing."""
        return self._engine.evaluate(_pickled(batches), weights, objective)

    def call(
        self, rank: int, function: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> Future[T]:
        """Runs `function(model, *args, **kwargs)` on one replica.

        It runs seeded, in evaluation mode and without gradients, and must not change the weights.
        Tensors among the arguments are on the replica's device, and those returned on the CPU.
        """
        return Future(self._engine.call(rank, _request(function, args, kwargs)), pickle.loads)

    def call_all(self, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[list[T]]:
        """As `call`, on every replica. The results are in the order of the ranks."""
        return Future(self._engine.call_all(_request(function, args, kwargs)), _unpickled)

    def map(
        self, function: Callable[[Any, Any], T], inputs: Iterable[Any], weights: Weights = "current"
    ) -> list[T]:
        """As `call`, once for each input. The replicas share the work, and the order is kept."""
        requests = [_request(function, (each,), {}) for each in inputs]
        return _unpickled(self._engine.map(requests, weights))

    def state_dict(self, weights: Weights = "current") -> dict[str, torch.Tensor]:
        """A copy of the trainable parameters and the buffers. A tied tensor is there once."""
        return self._engine.model_state(weights)

    def load_state_dict(self, state: Mapping[str, torch.Tensor]) -> None:
        """Sets the tensors that `state_dict` gives, and drops the pending gradient."""
        self._engine.set_model_state(on_host(state))

    def model(self, weights: Weights = "current") -> torch.nn.Module:
        """Calls `make_model` here, and returns it in evaluation mode with the replicas' weights."""
        with seeded(self._engine.initialization_key()):
            model = self._job.make_model()
        tensors = ModuleTensors(model)
        tensors.load(self.state_dict(weights))
        # Random ones can come out otherwise here, with more threads for one.
        for name, frozen in tensors.frozen.items():
            own = pickling.bytes_of(frozen)
            for begin in range(0, len(own), _FROZEN_BYTES_A_CALL):
                part = slice(begin, begin + _FROZEN_BYTES_A_CALL)
                own[part] = self.call(0, _frozen_bytes, name, part).result()
            frozen.data = own.view(frozen.dtype).view(frozen.shape)
        return model.eval()

    def save_checkpoint(self, directory: AnyPath, loop: Mapping[str, Any] | None = None) -> None:
        """Writes all state but the pending gradient, all or nothing.

        `loop` is your own state, such as the position in the data. JSON must be able to hold it.
        """
        self._engine.save_checkpoint(directory, as_json("loop", loop or {}))

    def load_checkpoint(self, directory: AnyPath) -> dict[str, Any]:
        """Goes on from a checkpoint, of any number of replicas. Returns the saved `loop`."""
        return from_json(self._engine.load_checkpoint(directory, restart=False))

    def restart(self, checkpoint: AnyPath) -> dict[str, Any]:
        """As `load_checkpoint`, on new replicas. It is the way on after `ReplicaLost`."""
        return from_json(self._engine.load_checkpoint(checkpoint, restart=True))

    def resize(self, replicas: int) -> None:
        """Goes on with another number of replicas. Call it between updates."""
        self._engine.resize(replicas)


def as_json(owner: str, state: Mapping[str, Any]) -> dict[str, str]:
    """For a section of a checkpoint."""
    if not isinstance(state, Mapping) or not all(isinstance(name, str) for name in state):
        raise UsageError(f"{owner} must be a dictionary whose keys are strings")
    try:
        return {name: json.dumps(value) for name, value in state.items()}
    except (TypeError, ValueError) as error:
        raise UsageError(f"{owner} cannot be stored as JSON: {error}") from None


def from_json(section: Mapping[str, str]) -> dict[str, Any]:
    return {name: json.loads(text) for name, text in section.items()}


def _unless_failed(update: _core.UpdateResult) -> _core.UpdateResult:
    """A loop may never look at the future of `forward`."""
    if update.outcome == "batch_failed":
        raise Error(f"the update was dropped, because a batch failed: {update.error}")
    return update


def _pickled(batches: Iterable[Any]) -> list[bytes]:
    if isinstance(batches, _core.PreparedBatches):
        raise UsageError("only forward takes prepared batches; give the list itself")
    if isinstance(batches, Mapping | torch.Tensor | str):
        kind = type(batches).__name__
        raise UsageError(f"give a list of batches, not a {kind}; for one batch, that is [batch]")
    return [pickling.dumps(each, {f"batches[{i}]": each}) for i, each in enumerate(batches)]


def _unpickled(replies: list[bytes]) -> list[Any]:
    return [pickle.loads(reply) for reply in replies]


def _request(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes:
    parts = {"function": function, "args": args, "kwargs": kwargs}
    return pickling.dumps((function, args, kwargs), parts)


def _frozen_bytes(model: torch.nn.Module, name: str, part: slice) -> torch.Tensor:
    return pickling.bytes_of(model.get_parameter(name))[part]
