"""A module whose tensors point into the engine's memory, and are kept pointing there."""

import contextlib
from collections.abc import Iterator

import torch

from lockstep import _core
from lockstep._errors import UsageError
from lockstep._job.pickling import bytes_of
from lockstep._weights import ModuleTensors

Views = list[torch.Tensor]
# A tensor's name, the module's tensor, and the engine's memory for it.
Binding = tuple[str, torch.Tensor, torch.Tensor]


class BoundModule:
    def __init__(self, module: torch.nn.Module) -> None:
        if not isinstance(module, torch.nn.Module):
            raise UsageError(
                f"make_model must return a torch.nn.Module, not {type(module).__name__}"
            )
        self.module = module
        _require_values(module)
        self.tensors = ModuleTensors(module)
        _require_trainable(self.tensors)
        self._parameters: list[Binding] = []
        self._buffers: list[Binding] = []
        parts = dict(module.named_modules())
        # On a GPU, `flatten_parameters()` moves an RNN's weights and leaves their values.
        rnns = [part for part in parts.values() if isinstance(part, torch.nn.RNNBase)]
        self._movable = {parameter for rnn in rnns for parameter in rnn.parameters()}
        places = {name: name.rpartition(".") for name in self.tensors.buffers}
        self._owners = {name: (parts[path], last) for name, (path, _, last) in places.items()}

    def specs(self, kind: str) -> list[_core.TensorSpec]:
        """Frozen weights are bytes to the engine, so they may have any type."""
        tensors = getattr(self.tensors, kind).items()
        if kind == "frozen":
            return [_core.TensorSpec(name, [each.nbytes], "uint8") for name, each in tensors]
        return [_spec_of(name, each) for name, each in tensors]

    @torch.no_grad()
    def initialize(self, parameters: Views, buffers: Views) -> None:
        own = [*self.tensors.trainable.values(), *self.tensors.buffers.values()]
        for view, tensor in zip([*parameters, *buffers], own, strict=True):
            view.copy_(tensor)

    def initialize_frozen(self, views: Views) -> None:
        for view, tensor in zip(views, self.tensors.frozen.values(), strict=True):
            view.copy_(bytes_of(tensor))

    def bind(self, parameters: Views, buffers: Views, frozen: Views, device: torch.device) -> None:
        typed = [
            view.view(own.dtype).view(own.shape) if len(view) else own.data.to(device)
            for view, own in zip(frozen, self.tensors.frozen.values(), strict=True)
        ]
        named = (self.tensors.trainable | self.tensors.frozen).items()
        self._parameters = [(*each, v) for each, v in zip(named, parameters + typed, strict=True)]
        self._buffers = [
            (*each, v) for each, v in zip(self.tensors.buffers.items(), buffers, strict=True)
        ]
        self._point_at_views()
        self.module.to(device)  # For the buffers that are not persistent.
        self._point_at_views()

    @contextlib.contextmanager
    def running(self, training: bool) -> Iterator[None]:
        """Encloses user code. It mends what that has moved, and refuses what it must not do."""
        self.module.train(training)
        versions = [parameter._version for _, parameter, _ in self._parameters]
        try:
            yield
            self._require_unchanged(versions)
            self._keep_buffers()
        finally:
            self._point_at_views()

    def _point_at_views(self) -> None:
        for _, tensor, view in self._parameters + self._buffers:
            if tensor.data_ptr() != view.data_ptr():
                tensor.data = view
        for name, buffer, _ in self._buffers:
            owner, attribute = self._owners[name]
            if getattr(owner, attribute) is not buffer:
                setattr(owner, attribute, buffer)

    def _require_unchanged(self, versions: list[int]) -> None:
        for (name, parameter, view), version in zip(self._parameters, versions, strict=True):
            if parameter.data_ptr() == view.data_ptr():
                changed = parameter._version != version
            else:
                changed = parameter not in self._movable
            if changed:
                raise UsageError(
                    f"the module wrote to its parameter '{name}', which only the optimizer may do"
                )
        for name, parameter in self.tensors.frozen.items():
            if parameter.requires_grad:
                raise UsageError(f"'{name}' was frozen when make_model returned, and must stay so")

    @torch.no_grad()
    def _keep_buffers(self) -> None:
        """A module may assign a new tensor to a buffer, in place of changing the old one."""
        assigned = []
        for name, _, view in self._buffers:
            now = getattr(*self._owners[name])
            if now is None or now.shape != view.shape:
                raise UsageError(
                    f"the buffer '{name}' has changed its shape; register a cache with "
                    "persistent=False"
                )
            if now.data_ptr() != view.data_ptr():
                assigned.append((view, now.clone()))  # It may be another buffer's memory.
        for view, values in assigned:
            view.copy_(values)


def _spec_of(name: str, tensor: torch.Tensor) -> _core.TensorSpec:
    dtype = str(tensor.dtype).removeprefix("torch.")
    try:
        return _core.TensorSpec(name, tensor.shape, dtype)  # type: ignore[arg-type]
    except TypeError:
        raise UsageError(
            f"the buffer '{name}' is {dtype}, which a checkpoint cannot hold; if it never changes, "
            "register it with persistent=False"
        ) from None


def _require_values(module: torch.nn.Module) -> None:
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if torch.nn.parameter.is_lazy(tensor):
            raise UsageError(f"'{name}' is lazy; run the module on an example in make_model")
        if tensor.is_meta:
            raise UsageError(f"'{name}' is on the meta device; make_model must give it values")


def _require_trainable(tensors: ModuleTensors) -> None:
    owners = {each.data_ptr(): name for name, each in (tensors.frozen | tensors.buffers).items()}
    for name, parameter in tensors.trainable.items():
        if parameter.dtype != torch.float32:
            raise UsageError(
                f"the trainable parameter '{name}' is {parameter.dtype}; make it float32, and "
                "give precision='bf16' or 'fp16' to compute in half precision"
            )
        if parameter.numel() and (owner := owners.setdefault(parameter.data_ptr(), name)) != name:
            raise UsageError(
                f"'{owner}' and '{name}' are two tensors over the same memory; to tie them, use "
                "one Parameter in both places"
            )
