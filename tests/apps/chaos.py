"""Trains while replicas and the coordinator are killed at random, and compares the weights.

Each round is one run to its end, started again with another replica count whenever it has been
stopped. The seed fixes the faults and their delays; where they land depends on the machine.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from pathlib import Path

from conftest import command, events, lockstep, make_corpus, training

RECIPE = ["--batches-per-update", 5, "--dropout", 0.3, "--warmup-updates", 5, "--patience", 50]
UPKEEP = ["--save-interval-updates", 4, "--snapshot-interval", 0.3, "--keep-last", 2]
UPKEEP += ["--max-restarts", 1000, "--timeout", 4]

# Who gets which signal, and how often.
FAULTS = {
    ("replica", signal.SIGKILL): 11,
    ("replica", signal.SIGSTOP): 1,
    ("coordinator", signal.SIGKILL): 6,
    ("group", signal.SIGTERM): 1,
    ("group", signal.SIGINT): 1,
}


def children_of(pid):
    with contextlib.suppress(OSError):
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        return [int(child) for path in lists for child in path.read_text().split()]
    return []


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    return False


def wait_for(condition, seconds=120):
    """Returns how long it took."""
    start = time.monotonic()
    while not condition():
        assert time.monotonic() - start < seconds, "it hangs"
        time.sleep(0.005)
    return time.monotonic() - start


def outcome(run):
    """A replayed update must also report what it did the first time."""
    updates = {(e["update"], e["loss"], e["grad_norm"]) for e in events(run, "update")}
    return updates, *((run / name / "model.safetensors").read_bytes() for name in ["model", "best"])


class Chaos:
    def __init__(self, corpus, updates, seed):
        self.corpus = corpus
        self.recipe = ["--valid-beam", 1, *RECIPE, "--max-updates", updates]
        self.random = random.Random(seed)
        self.faults = Counter()
        self.slowest_notice = self.slowest_exit = 0.0

    def undisturbed(self, run):
        lockstep(*training(self.corpus, run, *self.recipe, "--replicas", 1))
        return outcome(run)

    def disturbed(self, run, faults):
        """The run ends in peace once that many faults have struck in all."""
        while True:
            flags = [*self.recipe, *UPKEEP, "--replicas", self.random.randint(1, 3)]
            with (
                tempfile.TemporaryFile() as log,
                subprocess.Popen(
                    command(*training(self.corpus, run, *flags)), stderr=log, start_new_session=True
                ) as process,
            ):
                try:
                    codes = self.strike_until_stopped(process, run, faults)
                    code = process.wait(120)
                finally:
                    process.kill()
                log.seek(0)
                assert code in {0, *codes}, log.read().decode()
            if code == 0:
                return outcome(run)

    def strike_until_stopped(self, process, run, faults):
        """Returns the exit codes that the last fault explains."""
        while self.faults.total() < faults:
            [(victim, number)] = self.random.choices(list(FAULTS), list(FAULTS.values()))
            # One fault in four does not wait for training, and so lands in a start or a restart.
            in_training = self.random.random() < 0.75 or number == signal.SIGSTOP
            seen = len(events(run, "update"))
            if in_training:
                wait_for(
                    lambda n=seen: len(events(run, "update")) > n or process.poll() is not None
                )
            time.sleep(self.random.uniform(0, 0.6 if in_training else 2))
            replicas = children_of(process.pid)
            if process.poll() is not None:
                break
            if victim == "replica":
                self.strike_replica(process, run, replicas, number, in_training)
                continue
            os.kill(process.pid if victim == "coordinator" else -process.pid, number)
            self.faults[f"{number.name} to the {victim}"] += 1
            process.wait(120)
            took = wait_for(lambda pids=replicas: not any(map(is_running, pids)))
            self.slowest_exit = max(self.slowest_exit, took)
            return {-number, 128 + number}
        return set()

    def strike_replica(self, process, run, replicas, number, in_training):
        seen = len(events(run, "recovery"))
        try:
            os.kill(self.random.choice(replicas), number)
        except (IndexError, ProcessLookupError):
            return
        self.faults[f"{number.name} to a replica"] += 1
        if not in_training:
            return
        took = wait_for(lambda: len(events(run, "recovery")) > seen or process.poll() is not None)
        if number == signal.SIGKILL and process.poll() is None:
            self.slowest_notice = max(self.slowest_notice, took)


def run_chaos(folder, faults, updates, seed, make=Chaos):
    chaos = make(make_corpus(folder, pairs=90, held_out=11), updates, seed)
    expected = chaos.undisturbed(folder / "undisturbed")
    rounds = 0
    while chaos.faults.total() < faults:
        rounds += 1
        assert chaos.disturbed(folder / f"round-{rounds}", faults) == expected, f"round {rounds}"
        shutil.rmtree(folder / f"round-{rounds}")
    return chaos, rounds


def summarize(chaos, rounds):
    print(f"{chaos.faults.total()} faults in {rounds} runs, which all ended in the same bits")
    for fault, count in chaos.faults.most_common():
        print(f"{count:>5} {fault}")
    if chaos.slowest_notice:
        print(f"A killed replica was noticed within {chaos.slowest_notice:.2f} s.")
    print(f"Replicas outlived their coordinator by at most {chaos.slowest_exit:.2f} s.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--updates", type=int, default=30, help="in each round")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        summarize(*run_chaos(Path(folder), args.faults, args.updates, args.seed))


if __name__ == "__main__":
    main()
