"""What Lockstep raises. The binding turns the engine's exceptions into these."""


class Error(Exception):
    """The base of all of Lockstep's errors."""

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""


class UsageError(Error):
    """An option, an argument or an input file is wrong."""


class DamagedCheckpoint(UsageError):
    """A file of a checkpoint is missing, cut short or changed."""


class ReplicaError(Error):
    """Code on the replica `rank` has raised. The message has its traceback."""

    def __init__(self, message: str, rank: int) -> None:
        super().__init__(message, rank)
        self.rank = rank


class BatchOutOfMemory(ReplicaError):
    """There was no memory for the batch at the index `batch` of a forward pass."""

    def __init__(self, message: str, rank: int, batch: int) -> None:
        super().__init__(message, rank)
        self.args = (message, rank, batch)
        self.batch = batch


class ReplicaLost(Error):
    """The replica `rank` has died or hung. `Coordinator.restart` is the way on."""

    def __init__(self, message: str, rank: int) -> None:
        super().__init__(message, rank)
        self.rank = rank
