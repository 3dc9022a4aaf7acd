"""Several machines on one: network namespaces that a switch joins, each with its own host name.

It needs root, iproute2 and nftables, and changes nothing outside the namespaces that it makes.
"""

import contextlib
import itertools
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence

_numbers = itertools.count()


def _run(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True, capture_output=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


class Loopback:
    """In their place, where there can be no namespaces. Its links cannot be cut or slowed."""

    interface = "lo"

    def ip(self, machine: int) -> str:
        return "127.0.0.1"

    def command(self, machine: int, words: Sequence[object]) -> list[str]:
        """The process keeps its pid, so that signals reach it."""
        return list(map(str, words))


class Namespaces(Loopback):
    interface = "eth0"

    def __init__(self, count: int, stack: contextlib.ExitStack) -> None:
        prefix = f"lockstep-{os.getpid()}-{next(_numbers)}"
        self._switch, *self._names = [f"{prefix}-{each}" for each in ["switch", *range(count)]]
        for name in [self._switch, *self._names]:
            _run("ip", "netns", "add", name)
            stack.callback(_run, "ip", "netns", "delete", name)
        at_switch = ["ip", "-n", self._switch, "link"]
        _run(*at_switch, "add", "switch", "up", "type", "bridge")
        for machine, name in enumerate(self._names):
            port = f"port{machine}"
            _run(*at_switch, "add", port, "type", "veth", "peer", self.interface, "netns", name)
            _run(*at_switch, "set", port, "master", "switch", "up")
            _run(
                "ip", "-n", name, "address", "add", f"{self.ip(machine)}/24", "dev", self.interface
            )
            for interface in ["lo", self.interface]:
                _run("ip", "-n", name, "link", "set", interface, "up")

    def ip(self, machine: int) -> str:
        return f"10.0.0.{machine + 1}"

    def command(self, machine: int, words: Sequence[object]) -> list[str]:
        named = ["unshare", "--uts", "sh", "-c", 'hostname "$0" && exec "$@"', f"node{machine}"]
        return ["ip", "netns", "exec", self._names[machine], *named, *map(str, words)]

    def cut(self, machine: int, packets: str = "") -> None:
        """Drops all that it sends and gets, or the `packets` that a match of nftables picks."""
        chains = [
            f"chain {hook} {{ type filter hook {hook} priority 0; {packets} drop; }};"
            for hook in ["input", "output"]
        ]
        _run(*self.command(machine, ["nft", f"table ip cut {{ {' '.join(chains)} }}"]))

    def mend(self, machine: int) -> None:
        _run(*self.command(machine, ["nft", "flush", "ruleset"]))

    def shape(self, megabits: int) -> None:
        """Each machine then sends at most so many a second."""
        # A few milliseconds of tokens, so that a late timer costs no throughput.
        bucket = [
            "rate",
            f"{megabits}mbit",
            "burst",
            max(megabits * 500, 70_000),
            "latency",
            "50ms",
        ]
        for name in self._names:
            _run(
                "tc", "-n", name, "qdisc", "replace", "dev", self.interface, "root", "tbf", *bucket
            )

    def bytes_sent(self) -> int:
        """By all machines so far, with the headers."""
        path = f"/sys/class/net/{self.interface}/statistics/tx_bytes"
        commands = (self.command(machine, ["cat", path]) for machine in range(len(self._names)))
        return sum(int(subprocess.check_output(command)) for command in commands)


@contextlib.contextmanager
def namespaces(count: int) -> Iterator[Namespaces]:
    with contextlib.ExitStack() as stack:
        yield Namespaces(count, stack)


def allows_namespaces() -> bool:
    if not all(map(shutil.which, ["ip", "nft", "unshare"])):
        return False
    try:
        with namespaces(1) as trial:
            trial.cut(0)
    except subprocess.CalledProcessError:
        return False
    return True


@contextlib.contextmanager
def machines(count: int) -> Iterator[Loopback]:
    """Namespaces where they are allowed."""
    with namespaces(count) if allows_namespaces() else contextlib.nullcontext(Loopback()) as made:
        yield made
