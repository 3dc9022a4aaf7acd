"""Runs Lockstep and PyTorch in turn on the same model and data, and compares speed and memory.

Each replica has one thread and one batch an update. A rate is target tokens over the time of the
updates after the warm-up. Short trials first find PyTorch's fastest set-up. The defaults are
those of the figures for `tiny` on two CPU cores.
"""

import argparse
import gzip
import json
import statistics
import tempfile
import time
from pathlib import Path

import runs
from runs import print_heading, print_row, ratios, spread
from shapes import SHAPES

# What a set-up of the peer can have: a tuned allocator, threads in place of ranks, autocast to
# bf16, and torch.compile.
CHOICES = ["tuned", "threads", "autocast", "compiled"]
SetUp = frozenset[str]


def name_of(set_up: SetUp) -> str:
    return ", ".join(choice for choice in CHOICES if choice in set_up) or "as installed"


def our_flags(args: argparse.Namespace, reduction: str = "ordered") -> list[object]:
    devices = ",".join(map(str, range(args.replicas))) if args.gpu else "cpu"
    flags = [*runs.workload(args), "--precision", args.precision]
    flags += ["--devices", devices, "--reduction", reduction]
    return [*flags, "--replicas", args.replicas, "--batches-per-update", args.replicas]


def peer(args: argparse.Namespace, set_up: SetUp) -> tuple[list[object], dict[str, str]]:
    """Its command and its environment."""
    threads = args.replicas if "threads" in set_up else 1
    command = runs.script("ddp_peer.py", *runs.workload(args), "--batches", args.replicas)
    command += ["--precision", "bf16" if "autocast" in set_up else args.precision]
    command += ["--threads", threads, "--tokens", args.data / "tokens.json.gz"]
    command += ["--warm-up", args.warm_up, "--max-updates", args.warm_up + args.updates]
    command += ["--gpu"] * args.gpu + ["--compile", "layers"] * ("compiled" in set_up)
    environment = runs.ON_LOOPBACK | {"OMP_NUM_THREADS": str(threads)}
    return command, environment | (runs.TUNED_ALLOCATOR if "tuned" in set_up else {})


def peer_rate(args: argparse.Namespace, set_up: SetUp, limit: float | None = None) -> float:
    """It is 0 if the run takes more than `limit` seconds."""
    command, environment = peer(args, set_up)
    if limit is not None:
        command = ["sh", "-c", 'timeout "$@" || { [ $? = 124 ] && echo 0; }', "-", limit, *command]
    return float(runs.output_of(command, environment).split()[-1])


def fastest_set_up(args: argparse.Namespace) -> SetUp:
    """Adds each choice in turn, and keeps it if it is a gain."""
    print_heading("PyTorch's set-up", "Tokens a second")
    best, best_rate, longest = SetUp(), 0.0, 0.0
    for choice in [[], *([each] for each in CHOICES if each == "compiled" or not args.gpu)]:
        set_up = best.union(choice)
        # Where a processor has no bf16, an update under autocast can take many minutes.
        limit = 3 * longest if choice == ["autocast"] else None
        start = time.perf_counter()
        rate = peer_rate(args, set_up, limit)
        longest = max(longest, time.perf_counter() - start)
        print_row(name_of(set_up), f"{rate:,.0f}" if rate else f"stopped after {limit:.0f} s")
        if rate > best_rate:
            best, best_rate = set_up, rate
    return best


def compare_memory(args: argparse.Namespace, set_up: SetUp) -> None:
    """Lockstep saves every other update, so its peak has snapshots and checkpoints in it.

    The peer's fastest set-up need not be its smallest, so two lean ones are measured too.
    """
    flags = [*our_flags(args), "--save-interval-updates", 2]
    flags += ["--max-updates", args.warm_up + args.updates]
    with tempfile.TemporaryDirectory() as run:
        ours = runs.peak_memory(runs.training(args, Path(run), flags))
    print_row("Peak PSS of Lockstep, MB", f"{ours / 1e6:,.0f}")
    for each in dict.fromkeys([set_up, SetUp(), SetUp(["threads"])]):
        theirs = runs.peak_memory(*peer(args, each))
        print_row(f"Over PyTorch's {theirs / 1e6:,.0f} ({name_of(each)})", f"{ours / theirs:.2f}")


def operations_a_token(args: argparse.Namespace) -> float:
    """In the products with weights, forward and backward, for each target token."""
    data = json.loads(gzip.decompress((args.data / "tokens.json.gz").read_bytes()))
    sources, targets = (sum(map(len, side)) for side in zip(*data["pairs"], strict=True))
    layers, width, inner, _ = SHAPES[args.arch]
    # The keys and values of the source count with the encoder.
    a_side = layers * (6 * width**2 + 2 * width * inner)
    return float(6 * (a_side * (1 + sources / targets) + width * data["vocabulary"]))


def product_rates(args: argparse.Namespace) -> dict[str, float]:
    """By library, of all replicas' devices at once."""
    command = runs.script("device_rates.py", "gpu-products" if args.gpu else "cpu-products")
    outputs = runs.outputs_of(
        [command] * (1 if args.gpu else args.replicas), {"OMP_NUM_THREADS": "1"}
    )
    each = [json.loads(output) for output in outputs]
    return {name: args.replicas * statistics.mean(r[name] for r in each) for name in each[0]}


def print_shares(operations: float, ours: list[float], products: list[dict[str, float]]) -> None:
    for library in products[0]:
        rates = [each[library] for each in products]
        title = f"Share of {library}'s {statistics.median(rates) / 1e9:,.0f} GFLOP/s"
        print_row(title, spread((operations * ratio for ratio in ratios(ours, rates)), ".0%"))


def main() -> None:
    parser = runs.make_parser(__doc__)
    runs.add_workload(parser)
    parser.add_argument("--gpu", action="store_true", help="one for each replica")
    parser.add_argument("--replicas", type=int, default=2)
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--peer", nargs="*", choices=CHOICES, help="in place of the trials")
    parser.add_argument("--share", action="store_true", help="also of the rate of large products")
    parser.add_argument("--fast", action="store_true", help="also against --reduction fast")
    parser.add_argument("--memory", action="store_true", help="also the peak PSS")
    args = parser.parse_args()
    if args.share and args.precision != ("bf16" if args.gpu else "fp32"):
        parser.error("--share needs --precision bf16 on a GPU, and fp32 on the CPU")

    set_up = fastest_set_up(args) if args.peer is None else SetUp(args.peer)
    ours, theirs, fast, products = [], [], [], []
    for _ in range(args.rounds):
        ours.append(runs.tokens_a_second(args, our_flags(args)))
        if args.fast:
            fast.append(runs.tokens_a_second(args, our_flags(args, "fast")))
        if args.share:
            products.append(product_rates(args))
        theirs.append(peer_rate(args, set_up))

    print_heading("Figure", "Median (range)")
    print_row("Lockstep, tokens a second", spread(ours, ",.0f"))
    print_row(f"PyTorch ({name_of(set_up)})", spread(theirs, ",.0f"))
    print_row("Ratio", spread(ratios(ours, theirs)))
    if args.fast:
        print_row("Time of `ordered` over `fast`", spread(ratios(fast, ours), ".3f"))
    if args.share:
        print_shares(operations_a_token(args), ours, products)
    if args.memory:
        compare_memory(args, set_up)


if __name__ == "__main__":
    main()
