"""Trains a Python example with `lockstep.fit` and with DDP, and compares speed and memory.

Both have two replicas of one thread, the same module and the same batches, one a replica in each
update. A rate is samples over the time of the updates after the warm-up. Short trials first find
DDP's fastest set-up.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import runs
from runs import print_heading, print_row, ratios, spread

# What a set-up of DDP can have. The first two are the settings of glibc in Lockstep's replicas.
ALLOCATOR = {
    "tuned": runs.TUNED_ALLOCATOR,
    "uncached": {"GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0"},
}
CHOICES = [*ALLOCATOR, "static", "workers"]
SetUp = frozenset[str]
Command = tuple[list[object], dict[str, str]]


def name_of(set_up: SetUp) -> str:
    return ", ".join(choice for choice in CHOICES if choice in set_up) or "as installed"


def side(args: argparse.Namespace, role: str) -> list[object]:
    words = [runs.HERE / "python_module_run.py", role, args.example, args.folder]
    words += [args.plan, args.rate]
    words += ["--warm-up", args.warm_up, "--updates", args.updates, "--precision", args.precision]
    return words + ["--compile"] * args.compile


def ours(args: argparse.Namespace, role: str = "lockstep") -> Command:
    return runs.script(*map(str, side(args, role))), {}


def peer(args: argparse.Namespace, set_up: SetUp) -> Command:
    words = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2]
    words += ["--standalone", "--local-addr", "127.0.0.1", *side(args, "ddp")]
    words += [f"--{choice}" for choice in set_up.difference(ALLOCATOR)]
    environment = runs.ON_LOOPBACK | {"OMP_NUM_THREADS": "1"}
    for choice in set_up.intersection(ALLOCATOR):
        environment |= ALLOCATOR[choice]
    return words, environment


def rate(args: argparse.Namespace, command: Command) -> float:
    runs.output_of(*command)
    return float(args.rate.read_text())


def trials(args: argparse.Namespace) -> tuple[SetUp, dict[SetUp, int]]:
    """Adds each choice in turn, and keeps it if it is a gain. Also gives each set-up's memory."""
    print_heading("DDP's set-up", "Samples a second, while the memory is watched")
    best, best_rate, memory = SetUp(), 0.0, {}
    for choice in [[], *([each] for each in CHOICES)]:
        set_up = best.union(choice)
        memory[set_up] = runs.peak_memory(*peer(args, set_up))
        found = float(args.rate.read_text())
        print_row(name_of(set_up), f"{found:,.0f}")
        if found > best_rate:
            best, best_rate = set_up, found
    return best, memory


def compare(args: argparse.Namespace) -> None:
    runs.output_of(*ours(args, "plan"))
    set_up, their_memory = trials(args)
    rounds = [(rate(args, ours(args)), rate(args, peer(args, set_up))) for _ in range(args.rounds)]
    our_rates, their_rates = zip(*rounds, strict=True)

    print_heading("Figure", "Median (range)")
    print_row("Lockstep, samples a second", spread(our_rates, ",.0f"))
    print_row(f"DDP ({name_of(set_up)})", spread(their_rates, ",.0f"))
    print_row("Ratio", spread(ratios(our_rates, their_rates)))
    memory = runs.peak_memory(*ours(args))
    print_row("Peak PSS of Lockstep, MB", f"{memory / 1e6:,.0f}")
    for each, theirs in their_memory.items():
        print_row(f"Over DDP's {theirs / 1e6:,.0f} ({name_of(each)})", f"{memory / theirs:.2f}")


def main() -> None:
    parser = runs.make_parser(__doc__)
    parser.add_argument("example", choices=["t5", "lora", "resnet"])
    parser.add_argument("folder", type=Path, help="the example's data")
    parser.add_argument("--warm-up", type=int, default=2, help="untimed updates in each run")
    parser.add_argument("--updates", type=int, default=4, help="timed in each run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--compile", action="store_true", help="torch.compile, on both sides")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        args.plan, args.rate = Path(scratch, "plan"), Path(scratch, "rate")
        compare(args)


if __name__ == "__main__":
    main()
