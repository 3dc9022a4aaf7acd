"""Runs variants of one training run in turn, and compares each with two CPU replicas in fp32.

An update has two batches in all of them. A rate is target tokens over the time of the updates after
the warm-up.
"""

import argparse
from pathlib import Path

import runs
from runs import print_heading, print_row, ratios, spread

BASELINE = "Two replicas"
FLAGS: dict[str, list[object]] = {
    BASELINE: ["--replicas", 2],
    "One replica with two threads": ["--replicas", 1, "--threads", 2],
    "bf16": ["--replicas", 2, "--precision", "bf16"],
}


def main() -> None:
    parser = runs.make_parser(__doc__)
    runs.add_workload(parser)
    parser.add_argument("--other", type=Path, help="another build of the program, as a variant")
    args = parser.parse_args()

    variants = {name: (args, flags) for name, flags in FLAGS.items()}
    if args.other:
        other = argparse.Namespace(**vars(args) | {"lockstep": args.other})
        variants["The other build"] = (other, FLAGS[BASELINE])
    shared = [*runs.workload(args), "--batches-per-update", 2]
    rates: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(args.rounds):
        for name, (build, flags) in variants.items():
            rates[name].append(runs.tokens_a_second(build, [*shared, *flags]))

    print_heading("Variant", "Tokens a second", "Over the first")
    for name, own in rates.items():
        print_row(name, spread(own, ",.0f"), spread(ratios(own, rates[BASELINE])))


if __name__ == "__main__":
    main()
