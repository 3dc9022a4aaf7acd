"""Trains on three machines while they die, freeze, are cut off and join, and compares the weights.

It is chaos.py with other faults. Without network namespaces there are no partitions.
"""

import argparse
import os
import signal
import tempfile
import time
from pathlib import Path

from chaos import UPKEEP, Chaos, children_of, outcome, run_chaos, summarize
from conftest import training
from machines import machines, replicas_end, wait_for_an_update

AGENTS = [1, 2]
HEARTBEAT_TIMEOUT = 1
MISSED = object()


class MachineChaos(Chaos):
    def __init__(self, cluster, *arguments):
        super().__init__(*arguments)
        self.cluster = cluster
        self.agents = {}

    def disturbed(self, run, faults):
        while True:
            flags = [*self.recipe, *UPKEEP, "--replicas", self.random.randint(1, 2)]
            flags += ["--nodes", 3, "--min-nodes", 1, "--join-timeout", 2]
            flags += ["--heartbeat-timeout", HEARTBEAT_TIMEOUT]
            coordinator = self.cluster.train(training(self.corpus, run, *flags))
            for machine in AGENTS:
                self.join(machine)
            codes = self.strike_until_stopped(coordinator, run, faults)
            assert coordinator.wait(120) in {0, *codes}, coordinator.messages()
            # One that has never been admitted would go on waiting for a coordinator.
            for agent in self.agents.values():
                if "joined" not in agent.messages():
                    agent.kill()
                agent.wait(30)
            if coordinator.returncode == 0:
                return outcome(run)

    def join(self, machine):
        self.agents[machine] = self.cluster.join(machine, "--replicas", self.random.randint(1, 2))

    def strike_until_stopped(self, coordinator, run, faults):
        kinds = [self.kill_a_machine, self.kill_a_replica, self.freeze_a_machine]
        kinds += [self.cut_a_machine_off] * self.cluster.can_cut
        while self.faults.total() < faults:
            if self.random.random() < 0.75:
                wait_for_an_update(coordinator, run)
            time.sleep(self.random.uniform(0, 0.6))
            if coordinator.poll() is not None:
                break
            if self.random.random() < 0.1:
                number = self.random.choice([signal.SIGKILL, signal.SIGTERM])
                with replicas_end(coordinator, *self.agents.values()):
                    coordinator.send_signal(number)
                    coordinator.wait(120)
                    ended = time.monotonic()
                self.slowest_exit = max(self.slowest_exit, time.monotonic() - ended)
                self.faults[f"{number.name} to the coordinator"] += 1
                return {-number, 128 + number}
            machine = self.random.choice(AGENTS)
            present = self.agents[machine].poll() is None
            strike = self.random.choice(kinds) if present else self.join
            if strike(machine) is not MISSED:
                self.faults[strike.__name__.replace("_", " ")] += 1
        return set()

    def kill_a_machine(self, machine):
        with replicas_end(self.agents[machine]):
            self.agents[machine].kill()
        self.agents[machine].wait()

    def kill_a_replica(self, machine):
        try:
            return os.kill(
                self.random.choice(children_of(self.agents[machine].pid)), signal.SIGKILL
            )
        except (IndexError, ProcessLookupError):
            return MISSED

    def freeze_a_machine(self, machine):
        self.agents[machine].signal_all(signal.SIGSTOP)
        self.pause()
        self.agents[machine].signal_all(signal.SIGCONT)

    def cut_a_machine_off(self, machine):
        self.cluster.links.cut(machine)
        self.pause()
        self.cluster.links.mend(machine)

    def pause(self):
        """About one in three is too short to be noticed."""
        time.sleep(self.random.uniform(0.2, 3 * HEARTBEAT_TIMEOUT))


def run_machine_chaos(folder, faults, updates, seed):
    with machines(1 + len(AGENTS), folder) as cluster:
        return run_chaos(folder, faults, updates, seed, lambda *rest: MachineChaos(cluster, *rest))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--updates", type=int, default=100, help="in each round")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        summarize(*run_machine_chaos(Path(folder), args.faults, args.updates, args.seed))


if __name__ == "__main__":
    main()
