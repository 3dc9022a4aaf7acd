"""The user's module as the engine's model. binding/replica.cpp calls these methods."""

import contextlib
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import torch

from lockstep import _core
from lockstep._data import Samples
from lockstep._errors import UsageError
from lockstep._job import pickling, read_job
from lockstep._replica.backward import Backward
from lockstep._replica.bound_module import BoundModule, Views
from lockstep._replica.device import Device
from lockstep._replica.loader import Workers
from lockstep._replica.outcome import Outcome


class ModuleModel:
    arithmetic = f"PyTorch {torch.__version__}"

    def __init__(self, context: _core.ModelContext) -> None:
        self._device = Device(context)
        self._key = context.key
        self._job = read_job(context.job, self._key)
        count = self._job.num_workers
        self._workers = Workers(context, count) if count else None
        self._device.seed(self._key)
        self._bound = BoundModule(self._job.make_model())
        if context.deterministic:  # Each process would choose its convolutions by their timing.
            torch.backends.cudnn.benchmark = False
        self.specs = self._bound.specs
        self.initialize = self._bound.initialize

    def initialize_frozen(self, views: Views) -> None:
        with self._device.in_order():
            self._bound.initialize_frozen(views)

    def bind(self, parameters: Views, buffers: Views, frozen: Views) -> None:
        with self._device.in_order():
            self._bound.bind(parameters, buffers, frozen, self._device.place)
        self._backward = Backward(
            list(self._bound.tensors.trainable.values()), self._device.hand_over
        )

    def prepare(self, pickled: bytes) -> Callable[[], Any]:
        """Returns a function that gives the batch, on the device."""
        batch = pickle.loads(pickled)
        if isinstance(batch, Samples) and self._workers:
            loading = self._workers.load(batch)
            return lambda: self._device.upload(loading.result())
        uploaded = self._device.upload(
            batch.load(self._job) if isinstance(batch, Samples) else batch
        )
        return lambda: uploaded

    def forward(
        self, batch: Any, key: int, objective: str, gradients: _core.Gradients, views: Views
    ) -> Outcome:
        with self._running(key, training=True):
            try:
                outcome = self._loss(batch, objective)
                self._backward.run(outcome.loss, gradients, views)
            finally:
                self._backward.withdraw()
        outcome.loss = outcome.loss.detach()
        return outcome

    def evaluate(self, batch: Any, key: int, objective: str) -> Outcome:
        with self._running(key, training=False):
            return self._loss(batch, objective)

    def call(self, request: bytes) -> bytes:
        function, args, kwargs = pickle.loads(request)
        with self._running(self._key, training=False):
            args, kwargs = self._device.upload((args, kwargs))
            with self._device.autocast():
                result = function(self._bound.module, *args, **kwargs)
            return pickling.dumps(result, {"the call's result": result})

    @contextlib.contextmanager
    def _running(self, key: int, training: bool) -> Iterator[None]:
        self._device.seed(key)
        with (
            self._device.in_order(),
            self._bound.running(training),
            torch.set_grad_enabled(training),
        ):
            yield

    def _loss(self, batch: Any, objective: str) -> Outcome:
        if objective and objective not in self._job.objectives:
            known = list(self._job.objectives)
            raise UsageError(f"there is no objective named '{objective}'; objectives has {known}")
        loss = self._job.objectives[objective] if objective else self._job.loss
        with self._device.autocast():
            return Outcome(loss(self._bound.module, batch))
