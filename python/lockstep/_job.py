"""What the replicas are to run, and how they are started."""

import json
import linecache
import mmap
import os
import pickle
import sys
import warnings
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from lockstep import _core, _pickling
from lockstep._errors import UsageError
from lockstep._options import CoordinatorOptions, Loss, fill, wrong_value
from lockstep._random import seed_all

# A smaller array is not worth sharing.
_LEAST_SHARED_BYTES = 1 << 16

# For the replicas, unless the user has set them.
_ENVIRONMENT = {
    # A set of strings then has one order on all of them.
    "PYTHONHASHSEED": "0",
    # An older PyTorch asks for this in its deterministic mode.
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
    # To align a tensor, glibc cuts a scrap off each end of its block. In these two caches the
    # scraps would keep freed blocks apart, and the heap would grow by half.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
}

in_a_replica = False


@dataclass
class Job:
    """The user's code and data. Each field has the name of the argument that it comes from."""

    make_model: Callable[[], torch.nn.Module]
    loss: Loss
    objectives: Mapping[str, Loss] = field(default_factory=dict)
    dataset: Any = None
    validation: Any = None
    collate_fn: Callable[[list[Any]], Any] | None = None
    num_workers: int = 0

    def __post_init__(self) -> None:
        if isinstance(self.make_model, torch.nn.Module) or not callable(self.make_model):
            raise UsageError(
                "make_model must be a function that takes no arguments and returns the module, "
                f"not a {type(self.make_model).__name__}"
            )
        if not isinstance(self.objectives, Mapping):
            raise wrong_value("objectives", self.objectives)
        for loss in [self.loss, *self.objectives.values()]:
            if isinstance(loss, torch.nn.modules.loss._Loss) or not callable(loss):
                raise UsageError(
                    "a loss must be a function of the model and a batch, which returns the summed "
                    f"loss and the sample size, not a {type(loss).__name__}"
                )


class SharedJob:
    """A pickled job in a file in memory. All replicas map the one copy of its large arrays."""

    def __init__(self, job: Job) -> None:
        if in_a_replica:
            raise UsageError(
                "a replica tried to start a training of its own, as it does if a module that it "
                "imports trains at its top level; move that call into a function"
            )
        self._file = open(os.memfd_create("lockstep-job"), "wb")  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self._spans: list[tuple[int, int]] = []
        # The cells of a notebook are in no file, and tracebacks should still show their lines.
        cells = {name: c for name, c in list(linecache.cache.items()) if len(c) > 1 and not c[1]}
        self._append(_pickling.dumps((cells, vars(job)), vars(job), self._keep_in_band))
        self._file.flush()
        # In a container, /proc may know this process by another number than getpid() gives.
        path = f"{os.path.realpath('/proc/self')}/fd/{self._file.fileno()}"
        self.address = json.dumps([path, self._spans])

    def _keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LEAST_SHARED_BYTES:
            return True
        self._append(buffer.raw())
        return False

    def _append(self, data: bytes | memoryview) -> None:
        self._file.write(bytes(-self._file.tell() % _pickling.ALIGNMENT))
        self._spans.append((self._file.tell(), self._file.tell() + self._file.write(data)))


def read_job(address: str, key: int) -> Job:
    seed_all(key)  # The user's modules may draw numbers as they are imported.
    path, spans = json.loads(address)
    with open(path, "rb") as file:
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    *arrays, pickled = (whole[begin:end] for begin, end in spans)
    cells, fields = pickle.loads(pickled, buffers=arrays)
    linecache.cache.update(cells)
    return Job(**fields)


def python_arguments(module: str) -> list[str]:
    """They make a new interpreter call the module's `main` with any further arguments.

    It finds the modules that this one does, and those see the same command line.
    """
    path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    adopt = f"own, sys.argv[:], sys.path[:] = sys.argv[1:], {list(map(str, sys.argv))!a}, {path!a}"
    return ["-u", "-c", f"import sys; {adopt}; from {module} import main; main(*own)"]


def coordinator_options(options: Mapping[str, Any]) -> _core.CoordinatorOptions:
    chosen = {name: options[name] for name in CoordinatorOptions.__annotations__ if name in options}
    chosen.pop("objectives", None)
    engine = _core.CoordinatorOptions()
    launch = {
        "devices": _usable(chosen.get("devices", "auto")),
        "worker_program": sys.executable,
        "worker_arguments": python_arguments("lockstep._replica"),
        "worker_environment": {k: os.environ.get(k, value) for k, value in _ENVIRONMENT.items()},
    }
    fill(engine, (chosen | launch).items())
    return engine


def _usable(devices: Any) -> Any:
    """The engine cannot know whether this PyTorch can use a GPU. To count them starts no CUDA."""
    if isinstance(devices, list | tuple | range):
        devices = ",".join(map(str, devices))
    if devices == "cpu":
        return devices
    if torch.cuda.device_count() == 0:
        if devices != "auto":
            raise UsageError(
                f"devices is {devices!r}, but PyTorch {torch.__version__} sees no GPU; "
                "give 'auto' or 'cpu', or a list such as [0, 1] where there are GPUs"
            )
        return "cpu"
    if devices == "auto" and not _core.has_cuda:
        warnings.warn("using the CPU, because Lockstep was built without CUDA", stacklevel=5)
    return devices
