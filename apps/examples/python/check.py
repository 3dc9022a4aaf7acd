"""Checks that an example ends in the same bits on 1, 2 and 3 replicas and through a kill, and that
its first losses are those of a plain PyTorch loop. It exits with 1 if not."""

import argparse
import copy
import dataclasses
import importlib
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

import lockstep
import replay


class Killer(lockstep.Callback):
    def __init__(self, update: int) -> None:
        self.update: int | None = update
        self.recoveries = 0

    def on_update(self, report: lockstep.UpdateReport) -> None:
        if report.update == self.update:
            os.kill(self.coordinator.replicas[-1].pid, signal.SIGKILL)
            self.update = None

    def on_recovery(self, report: lockstep.RecoveryReport) -> None:
        self.recoveries += 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("example", choices=["t5", "lora", "resnet"])
    parser.add_argument("data", type=Path, help="as for the example")
    parser.add_argument("--updates", type=int, help="by default the example's")
    parser.add_argument("--plain-updates", type=int, default=25, help="by default 25")
    parser.add_argument("--tolerance", type=float, default=5e-3, help="relative; by default 0.005")
    parser.add_argument("--control", action="store_true", help="also PyTorch against itself")
    args = parser.parse_args()
    example = importlib.import_module(args.example)
    experiment = example.experiment(args.data, *filter(None, [args.updates])) | {"devices": "cpu"}

    recorded, result = replay.record(experiment | {"replicas": 2})
    print("2 replicas:", result.fingerprint, flush=True)
    fingerprints = {result.fingerprint}
    half = result.updates // 2
    killer = Killer(half + 1)
    variants: dict[str, dict[str, Any]] = {
        "1 replica": dict(replicas=1),
        "3 replicas, one of them killed": dict(
            replicas=3, callbacks=[killer], save_interval_updates=half
        ),
    }
    for name, changes in variants.items():
        with tempfile.TemporaryDirectory() as out:
            result = lockstep.fit(**replay.without_validation(experiment) | changes, out=out)
        print(f"{name}:", result.fingerprint, flush=True)
        fingerprints.add(result.fingerprint)

    updates = recorded.updates[: args.plain_updates]
    plain = replay.plain_losses(experiment, copy.deepcopy(recorded.initial_model), updates)
    gap = replay.largest_gap([update.loss for update in updates], plain)
    print(f"largest relative difference from the plain loop in {len(plain)} losses: {gap:.1e}")
    if args.control:
        reordered = [dataclasses.replace(each, batches=each.batches[::-1]) for each in updates]
        other = replay.plain_losses(experiment, recorded.initial_model, reordered)
        print(f"of that loop with its batches in reverse: {replay.largest_gap(other, plain):.1e}")
    sys.exit(len(fingerprints) > 1 or killer.recoveries != 1 or not gap <= args.tolerance)


if __name__ == "__main__":
    main()
