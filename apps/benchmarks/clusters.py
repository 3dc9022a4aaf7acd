"""Measures training on several machines, and prints Markdown tables.

rate         two machines of one replica, against DDP on the same link and against one machine
links        the bytes, the time and the loss of each way to exchange less, on slow links
coordinator  its cost an update on 2 to 64 machines, and a model of 8 machines of 8 GPUs

The machines of the first two are network namespaces with a core each, so they need root.
"""

import argparse
import contextlib
import json
import os
import secrets
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import against_ddp
import network
import runs
from machinery import BASE_PARAMETERS
from runs import events, print_heading, print_row, ratios, spread
from sync_strategies import RECIPE

GPU_TOKENS = 16_384  # In a batch.

STRATEGIES = [
    "--sync allreduce",
    "--compress bf16",
    "--compress onebit",
    "--compress topk",
    "--compress topk --adam-beta1 0",
    "--compress topk --topk-ratio 0.1",
    "--sync local --sync-freq 4 --compress bf16",
    "--sync local --sync-freq 16 --compress bf16",
    "--sync async --max-staleness 1",
]


@contextlib.contextmanager
def two_machines(megabits: int) -> Iterator[network.Namespaces]:
    """0 leaves the link unshaped."""
    with network.namespaces(2) as links:
        if megabits:
            links.shape(megabits)
        yield links


def on(links: network.Namespaces, machine: int, words: list[object]) -> list[str]:
    core = sorted(os.sched_getaffinity(0))[machine]
    return links.command(machine, ["taskset", "--cpu-list", core, *words])


@contextlib.contextmanager
def trained(
    args: argparse.Namespace, links: network.Namespaces, flags: list[object]
) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "secret").write_text(secrets.token_hex(32))
        address = f"{links.ip(0)}:29500"
        own = ["--secret-file", folder / "secret", "--replicas", 1]
        first = runs.training(
            args, folder / "run", [*flags, *own, "--nodes", 2, "--listen", address]
        )
        second = [args.lockstep, "join", address, *own, "--devices", "cpu"]
        runs.outputs_of([on(links, 0, first), on(links, 1, second)], {})
        yield folder / "run"


def our_rate(args: argparse.Namespace, links: network.Namespaces) -> float:
    flags = [*against_ddp.our_flags(args), "--max-updates", args.warm_up + args.updates]
    with trained(args, links, flags) as run:
        return runs.rate_of(run, args.warm_up)


def ddp_rate(args: argparse.Namespace, links: network.Namespaces) -> float:
    command, environment = against_ddp.peer(args, against_ddp.SetUp(args.peer))
    with tempfile.TemporaryDirectory() as folder:
        command += ["--store", Path(folder, "store"), "--rank"]
        ranks = [on(links, rank, [*command, rank]) for rank in range(2)]
        return float(
            runs.outputs_of(ranks, environment | {"GLOO_SOCKET_IFNAME": links.interface})[0]
        )


def rate(args: argparse.Namespace) -> None:
    print_heading("Link", "Lockstep, tokens a second", "DDP", "Over DDP", "Over one machine")
    for megabits in [0, *args.megabits]:
        ours, theirs, alone = [], [], []
        with two_machines(megabits) as links:
            for _ in range(args.rounds):
                alone.append(runs.tokens_a_second(args, against_ddp.our_flags(args)))
                ours.append(our_rate(args, links))
                theirs.append(ddp_rate(args, links))
        rates = [f"{statistics.median(each):,.0f}" for each in [ours, theirs]]
        name = f"{megabits:,} Mbit/s" if megabits else "Unshaped"
        print_row(name, *rates, spread(ratios(ours, theirs)), spread(ratios(ours, alone)))


def learning_curve(args: argparse.Namespace, flags: list[object]) -> dict[int, float]:
    """The validation loss by update. The link's rate changes it only under async."""
    flags = [*flags, *runs.validation(args), "--valid-beam", 0, "--max-updates", args.long_updates]
    with (
        two_machines(0) as links,
        trained(args, links, [*flags, "--valid-interval-updates", 32]) as run,
    ):
        return {each["update"]: each["loss"] for each in events(run, "validation")}


def updates_until(loss: float, curve: dict[int, float]) -> float | None:
    """It interpolates between two validations."""
    for before, after in zip(curve, list(curve)[1:], strict=False):
        if curve[after] <= loss < curve[before]:
            return before + (after - before) * (curve[before] - loss) / (
                curve[before] - curve[after]
            )
    return None


def cost_of_an_update(args: argparse.Namespace, flags: list[object], megabits: int) -> float:
    """In seconds. The 16 updates that count are whole periods of local SGD."""
    with (
        two_machines(megabits) as links,
        trained(args, links, [*flags, "--max-updates", 20]) as run,
    ):
        return float(statistics.mean(each["seconds"] for each in events(run, "update")[4:]))


def bytes_of_an_update(args: argparse.Namespace, flags: list[object]) -> float:
    """On the wire. Two runs differ only by their updates, and not by what they load and save."""
    sent = []
    for updates in [4, 20]:
        with two_machines(0) as links, trained(args, links, [*flags, "--max-updates", updates]):
            sent.append(links.bytes_sent())
    return (sent[1] - sent[0]) / 16


def links(args: argparse.Namespace) -> None:
    titles = ["Flags", "MB an update", "Final loss", f"Updates to {args.loss:g}"]
    print_heading(*titles, *(f"{megabits:,} Mbit/s" for megabits in args.megabits))
    for strategy in args.strategies:
        flags: list[object] = [*RECIPE.split(), *strategy.split()]
        curve = learning_curve(args, flags)
        needed = updates_until(args.loss, curve)
        cells = [f"`{strategy}`", f"{bytes_of_an_update(args, flags) / 1e6:.2f}"]
        cells += [f"{curve[max(curve)]:.3f}", f"{needed:.0f}" if needed else "not reached"]
        for megabits in args.megabits:
            seconds = cost_of_an_update(args, flags, megabits)
            cells.append(
                f"{seconds * 1e3:.0f} ms" + (f", {seconds * needed:.0f} s" if needed else "")
            )
        print_row(*cells)


def coordinator_costs(args: argparse.Namespace, machines: int, replicas: int) -> dict[str, float]:
    """In seconds of processor time an update. It prints them as a row."""
    rounds = []
    for _ in range(args.rounds):
        address = f"127.0.0.1:{network.free_port()}"
        with tempfile.TemporaryDirectory() as folder:
            program = [args.lockstep.with_name("coordinator_load"), folder, address]
            commands = [
                [*program, each, machines, replicas, GPU_TOKENS] for each in range(machines)
            ]
            rounds.append(json.loads(runs.outputs_of(commands, {})[0]))
    costs = {name: [each[name] for each in rounds] for name in ["trainer", "relay", "wait"]}
    print_row(machines, replicas, *(spread(1e3 * s for s in each) for each in costs.values()))
    return {name: statistics.median(each) for name, each in costs.items()}


def print_model(costs: dict[str, float]) -> None:
    """`base` in bf16 on 8 machines of 8 H100s, each at 400 TFLOP/s and with NVLink 4."""
    compute = 6 * BASE_PARAMETERS * GPU_TOKENS / 400e12
    # The gradient has 32 bits and the weights 16. A GPU gets 7/8 of them, and so does a machine.
    exchanged = (4 + 2) * BASE_PARAMETERS * 7 / 8
    print_heading(
        "A machine's network", "Compute", "Exchange", "Efficiency", "With the coordinator"
    )
    for gigabits in [25, 100, 400, 3200]:
        exchange = exchanged / 450e9 + exchanged / (gigabits * 1e9 / 8)
        alone = [compute + exchange, max(compute, exchange)]
        led = [max(each + costs["wait"], costs["trainer"], costs["relay"]) for each in alone]
        times = [f"{seconds * 1e3:.1f} ms" for seconds in [compute, exchange]]
        bounds = [" to ".join(f"{compute / each:.0%}" for each in pair) for pair in [alone, led]]
        print_row(f"{gigabits:,} Gbit/s", *times, *bounds)


def coordinator(args: argparse.Namespace) -> None:
    print_heading("Machines", "Replicas on each", "Trainer, ms", "Relay, ms", "Replicas wait, ms")
    for machines in args.machines:
        coordinator_costs(args, machines, 1)
    print_model(coordinator_costs(args, 8, 8))


def main() -> None:
    parts = {part.__name__: part for part in [rate, links, coordinator]}
    parser = runs.make_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    runs.add_workload(parser)
    parser.add_argument("--megabits", type=int, nargs="*", default=[1000, 100], help="the links")
    parser.add_argument(
        "--peer", nargs="*", choices=["tuned", "autocast", "compiled"], default=["tuned"]
    )
    parser.add_argument("--valid", type=Path, nargs=2, help="source and target, for links")
    parser.add_argument("--strategies", nargs="+", default=STRATEGIES, help="each in quotes")
    parser.add_argument("--long-updates", type=int, default=480, help="for the loss")
    parser.add_argument("--loss", type=float, default=4.4, help="the one to time")
    parser.add_argument(
        "--machines", type=int, nargs="*", default=[2, 4, 8, 16, 32, 64], help="for coordinator"
    )
    parser.set_defaults(gpu=False, replicas=2, precision="fp32")
    args = parser.parse_args()
    if "links" in args.parts and not args.valid:
        parser.error("links needs --valid")
    if args.parts != ["coordinator"] and not network.allows_namespaces():
        parser.error("network namespaces need root, and the packages iproute2 and nftables")
    for part in args.parts:
        parts[part](args)


if __name__ == "__main__":
    main()
