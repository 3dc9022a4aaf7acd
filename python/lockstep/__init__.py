"""Data-parallel training of PyTorch modules, with the same bits on any number of replicas.

`fit` runs a whole training. `Coordinator` is for a loop of your own, and
`lockstep.testing.assert_reproducible` checks a model in a test.
"""

from lockstep import _core, schedule, testing
from lockstep._callbacks import Callback
from lockstep._cluster import join
from lockstep._coordinator import Coordinator
from lockstep._core import (
    SGD,
    Adagrad,
    Adam,
    AdamW,
    AllReduce,
    Asynchronous,
    BatchResult,
    BatchScaling,
    CheckpointReport,
    Cluster,
    FinishReport,
    Gossip,
    LocalSGD,
    LossScaling,
    Monitor,
    OutOfMemoryReport,
    ParameterGroup,
    PreparedBatches,
    RecoveryReport,
    ReplicaInfo,
    ResumeReport,
    ScheduleFreeAdamW,
    Step,
    StepReport,
    Trainer,
    UpdateReport,
    UpdateResult,
    ValidationReport,
    WarmStart,
)
from lockstep._errors import (
    BatchOutOfMemory,
    DamagedCheckpoint,
    Error,
    ReplicaError,
    ReplicaLost,
    UsageError,
)
from lockstep._fit import Result, fit
from lockstep._future import Future
from lockstep._options import CoordinatorOptions, FitOptions
from lockstep._weights import fingerprint, load_weights

__version__ = _core.version

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "AllReduce",
    "Asynchronous",
    "BatchOutOfMemory",
    "BatchResult",
    "BatchScaling",
    "Callback",
    "CheckpointReport",
    "Cluster",
    "Coordinator",
    "CoordinatorOptions",
    "DamagedCheckpoint",
    "Error",
    "FinishReport",
    "FitOptions",
    "Future",
    "Gossip",
    "LocalSGD",
    "LossScaling",
    "Monitor",
    "OutOfMemoryReport",
    "ParameterGroup",
    "PreparedBatches",
    "RecoveryReport",
    "ReplicaError",
    "ReplicaInfo",
    "ReplicaLost",
    "Result",
    "ResumeReport",
    "ScheduleFreeAdamW",
    "Step",
    "StepReport",
    "Trainer",
    "UpdateReport",
    "UpdateResult",
    "UsageError",
    "ValidationReport",
    "WarmStart",
    "fingerprint",
    "fit",
    "join",
    "load_weights",
    "schedule",
    "testing",
]
