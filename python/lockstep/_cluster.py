"""Training on several machines."""

import signal
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from lockstep import _core
from lockstep._job.launch import coordinator_options
from lockstep._options import AnyPath, wrong_value


def join(
    address: str,
    *,
    secret_file: AnyPath,
    join_timeout: float = _core.Cluster().join_timeout,
    devices: str | Sequence[int] = "auto",
    replicas: int = 0,
    threads: int = 1,
) -> None:
    """Lends this machine to the `fit` or `Coordinator` that listens at HOST:PORT, until that ends.

    The model, the loss and the dataset come from there. The modules that they import must be
    installed here too.

    Raises:
        UsageError: The secret is wrong, or the coordinator has refused this machine.
        Error: The run has failed, or the coordinator has died or cannot be reached.
    """
    cluster = _core.Cluster(address, secret_file, join_timeout=join_timeout)
    machine = {"devices": devices, "replicas": replicas, "threads": threads}
    _core.join(cluster, coordinator_options(machine))


def cluster_to_lead(options: Mapping[str, Any], out: AnyPath | None) -> _core.Cluster | None:
    """The other tasks of a launcher serve the first one's run in here, and then exit."""
    given = options.get("cluster")
    if given is None:
        return None
    if not isinstance(given, _core.Cluster):
        raise wrong_value("cluster", given)
    task, tasks = _core.launched_task() or (0, 1)
    if not given.address and (given.nodes or tasks) == 1:
        return None
    waits = given.nodes, given.min_nodes, given.join_timeout, given.heartbeat_timeout
    cluster = _core.Cluster(given.address, given.secret_file, given.directory or out, *waits)
    if task == 0:
        return cluster
    # A launcher signals all its tasks, and the first cannot save without the others' replicas.
    if threading.current_thread() is threading.main_thread():
        for number in [signal.SIGINT, signal.SIGTERM]:
            signal.signal(number, signal.SIG_IGN)
    _core.join(cluster, coordinator_options(options))
    raise SystemExit(0)
