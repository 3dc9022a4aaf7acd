"""Runs `lockstep train` and `lockstep join` on machines of the tests' own."""

import contextlib
import os
import secrets
import signal
import subprocess
import sys

from chaos import children_of, is_running, wait_for
from conftest import ROOT, command, events

sys.path.append(str(ROOT / "apps/benchmarks"))
import network
from network import free_port


class Program(subprocess.Popen):
    """It leads a process group, which stands for its machine."""

    def __init__(self, words, log):
        self.log = log
        with log.open("wb") as file:
            super().__init__(words, stderr=file, start_new_session=True)

    def messages(self):
        return self.log.read_text()

    def wait_for(self, words):
        wait_for(lambda: self.poll() is not None or words in self.messages())
        assert words in self.messages(), self.messages()

    def ends_with(self, code):
        assert self.wait(120) == code, self.messages()
        return self.messages()

    def signal_all(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)


class Machines:
    """Machine 0 has the coordinator."""

    def __init__(self, links, folder):
        self.links, self.folder = links, folder
        self.can_cut = isinstance(links, network.Namespaces)
        self.port = free_port()
        self.address = f"{links.ip(0)}:{self.port}"
        self.secret = folder / "secret"
        self.secret.write_text(secrets.token_hex(32) + "\n")
        self.started = []

    def start(self, machine, words):
        log = self.folder / f"messages-{len(self.started)}"
        self.started.append(Program(self.links.command(machine, words), log))
        return self.started[-1]

    def train(self, arguments, *flags):
        where = ["--listen", self.address, "--secret-file", self.secret]
        return self.start(0, command(*arguments, *where, *flags))

    def join(self, machine, *flags):
        """A flag that is given again overrides the one here."""
        own = ["--secret-file", self.secret, "--devices", "cpu", "--replicas", 1]
        return self.start(machine, command("join", self.address, *own, *flags))


@contextlib.contextmanager
def machines(count, folder):
    with network.machines(count) as links:
        made = Machines(links, folder)
        try:
            yield made
        finally:
            for program in made.started:
                if program.poll() is None:
                    program.signal_all(signal.SIGKILL)
                    program.wait()


def pools(run):
    """For each start of the replicas, the machine of each rank."""
    started = []
    for event in events(run, "replica_started"):
        if event["rank"] == 0:
            started.append([])
        started[-1].append(event["machine"])
    return started


def wait_for_an_update(program, run):
    seen = len(events(run, "update"))
    wait_for(lambda: len(events(run, "update")) > seen or program.poll() is not None)


@contextlib.contextmanager
def replicas_end(*programs):
    """That those which they have now are gone soon after the block."""
    pids = [pid for program in programs for pid in children_of(program.pid)]
    yield pids
    wait_for(lambda: not any(map(is_running, pids)), 30)
