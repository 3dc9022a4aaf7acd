"""The engine's futures, for threads and for asyncio."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Generator
from typing import Any, Generic, TypeVar

from lockstep import _core

T = TypeVar("T")

# Python handles a signal only between two waits.
_LONGEST_WAIT = 0.05


class Future(Generic[T]):
    """The result of a call to the replicas. Wait for it with `result()`, or `await` it.

    To drop it neither waits nor cancels the call. Any thread may use it.
    """

    def __init__(self, pending: _core.Pending, decode: Callable[[Any], T] = lambda x: x) -> None:
        self._pending = pending
        self._decode = decode
        self._lock = threading.Lock()
        self._outcome: tuple[T] | Exception | None = None

    def done(self) -> bool:
        """Whether `result()` would return, or raise, at once."""
        return self._wait(0)

    def result(self, timeout: float | None = None) -> T:
        """Waits, and returns the value or raises the call's error.

        Raises `TimeoutError` after `timeout` seconds, and can then be called again.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self._wait(max(0, min(_LONGEST_WAIT, deadline - time.monotonic()))):
            if time.monotonic() >= deadline:
                raise TimeoutError(f"the replicas have not answered within {timeout:g} s")
        if isinstance(self._outcome, Exception):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome[0]

    def __await__(self) -> Generator[Any, None, T]:
        while not self.done():
            yield from asyncio.to_thread(self._wait, _LONGEST_WAIT).__await__()
        return self.result()

    def _wait(self, seconds: float) -> bool:
        if not self._pending.wait(seconds):
            return False
        with self._lock:
            try:
                self._outcome = self._outcome or (self._decode(self._pending.take()),)
            except Exception as error:
                self._outcome = error
        return True
