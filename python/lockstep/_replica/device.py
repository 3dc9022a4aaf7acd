"""A replica's device, and PyTorch's global settings for it."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

import torch

from lockstep import _core
from lockstep._job.pickling import aligned
from lockstep._job.seeding import seed_all

_AUTOCAST_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Device:
    def __init__(self, context: _core.ModelContext) -> None:
        self.gpu = context.gpu
        self.place = torch.device("cpu" if self.gpu is None else f"cuda:{self.gpu}")
        self._autocast_type = _AUTOCAST_TYPES.get(context.precision)
        torch.set_num_threads(context.threads)
        torch.set_deterministic_debug_mode("error" if context.deterministic else "default")
        # The line above would also fill each new tensor with NaN.
        torch.utils.deterministic.fill_uninitialized_memory = False
        # With one device, a second thread for the backward pass would only add hand-overs.
        torch.autograd.set_multithreading_enabled(False)
        if self.gpu is not None:
            torch.cuda.set_device(self.gpu)
            torch.cuda.init()
            if context.precision == "tf32":
                torch.set_float32_matmul_precision("high")

    def seed(self, key: int) -> None:
        seed_all(key, self.gpu)

    def autocast(self) -> torch.autocast:
        # In an older PyTorch, a cast that was cached under no_grad() cuts a later gradient off.
        enabled = self._autocast_type is not None
        return torch.autocast(self.place.type, self._autocast_type, enabled, cache_enabled=False)

    @contextlib.contextmanager
    def in_order(self) -> Iterator[None]:
        """The model runs on PyTorch's current stream, between the engine's work on the default."""
        if self._on_another_stream():
            torch.cuda.current_stream().wait_stream(torch.cuda.default_stream())
        try:
            yield
        finally:
            self.hand_over()

    def hand_over(self) -> None:
        """Puts the engine's later work behind what the current stream has queued."""
        if self._on_another_stream():
            torch.cuda.default_stream().wait_stream(torch.cuda.current_stream())

    def _on_another_stream(self) -> bool:
        return self.gpu is not None and torch.cuda.current_stream() != torch.cuda.default_stream()

    def upload(self, batch: Any) -> Any:
        """The same structure, with its tensors on this device. It does not wait for a GPU."""
        if isinstance(batch, torch.Tensor):
            if batch.layout != torch.strided or batch.is_cuda:
                return batch.to(self.place)
            dense = batch.contiguous()  # As from a worker, since the strides can change the bits.
            if self.gpu is None:
                return aligned(dense)
            return dense.pin_memory().to(self.place, non_blocking=True)
        if isinstance(batch, MutableMapping):
            moved = copy.copy(batch)
            for key, value in batch.items():
                moved[key] = self.upload(value)
            return moved
        if hasattr(batch, "to"):  # A PackedSequence, say, whose lengths stay on the CPU.
            return batch if self.gpu is None else batch.to(self.place)
        if isinstance(batch, Mapping):
            return {key: self.upload(value) for key, value in batch.items()}
        if isinstance(batch, tuple) and hasattr(batch, "_fields"):
            return type(batch)(*map(self.upload, batch))
        if type(batch) in (list, tuple):
            return type(batch)(map(self.upload, batch))
        if dataclasses.is_dataclass(batch) and not isinstance(batch, type):
            record = copy.copy(batch)
            for each in dataclasses.fields(batch):
                object.__setattr__(record, each.name, self.upload(getattr(batch, each.name)))
            return record
        return batch
