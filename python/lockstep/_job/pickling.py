"""Pickles the user's code and data for another process, and names what cannot be pickled."""

import contextlib
import functools
import inspect
import io
import marshal
import pickle
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cloudpickle
import torch

from lockstep._errors import UsageError
from lockstep._job.seeding import global_generator

# PyTorch's own. The bits of a product can depend on where its operands lie.
ALIGNMENT = 64

_GLOBAL_GENERATORS = {id(global_generator(index)): index for index in range(3)}


def aligned(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.data_ptr() % ALIGNMENT == 0 else tensor.clone()


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    dense = tensor.detach().resolve_conj().resolve_neg().reshape(-1)
    if dense.stride(0) != 1:
        dense = dense.clone(memory_format=torch.contiguous_format)
    return dense.view(torch.uint8)


def _tensor(data: Any, dtype: torch.dtype, shape: tuple[int, ...], grad: bool) -> torch.Tensor:
    if 0 in shape:
        return torch.empty(shape, dtype=dtype, requires_grad=grad)
    return aligned(torch.frombuffer(data, dtype=dtype)).view(shape).detach().requires_grad_(grad)


def _is_plain_tensor(thing: Any) -> bool:
    if type(thing) is not torch.Tensor or thing.layout != torch.strided:
        return False
    return not (thing.is_quantized or thing.is_meta or thing.is_nested or vars(thing))


def _reduce_tensor(tensor: torch.Tensor) -> tuple[Any, ...]:
    """PyTorch would write the whole storage of each slice, and by way of `torch.save`."""
    stored = tensor.untyped_storage().nbytes() // tensor.itemsize
    if tensor.numel() > stored:  # Its elements overlap, as sliding windows over a corpus do.
        view = tensor.shape, tensor.stride(), tensor.storage_offset()
        return torch.as_strided, (tensor.detach().as_strided([stored], [1], 0), *view)
    data = pickle.PickleBuffer(bytes_of(tensor).cpu().numpy())
    grad = tensor.requires_grad and tensor.is_leaf
    return _tensor, (data, tensor.dtype, tuple(tensor.shape), grad)


def _is_importable(name: str) -> bool:
    """A test runner may have loaded a module from where a new interpreter would not look."""
    top = name.partition(".")[0]
    specs = (finder.find_spec(top, None) for finder in sys.meta_path)
    found = next((spec for spec in specs if spec is not None), None)
    loaded = getattr(sys.modules.get(top), "__spec__", None)
    return found is not None and (loaded is None or loaded.origin == found.origin)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, thing: Any) -> Any:
        if _is_plain_tensor(thing):
            return _reduce_tensor(thing)
        if id(thing) in _GLOBAL_GENERATORS:  # A copy of one would not be seeded for each batch.
            return global_generator, (_GLOBAL_GENERATORS[id(thing)],)
        if isinstance(
            thing, types.CodeType
        ):  # cloudpickle would drop the file, for tracebacks too.
            return marshal.loads, (marshal.dumps(thing),)
        if isinstance(thing, type | types.FunctionType):
            _choose_how(thing.__module__)
        return super().reducer_override(thing)


@functools.cache
def _choose_how(module: str | None) -> None:
    """What comes from a module that the replicas cannot import goes by value."""
    if module in sys.modules and module != "__main__" and not _is_importable(module):
        cloudpickle.register_pickle_by_value(sys.modules[module])


def dumps(
    thing: object,
    parts: Mapping[str, object],
    keep_in_band: Callable[[pickle.PickleBuffer], bool] | None = None,
) -> bytes:
    """An error names which of the `parts` of `thing` is at fault, and what within it."""
    stream = io.BytesIO()
    try:
        _Pickler(stream, protocol=5, buffer_callback=keep_in_band).dump(thing)
    except (OSError, MemoryError):
        raise
    except Exception as error:
        path, culprit = _culprit(iter(parts.items()), set()) or ("it", thing)
        kind = f"{type(culprit).__module__}.{type(culprit).__qualname__}".removeprefix("builtins.")
        raise UsageError(
            f"{path} is a {kind}, which cannot be pickled for the replicas ({error}); "
            "make it where it is used, or leave it out"
        ) from error
    return stream.getvalue()


def _can_be_pickled(thing: object) -> bool:
    with contextlib.suppress(Exception):
        _Pickler(io.BytesIO(), protocol=5, buffer_callback=lambda _: False).dump(thing)
        return True
    return False


def _culprit(parts: Iterator[tuple[str, object]], seen: set[int]) -> tuple[str, object] | None:
    """The innermost thing that cannot be pickled, and the way to it."""
    for path, part in parts:
        if id(part) not in seen and not _can_be_pickled(part):
            seen.add(id(part))
            return _culprit(_parts_of(path, part), seen) or (path, part)
    return None


def _parts_of(path: str, thing: Any) -> Iterator[tuple[str, object]]:
    if isinstance(thing, types.FunctionType):
        with contextlib.suppress(ValueError):  # A variable has no value yet.
            used = inspect.getclosurevars(thing)
            for name, value in {**used.nonlocals, **used.globals}.items():
                yield f"{path} uses {name}, and {name}", value
        for name, parameter in inspect.signature(thing).parameters.items():
            yield f"{path} has a default for {name}, and {name}", parameter.default
    elif isinstance(thing, functools.partial):
        yield from [
            (f"{path}.{name}", getattr(thing, name)) for name in ["func", "args", "keywords"]
        ]
    elif isinstance(thing, types.MethodType):
        yield f"{path}.__self__", thing.__self__
    elif isinstance(thing, dict):
        yield from ((f"{path}[{key!r}]", value) for key, value in thing.items())
    elif isinstance(thing, list | tuple):
        yield from ((f"{path}[{index}]", item) for index, item in enumerate(thing))
    elif not isinstance(thing, types.ModuleType):
        for name, value in getattr(thing, "__dict__", {}).items():
            if not isinstance(value, types.GetSetDescriptorType):
                yield f"{path}.{name}", value
        if not isinstance(thing, type):
            yield type(thing).__name__, type(thing)
