"""What the replicas are to run, and how it reaches them."""

import json
import linecache
import mmap
import os
import pickle
import sys
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from lockstep._errors import UsageError
from lockstep._job import pickling
from lockstep._job.seeding import seed_all
from lockstep._options import Loss, wrong_value

# A smaller array is not worth sharing.
_LEAST_SHARED_BYTES = 1 << 16

# Pickled code runs only in the interpreter that it was made for.
_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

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
    """A pickled job in a file in memory. A machine's replicas map one copy of its large arrays."""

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
        self._append(pickling.dumps((cells, vars(job)), vars(job), self._keep_in_band))
        self._file.flush()
        # In a container, /proc may know this process by another number than getpid() gives.
        path = f"{os.path.realpath('/proc/self')}/fd/{self._file.fileno()}"
        self.address = path, json.dumps([_PYTHON, self._spans])

    def _keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _LEAST_SHARED_BYTES:
            return True
        self._append(buffer.raw())
        return False

    def _append(self, data: bytes | memoryview) -> None:
        self._file.write(bytes(-self._file.tell() % pickling.ALIGNMENT))
        self._spans.append((self._file.tell(), self._file.tell() + self._file.write(data)))


def read_job(contents: str, key: int) -> Job:
    """From this machine's copy of the file."""
    seed_all(key)  # The user's modules may draw numbers as they are imported.
    python, spans = json.loads(contents)
    if python != _PYTHON:
        raise UsageError(f"this machine has Python {_PYTHON}, and the coordinator has {python}")
    with open(os.environ["LOCKSTEP_ATTACHMENT"], "rb") as file:
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    *arrays, pickled = (whole[begin:end] for begin, end in spans)
    cells, fields = pickle.loads(pickled, buffers=arrays)
    linecache.cache.update(cells)
    return Job(**fields)
