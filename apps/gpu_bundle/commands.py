"""Runs the bundle's commands until a deadline, and keeps what each one prints."""

import contextlib
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent


class FailedError(Exception):
    """A check has not shown what it should."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise FailedError(problem)


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2][:160]


@dataclass
class Command:
    process: subprocess.Popen[str]
    log: Path
    deadline: float

    def output(self) -> str:
        """Waits for the end, which must be a success."""
        try:
            code = self.process.wait(max(self.deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            raise FailedError(f"out of time; see {self.log.name}") from None
        text = self.log.read_text(errors="replace")
        require(code == 0, f"{last_line(text)}; see {self.log.name}")
        return text


@dataclass
class Runner:
    programs: Path
    logs: Path
    deadline: float

    @property
    def lockstep(self) -> Path:
        return self.programs / "lockstep"

    @contextlib.contextmanager
    def start(self, name: str, *words: object, output: Path | None = None) -> Iterator[Command]:
        """It prints to the log, or else to `output`. All that it starts is killed at the end."""
        require(time.monotonic() < self.deadline, "out of time before it began")
        stem = re.sub(r"\W+", "-", name).strip("-")
        path, number = self.logs / f"{stem}.log", 1
        while path.exists():
            path = self.logs / f"{stem}-{(number := number + 1)}.log"
        with path.open("x") as log, output.open("w") if output else log as printed:
            process = subprocess.Popen(
                list(map(str, words)),
                stdin=subprocess.PIPE,
                stdout=printed,
                stderr=log,
                text=True,
                start_new_session=True,
            )
        with process:
            try:
                yield Command(process, path, self.deadline)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def __call__(self, name: str, *words: object, output: Path | None = None) -> str:
        with self.start(name, *words, output=output) as command:
            return command.output()
