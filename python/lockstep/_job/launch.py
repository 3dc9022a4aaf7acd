"""How the replicas' interpreters are started."""

import os
import sys
import warnings
from collections.abc import Mapping
from typing import Any

import torch

from lockstep import _core
from lockstep._errors import UsageError
from lockstep._options import CoordinatorOptions, fill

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
    chosen.pop("cluster", None)
    sync = chosen.get("sync")
    if isinstance(sync, _core.Asynchronous) and sync.max_staleness > 0:
        warnings.warn(
            "Asynchronous does not correct for stale updates, and learns far less than AllReduce "
            "on the same recipe; lower the learning rate, the momentum and max_staleness",
            stacklevel=3,
        )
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
