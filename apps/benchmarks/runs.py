"""What the benchmarks share: running programs, above all `lockstep train`, and printing tables."""

import argparse
import contextlib
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from shapes import SHAPES

HERE = Path(__file__).parent

# As in Lockstep's replicas: freed memory is kept.
TUNED_ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000"}
ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "=lo"}


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--lockstep", type=Path, default="build/bin/lockstep", help="the program")
    parser.add_argument("--data", type=Path, default="build/benchmark", help="from prepare_data")
    return parser


def add_workload(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--arch", choices=SHAPES, default="tiny")
    parser.add_argument("--max-tokens", type=int, default=2048)
    parser.add_argument("--dropout", type=float, default=0.3)
    parser.add_argument("--warm-up", type=int, default=3, help="untimed updates in each run")
    parser.add_argument("--updates", type=int, default=20, help="timed in each run")
    parser.add_argument("--rounds", type=int, default=5)


def workload(args: argparse.Namespace) -> list[object]:
    return ["--arch", args.arch, "--dropout", args.dropout, "--max-tokens", args.max_tokens]


def add_validation(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--valid", type=Path, nargs=2, required=True, help="source and target")


def validation(args: argparse.Namespace) -> list[object]:
    return ["--valid-source", args.valid[0], "--valid-target", args.valid[1]]


@contextlib.contextmanager
def running(
    command: Sequence[object], environment: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[str]]:
    """Starts a command, and waits for it at the end. If it fails, so does the script."""
    words = list(map(str, command))
    variables = {**os.environ, **(environment or {})}
    with tempfile.TemporaryFile("w+") as log:
        with subprocess.Popen(
            words,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process:
            yield process
            process.wait()
        if process.returncode != 0:
            log.seek(0)
            sys.exit(f"{' '.join(words)} failed:\n{log.read()}")


def output_of(
    command: Sequence[object], environment: Mapping[str, str] | None = None, given: str = ""
) -> str:
    with running(command, environment) as process:
        return process.communicate(given)[0]


def outputs_of(commands: Sequence[Sequence[object]], environment: Mapping[str, str]) -> list[str]:
    """They run side by side."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(running(each, environment)) for each in commands]
        return [process.communicate()[0] for process in processes]


def family_of(pid: int) -> Iterator[int]:
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from family_of(int(child))


def peak_memory(command: list[object], environment: Mapping[str, str] | None = None) -> int:
    """The largest sum of the PSS of a command's processes, in bytes."""
    peak = 0
    with running(command, environment) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError):  # A process has ended meanwhile.
                texts = [
                    Path(f"/proc/{p}/smaps_rollup").read_text() for p in family_of(process.pid)
                ]
                peak = max(peak, sum(map(int, re.findall(r"(?m)^Pss: +(\d+)", "".join(texts)))))
            time.sleep(0.02)
    return peak * 1024


def script(name: str, *arguments: object) -> list[object]:
    return [sys.executable, HERE / name, *arguments]


def training(args: argparse.Namespace, run: Path, flags: list[object]) -> list[object]:
    """The command of a run, which is on the CPU unless the flags name devices."""
    words = [args.lockstep, "train", "--out", run, "--spm-model", args.data / "vocabulary.spm"]
    words += ["--source", args.data / "source.txt", "--target", args.data / "target.txt"]
    return [*words, *flags, *([] if "--devices" in flags else ["--devices", "cpu"])]


def train(args: argparse.Namespace, run: Path, flags: list[object]) -> None:
    output_of(training(args, run, flags))


def events(run: Path, kind: str) -> list[dict[str, Any]]:
    """The last line of a run that is still going may be unfinished, and is left out."""
    path = run / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def tokens_a_second(args: argparse.Namespace, flags: list[object]) -> float:
    """Of a new run, over its `args.updates` updates after `args.warm_up`."""
    with tempfile.TemporaryDirectory() as run:
        train(args, Path(run), [*flags, "--max-updates", args.warm_up + args.updates])
        return rate_of(Path(run), args.warm_up)


def rate_of(run: Path, warm_up: int) -> float:
    timed = events(run, "update")[warm_up:]
    return float(sum(each["tokens"] for each in timed) / sum(each["seconds"] for each in timed))


def spread(values: Iterable[float], form: str = ".2f") -> str:
    """The median, and the range in brackets."""
    ordered = sorted(values)
    return f"{statistics.median(ordered):{form}} ({ordered[0]:{form}} to {ordered[-1]:{form}})"


def ratios(tops: Sequence[float], bottoms: Sequence[float]) -> list[float]:
    return [top / bottom for top, bottom in zip(tops, bottoms, strict=True)]


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_heading(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")
