"""Compares Lockstep with PyTorch on one GPU, for `base` in bf16, and profiles Lockstep's update.

An update is one batch. A rate is target tokens over the time of the updates after the warm-up.
PyTorch's set-ups all compile at once, and then everything is timed in turn, one process at a time.
"""

import argparse
import contextlib
import gzip
import json
import os
import re
import select
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import runs
from runs import print_heading, print_row, ratios, spread

SET_UPS = {
    "eager": [],
    "compiled by layer": ["--compile", "layers"],
    "compiled whole": ["--compile", "whole"],
    "compiled with CUDA graphs": ["--compile", "graphs"],
}

# By the names of the kernels. The first that matches counts.
KINDS = {
    "Attention": r"attend|flash",
    "Dropout, residual and layer norm": r"add_and_norm",
    "ReLU's and the biases' gradients": r"bias_gradient|add_bands",
    "Embeddings and loss": r"embed|pieces|cross_entropy",
    "Gradient's sum and norm": r"sum_kernel",
    "Adam": r"step_kernel",
    "Matrix products": r"nvjet|gemm|cutlass|splitK",
    "The rest": r"",
}


def common_flags(tokens: int) -> list[object]:
    return ["--arch", "base", "--precision", "bf16", "--dropout", 0.1, "--max-tokens", tokens]


def read_tokens(args: argparse.Namespace) -> dict[str, Any]:
    return dict(json.loads(gzip.decompress((args.data / "tokens.json.gz").read_bytes())))


def our_rate(args: argparse.Namespace, tokens: int, copies: int) -> float:
    """By the clock, from the log's lines as they come, so that the time between updates counts.

    The text is repeated to make one epoch, since each epoch ends with a checkpoint.
    """
    last = args.warm_up + args.updates
    with tempfile.TemporaryDirectory() as folder:
        text = argparse.Namespace(lockstep=args.lockstep, data=Path(folder))
        shutil.copy(args.data / "vocabulary.spm", text.data)
        for name in ["source.txt", "target.txt"]:
            lines = (args.data / name).read_bytes().removesuffix(b"\n") + b"\n"
            (text.data / name).write_bytes(lines * copies)
        run = text.data / "run"
        flags = [*common_flags(tokens), "--devices", 0, "--batches-per-update", 1]
        with runs.running(runs.training(text, run, [*flags, "--max-updates", last + 1])) as process:
            start, end = (time_of_update(run, each, process) for each in (args.warm_up, last))
        timed = runs.events(run, "update")[args.warm_up : last]
    return float(sum(update["tokens"] for update in timed) / (end - start))


def time_of_update(run: Path, update: int, process: subprocess.Popen[str]) -> float:
    log, line = run / "metrics.jsonl", f'"event":"update","update":{update},'
    while process.poll() is None and not (log.exists() and line in log.read_text()):
        time.sleep(0.001)
    return time.perf_counter()


class Peer:
    """A process of ddp_peer.py, which times its updates whenever it is asked."""

    def __init__(self, args: argparse.Namespace, tokens: int, flags: list[str]) -> None:
        command = runs.script("ddp_peer.py", "--gpu", "--on-request", *common_flags(tokens), *flags)
        command += ["--tokens", args.data / "tokens.json.gz", "--batches", 1, "--threads", 1]
        command += ["--warm-up", 0, "--max-updates", args.peer_updates]
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "4"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def is_ready(self, deadline: float) -> bool:
        """One that is not ready by then is ended, so that it disturbs no timing."""
        assert self.process.stdout is not None
        answered = select.select([self.process.stdout], [], [], max(deadline - time.monotonic(), 0))
        if answered[0] and self.process.stdout.readline() == "ready\n":
            return True
        self.close()
        return False

    def warms_up(self) -> bool:
        """On all of its batches. It may run out of memory here."""
        with contextlib.suppress(OSError, ValueError):
            return self.rate() > 0
        return False

    def rate(self) -> float:
        assert self.process.stdout is not None
        print(file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def close(self) -> None:
        self.process.kill()
        self.process.wait()


def compare(args: argparse.Namespace, tokens: int, peers: dict[str, Peer]) -> None:
    in_text = sum(len(target) for _, target in read_tokens(args)["pairs"])
    copies = (args.warm_up + args.updates + 1) * tokens // in_text + 1
    ours, theirs = [], defaultdict(list)
    for _ in range(args.rounds):
        ours.append(our_rate(args, tokens, copies))
        for name, peer in peers.items():
            theirs[name].append(peer.rate())

    print_heading(f"{tokens:,} tokens a batch", "Tokens a second", "Lockstep's lead")
    print_row("Lockstep", spread(ours, ",.0f"), "")
    for name, rates in theirs.items():
        print_row(f"PyTorch, {name}", spread(rates, ",.0f"), spread(ratios(ours, rates)))
    if theirs:
        fastest = max(theirs.values(), key=statistics.median)
        print_row("Ratio to the fastest", "", spread(ratios(ours, fastest)))


def first_batch(args: argparse.Namespace, tokens: int) -> dict[str, object]:
    data = read_tokens(args)
    pairs, sources, targets = [], 0, 0
    for source, target in data["pairs"]:
        sources, targets = sources + len(source), targets + len(target)
        if max(sources, targets) <= tokens:
            pairs.append((source, target))
    return {"vocabulary": data["vocabulary"], "pairs": pairs}


def profile(args: argparse.Namespace, tokens: int) -> None:
    command = [args.lockstep.resolve().parent / "gpu_update", "profile"]
    output = runs.output_of(command, runs.ON_LOOPBACK, json.dumps(first_batch(args, tokens)))
    found = json.loads(output.splitlines()[-1])
    if not found["kernels"]:
        sys.exit("error: LibTorch's profiler has seen no kernel")
    totals = {kind: [0.0, 0.0] for kind in KINDS}
    for name, (launches, seconds) in found["kernels"].items():
        kind = next(kind for kind, pattern in KINDS.items() if re.search(pattern, name))
        totals[kind][0] += launches
        totals[kind][1] += seconds

    print_heading(f"An update of {tokens:,} tokens", "Milliseconds", "Kernels and copies")
    for kind, (launches, seconds) in sorted(totals.items(), key=lambda item: -item[1][1]):
        print_row(kind, f"{1e3 * seconds:.2f}", round(launches))
    print_row("All of those", f"{1e3 * sum(seconds for _, seconds in totals.values()):.2f}", "")
    print_row("On the clock, without the profiler", f"{1e3 * found['seconds']:.2f}", "")


def main() -> None:
    parser = runs.make_parser(__doc__)
    parser.add_argument("--max-tokens", type=int, nargs="+", default=[4096, 16384])
    parser.add_argument("--warm-up", type=int, default=300, help="untimed updates of Lockstep")
    parser.add_argument("--updates", type=int, default=200, help="timed in each run of Lockstep")
    parser.add_argument("--peer-updates", type=int, default=40, help="the same for PyTorch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--compile-seconds", type=float, default=600, help="the most to wait")
    parser.add_argument("--hold", action="store_true", help="time nothing before a line of input")
    args = parser.parse_args()

    missing = []
    deadline = time.monotonic() + args.compile_seconds
    with contextlib.ExitStack() as stack:
        started = {
            (tokens, name): stack.enter_context(contextlib.closing(Peer(args, tokens, flags)))
            for tokens in args.max_tokens
            for name, flags in SET_UPS.items()
        }
        if args.hold:
            input()
        ready = {key: peer for key, peer in started.items() if peer.is_ready(deadline)}
        for tokens in args.max_tokens:
            peers = {
                name: p for (size, name), p in ready.items() if size == tokens and p.warms_up()
            }
            missing += [f"{name} at {tokens}" for name in SET_UPS if name not in peers]
            compare(args, tokens, peers)
            for peer in peers.values():
                peer.close()
    for tokens in args.max_tokens:
        profile(args, tokens)
    if missing:
        sys.exit(f"error: these set-ups of PyTorch failed, or did not compile in time: {missing}")


if __name__ == "__main__":
    main()
