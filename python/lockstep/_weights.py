"""A module's tensors, as the engine tells them apart."""

import os
from collections.abc import Mapping

import torch

from lockstep import _core
from lockstep._errors import UsageError
from lockstep._job.pickling import bytes_of
from lockstep._options import AnyPath

Tensors = dict[str, torch.Tensor]


class ModuleTensors:
    """By name, and a tied tensor under its first. A buffer that is not persistent is no state."""

    def __init__(self, module: torch.nn.Module) -> None:
        stored = {id(each) for each in module.state_dict(keep_vars=True).values()}
        parameters = dict(module.named_parameters())
        self.trainable: Tensors = {k: p for k, p in parameters.items() if p.requires_grad}
        self.frozen: Tensors = {k: p for k, p in parameters.items() if not p.requires_grad}
        self.buffers: Tensors = {k: b for k, b in module.named_buffers() if id(b) in stored}

    def load(self, state: Mapping[str, torch.Tensor]) -> None:
        """Takes the engine's state. If that does not fit, it changes nothing."""
        own = self.trainable | self.frozen | self.buffers
        for name in self.trainable | self.buffers:
            if name not in state:
                raise UsageError(f"the stored weights lack '{name}'")
        for name, tensor in state.items():
            if name not in own:
                raise UsageError(f"the module has no tensor named '{name}'")
            if tensor.shape != own[name].shape:
                shapes = f"{list(tensor.shape)}, but the module needs {list(own[name].shape)}"
                raise UsageError(f"'{name}' has the shape {shapes}")
        with torch.no_grad():
            for name, tensor in state.items():
                own[name].copy_(tensor)


def on_host(tensors: Mapping[str, torch.Tensor]) -> Tensors:
    """As the engine takes them."""
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}


def fingerprint(model: torch.nn.Module) -> str:
    """Sixteen hexadecimal digits that follow from the bits of all parameters and buffers."""
    tensors = ModuleTensors(model)
    state = on_host(tensors.trainable | tensors.buffers)
    # There may be no memory for a copy of them all, so each stands in by its own fingerprint.
    for name, frozen in tensors.frozen.items():
        digits = _core.fingerprint(on_host({name: bytes_of(frozen)}))
        state[name] = torch.tensor(list(digits.encode()), dtype=torch.uint8)
    return _core.fingerprint(state)


def load_weights(model: torch.nn.Module, checkpoint: AnyPath) -> None:
    """Copies a checkpoint's trained parameters and buffers into `model`.

    A checkpoint holds no frozen weights, so those stay as they are. Raises `UsageError`, and
    changes nothing, if the tensors do not match.
    """
    if os.path.isfile(checkpoint):
        raise UsageError(f"{checkpoint} is a file; give the checkpoint's directory")
    ModuleTensors(model).load(_core.read_weights(checkpoint))
