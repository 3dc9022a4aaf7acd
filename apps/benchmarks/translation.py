"""Translates one text on two cores with Lockstep, Transformers and CTranslate2 in turn.

No tool's start-up is timed: Lockstep's time for the first line alone is taken off. Trials first
find whether a peer is faster with two threads or with two processes, and in which batches. With
--teacher, the peer is Lockstep itself with that model, both without and with any --shortlist.
"""

import argparse
import json
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import runs
from runs import print_heading, print_row, ratios, spread

CORES = 2
PEERS = ["Transformers", "CTranslate2", "CTranslate2-int8"]


class Result(NamedTuple):
    seconds: float
    lines: list[str]


class SetUp(NamedTuple):
    processes: int
    batch: int


def lockstep(args: argparse.Namespace, model: Path, *flags: object) -> Result:
    def timed(text: Path) -> Result:
        command = [args.lockstep, "translate", "--model", model, "--input", text, *flags]
        start = time.perf_counter()
        output = runs.output_of(
            [*command, "--beam", args.beam, "--devices", "cpu", "--replicas", CORES]
        )
        return Result(time.perf_counter() - start, output.splitlines())

    with tempfile.NamedTemporaryFile() as first_line:
        first_line.write(args.text.read_bytes().splitlines()[0])
        first_line.flush()
        start_up = min(timed(Path(first_line.name)).seconds for _ in range(3))
    seconds, lines = timed(args.text)
    return Result(seconds - start_up, lines)


def peer(args: argparse.Namespace, tool: str, set_up: SetUp) -> Result:
    threads = CORES // set_up.processes
    command = runs.script("translation_peer.py", tool, "--model", args.model, "--text", args.text)
    command += ["--beam", args.beam, "--batch", set_up.batch, "--threads", threads]
    commands = [
        [*command, "--part", i, "--parts", set_up.processes] for i in range(set_up.processes)
    ]
    environment = runs.TUNED_ALLOCATOR | {"OMP_NUM_THREADS": str(threads)}
    parts = [json.loads(output) for output in runs.outputs_of(commands, environment)]
    lines = [line for _, line in sorted(pair for part in parts for pair in part["lines"])]
    return Result(max(part["seconds"] for part in parts), lines)


def fastest_set_up(args: argparse.Namespace, tool: str) -> SetUp:
    trials = [SetUp(1, 64), SetUp(CORES, 64), SetUp(CORES, 16)]
    return min(trials, key=lambda set_up: peer(args, tool, set_up).seconds)


def main() -> None:
    parser = runs.make_parser(__doc__)
    parser.add_argument("--model", type=Path, required=True)
    parser.add_argument("--teacher", type=Path)
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--beam", type=int, default=5)
    parser.add_argument("--shortlist", type=Path)
    parser.add_argument("--shortlist-size", type=int, default=0)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    if args.shortlist and not args.teacher:
        parser.error("--shortlist needs --teacher, since the other peers are given none")

    short = ["--shortlist", args.shortlist, "--shortlist-size", args.shortlist_size]
    tools = {"Lockstep": partial(lockstep, args, args.model, *(short if args.shortlist else []))}
    if args.teacher:
        tools["Lockstep with the teacher"] = partial(lockstep, args, args.teacher)
        if args.shortlist:
            tools["The same with the shortlist"] = partial(lockstep, args, args.teacher, *short)
    else:
        for tool in PEERS:
            set_up = fastest_set_up(args, tool)
            name = f"{tool} ({set_up.processes} processes, batches of {set_up.batch})"
            tools[name] = partial(peer, args, tool, set_up)
    results: dict[str, list[Result]] = {name: [] for name in tools}
    for _ in range(args.rounds):
        for name, translate in tools.items():
            results[name].append(translate())

    ours = results["Lockstep"]
    print_heading("Tool", "Lines a second", "Lockstep's speed over it", "Lines as Lockstep's")
    for name, own in results.items():
        seconds = [each.seconds for each in own]
        same = [a == b for a, b in zip(own[0].lines, ours[0].lines, strict=True)]
        rate = spread((len(same) / each for each in seconds), ",.0f")
        ratio = spread(ratios(seconds, [each.seconds for each in ours]))
        print_row(name, rate, ratio, f"{sum(same) / len(same):.0%}")


if __name__ == "__main__":
    main()
