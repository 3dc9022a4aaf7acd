"""Puts a replica's exception into words for the coordinator."""

import traceback
from pathlib import Path

import torch

from lockstep._errors import Error

_PACKAGE = Path(__file__).parents[1]


class WorkerError(Error):
    """An exception of a data worker, as `explain` gave it there."""


def explain(error: BaseException) -> tuple[str, bool]:
    """The text, and whether the cause is a lack of memory."""
    if isinstance(error, WorkerError):
        return error.args[0], error.args[1]
    frames = error.__traceback__
    while frames and Path(frames.tb_frame.f_code.co_filename).is_relative_to(_PACKAGE):
        frames = frames.tb_next
    summary = f"{type(error).__name__}: {error}".partition("\n")[0].removesuffix(": ")
    # The CPU's allocator has no class of its own for this.
    lacks_memory = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError)
    if lacks_memory or "can't allocate memory" in summary:
        text, lacks_memory = summary, True
    elif isinstance(error, Error) and frames is None:
        text = str(error)
    else:
        lines = traceback.format_exception(type(error), error, frames or error.__traceback__)
        text = f"{summary}\n\n{''.join(lines).rstrip()}"
    return text.encode(errors="backslashreplace").decode(), lacks_memory
