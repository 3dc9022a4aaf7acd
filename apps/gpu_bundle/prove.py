"""Proves Lockstep on this machine, from the folder that scripts/gpu-bundle packs.

Run it with a Python that has PyTorch. It prints each result as it ends, and adds it to results.txt
among the logs. It exits with 1 if a check has failed or has run out of time.
"""

import argparse
import contextlib
import functools
import importlib.util
import os
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from commands import BUNDLE, Command, FailedError, Runner, last_line, require
from training_checks import Training

Checks = dict[str, Callable[[], str]]

# Of all the GPU tests, those that cover the most. Each is a program and a filter.
TESTS = {
    "kernels": ("transformer", "Gpu/CudaKernels.*"),
    "flash": ("transformer", "GpuKernels.*"),
    "repeats": ("transformer", "GpuTransformer.GivesTheSameBits*"),
    "fp32": ("transformer", "Gpu/ShortRun.*InFp32/*:Gpu/ShortRun.*Tf32*"),
    "fp16": ("transformer", "Gpu/ShortRun.*InFp16/*"),
    "reference": ("transformer", "Gpu/ShortRun.*ReferenceKernels*"),
    "modules": ("torch", "Gpu/AllModules.*"),
    "memory": ("torch", "Gpu/TorchOnPool.TellsRunningOutOfMemory*"),
    "optimizers": ("core", "Gpu/Extended.GivesTheBitsOfOneReplica*:Gpu/Extended.*MovingAverage*"),
    "noise": ("core", "Gpu/Measuring.GivesTheNorms*"),
    "gossip": ("core", "Gpu/EachStrategy.GivesTheCpusBits*/GossipBf16"),
    "asynchronous": ("core", "Gpu/EachStrategy.GivesTheCpusBits*/AsyncInTurn"),
}
SANITIZERS = ["memcheck", "racecheck"]
TRAINING = ["main", "replicas", "killed", "frozen", "machines", "student"]
NAMES = [*TRAINING, "python", "doctor", *SANITIZERS, *TESTS, "speed"]


def use_this_machines_libraries(unpacked: Path) -> None:
    """PyTorch's wheels keep CUDA and NCCL under nvidia/, and other builds on the system's path."""
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        sys.exit(f"error: {sys.executable} has no PyTorch; run this with a Python that has")
    folders = [unpacked, Path(torch.origin).parent / "lib"]
    folders += [lib for entry in sys.path for lib in sorted(Path(entry).glob("nvidia/*/lib"))]
    inherited = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [*map(str, folders), *inherited]))


def gpu_name(run: Runner) -> str:
    """Empty if there is none. PyTorch looks, so that a build which finds none fails its checks."""
    probe = (
        "import torch; print('GPU:', torch.cuda.is_available() and torch.cuda.get_device_name())"
    )
    return last_line(run("torch", sys.executable, "-c", probe))[5:].removesuffix("False")


def why_no_gpu(run: Runner) -> str:
    output = run("doctor", run.lockstep, "doctor", "--devices", "cpu", "--all-reduce-mb", 1)
    return "".join(re.findall(r"GPU +none: (.*)", output)) or "PyTorch cannot use the GPU"


def test_command(run: Runner, name: str) -> list[object]:
    program, pattern = TESTS[name]
    return [run.programs / f"{program}_tests", f"--gtest_filter={pattern}"]


def passed_tests(output: str) -> str:
    passed = re.findall(r"\[  PASSED  \] ([1-9]\d* tests?)", output)
    require(passed and "[  SKIPPED ]" not in output, "a test was skipped, or none was found")
    return str(passed[0])


def test(run: Runner, name: str) -> str:
    return passed_tests(run(name, *test_command(run, name)))


def doctor(run: Runner) -> str:
    output = run("doctor", run.lockstep, "doctor", "--devices", "0,0", "--all-reduce-mb", 4)
    return "all-reduce " + ", ".join(re.findall(r"(\w+: correct)", output))


def python(run: Runner, on_gpu: bool) -> str:
    """The package lies among the programs, with nanobind's back end for each version of Python."""
    words = [
        "env",
        f"PYTHONPATH={run.programs / 'python'}",
        sys.executable,
        BUNDLE / "python_check.py",
    ]
    return last_line(run("python", *words, *["--cpu"] * (not on_gpu)))


def sanitize(run: Runner, tool: str) -> str:
    """Lockstep's own kernels alone, since checking LibTorch's too would take many minutes."""
    program = shutil.which("compute-sanitizer", path=os.environ["PATH"] + ":/usr/local/cuda/bin")
    require(program, "compute-sanitizer is not installed")
    words = [program, "--tool", tool, "--error-exitcode", 1, "--kernel-name", "kns=lockstep"]
    words += ["--target-processes", "all", "--report-api-errors", "no"]
    # Each tensor then has an allocation of its own, whose borders memcheck knows.
    uncached = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"]
    model = run(f"{tool} model", *uncached, *words, *test_command(run, "kernels"))
    alone = [run.lockstep, "doctor", "--devices", 0, "--all-reduce-mb", 1]
    replica = run(f"{tool} replica", *words, *alone)
    summaries = [last_line(output).strip("= ") for output in [model, replica]]
    return (
        f"{passed_tests(model)} of the model, {summaries[0]}; sums and optimizers, {summaries[1]}"
    )


def speed(benchmark: Command) -> str:
    print(file=benchmark.process.stdin, flush=True)
    try:
        ratios = re.findall(r"Ratio to the fastest \|  \| (.*) \|", benchmark.output())
    finally:
        print(*re.findall(r"(?m)^(?:\|.*|)$", benchmark.log.read_text()), sep="\n", flush=True)
    return "times the fastest PyTorch, at 4,096 and at 16,384 tokens: " + " and ".join(ratios)


class Report:
    def __init__(self, logs: Path) -> None:
        self.path = logs / "results.txt"
        self.start = time.monotonic()
        self.failed = False

    def write(self, name: str, result: str, detail: str) -> None:
        line = f"{time.monotonic() - self.start:4.0f} s  {name:<12}  {result:<9}  {detail}\n"
        print(line, end="", flush=True)
        with self.path.open("a") as file:
            file.write(line)

    def check(self, name: str, check: Callable[[], str], success: str = "passed") -> None:
        try:
            self.write(name, success, check())
        except Exception as error:  # Whatever it is, the other checks go on.
            self.failed = True
            self.write(
                name, "FAILED", str(error) if isinstance(error, FailedError) else repr(error)
            )


def training_checks(training: Training) -> Checks:
    checks = [training.main_job, training.two_replicas]
    checks += [training.killed_replica, training.frozen_replica, training.two_machines]
    checks += [training.student]
    return dict(zip(TRAINING, checks, strict=True))


def rehearse(wanted: list[str], run: Runner, report: Report, folder: Path) -> None:
    checks = training_checks(Training(run, folder, on_gpu=False))
    checks["python"] = functools.partial(python, run, on_gpu=False)
    for name in wanted:
        if name in checks:
            report.check(name, checks[name], "rehearsed")
        else:
            report.write(name, "skipped", "there is no GPU")
    report.write("all", "unproved", why_no_gpu(run))


def prove(wanted: list[str], run: Runner, report: Report, folder: Path) -> None:
    """PyTorch compiles while the other checks run, and nothing else runs while it is timed."""
    left = run.deadline - time.monotonic()
    early = Runner(run.programs, run.logs, run.deadline - 0.4 * left * ("speed" in wanted))
    checks = training_checks(Training(early, folder, on_gpu=True))
    checks["python"] = functools.partial(python, early, on_gpu=True)
    checks["doctor"] = functools.partial(doctor, early)
    checks |= {tool: functools.partial(sanitize, early, tool) for tool in SANITIZERS}
    checks |= {name: functools.partial(test, early, name) for name in TESTS}

    with contextlib.ExitStack() as stack:
        if "speed" in wanted:
            words = [sys.executable, BUNDLE / "gpu_speed.py", "--lockstep", run.lockstep]
            words += ["--hold", "--data", BUNDLE / "data", "--compile-seconds", f"{0.6 * left:.0f}"]
            benchmark = stack.enter_context(run.start("speed", *words))
        if "main" in wanted:
            report.check("main", checks["main"])
        with ThreadPoolExecutor(max(2, len(os.sched_getaffinity(0)) // 3)) as pool:
            others = [name for name in wanted if name not in ("main", "speed")]
            list(pool.map(lambda name: report.check(name, checks[name]), others))
        if "speed" in wanted:
            report.check("speed", lambda: speed(benchmark), "measured")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=NAMES, default=NAMES, metavar="CHECK", help=", ".join(NAMES)
    )
    parser.add_argument("--logs", type=Path, help="a folder for them; by default a temporary one")
    parser.add_argument("--seconds", type=float, default=560, help="the limit, by default 560")
    args = parser.parse_args()
    if not 30 <= args.seconds <= 86_400:
        parser.error(f"--seconds must be from 30 to 86400, not {args.seconds:g}")
    logs = args.logs or Path(tempfile.mkdtemp(prefix="lockstep-proof-"))
    try:
        logs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--logs cannot be the folder {logs}: {error.strerror}")
    deadline, report = time.monotonic() + args.seconds, Report(logs)
    print(f"The logs are in {logs}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        run = Runner(Path(folder) / "programs", logs, deadline)
        use_this_machines_libraries(run.programs)
        shutil.unpack_archive(BUNDLE / "programs.tar.xz", run.programs)
        shutil.unpack_archive(BUNDLE / "python.tar.xz", run.programs / "python")
        try:
            gpu = gpu_name(run)
        except FailedError as error:
            sys.exit(f"error: PyTorch does not start: {error}")
        report.write("GPU", "found" if gpu else "absent", gpu)
        wanted = [name for name in NAMES if name in args.only]
        (prove if gpu else rehearse)(wanted, run, report, Path(folder))
    sys.exit(report.failed)


if __name__ == "__main__":
    main()
