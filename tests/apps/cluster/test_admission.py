"""What a cluster trains to, and whom it lets in."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from chaos import children_of
from conftest import PROGRAM, command, events, fine_tuning, lockstep, training, weights
from machines import Program, machines, pools, wait_for_an_update

ENDLESS = ["--max-updates", 10**9, "--max-tokens", 24, "--valid-beam", 0, "--keep-last", 1]

# Garbage of several kinds, and then more silent connections than the coordinator keeps open.
NUISANCE = """
import contextlib, random, socket, sys, time
address = sys.argv[1], int(sys.argv[2])
noise = random.Random(1).randbytes(99999)
for junk in [b"GET / HTTP/1.1\\r\\n\\r\\n", b"\\x16\\x03\\x01\\xff\\xff", noise]:
    with socket.create_connection(address) as each, contextlib.suppress(ConnectionError):
        each.sendall(junk)
silent = [socket.create_connection(address) for _ in range(200)]
assert silent[0].recv(1) == b""
print("holding", file=sys.stderr)
time.sleep(100)
"""


@pytest.fixture
def cluster(tmp_path):
    with machines(3, tmp_path) as made:
        yield made


def test_machines_of_several_sizes_train_to_the_bits_of_one(cluster, corpus, tmp_path):
    run, alone = tmp_path / "run", tmp_path / "alone"
    flags = ["--batches-per-update", 7, "--max-updates", 4, "--valid-beam", 2, "--ema-decay", 0.5]
    coordinator = cluster.train(training(corpus, run, *flags), "--nodes", 3)
    agents = [
        cluster.join(1, "--replicas", 2),
        cluster.join(2, "--cpu-isa", "scalar", "--threads", 2),
    ]
    lockstep(*training(corpus, alone, *flags))
    messages = [each.ends_with(0) for each in [coordinator, *agents]]

    assert weights(run) == weights(alone)
    assert events(run, "validation") == events(alone, "validation")
    [ranks] = pools(run)
    assert sorted(map(ranks.count, set(ranks))) == [1, 1, 2]
    page, _ = lockstep("report", run, "--out", "-")
    assert set(re.findall(r">([^<>]+)<td[^>]*>\d<td[^>]*>0:00:\d+<td[^>]*><div", page)) == set(
        ranks
    )
    secret = cluster.secret.read_text().strip()
    assert not any(secret in text for text in messages)
    assert not any(secret.encode() in p.read_bytes() for p in run.rglob("*") if p.is_file())


def test_nobody_without_the_secret_or_of_another_build_disturbs_a_run(cluster, tmp_path):
    run = tmp_path / "run"
    coordinator = cluster.train(fine_tuning(run, *ENDLESS))
    wait_for_an_update(coordinator, run)
    nuisance = cluster.start(1, [sys.executable, "-c", NUISANCE, cluster.links.ip(0), cluster.port])
    nuisance.wait_for("holding")

    other = tmp_path / "other"
    other.write_text("another secret, just as long")
    assert "has another secret" in cluster.join(1, "--secret-file", other).ends_with(2)
    coordinator.wait_for("was refused: it has another secret")

    # The digest of the source files is all that tells two builds of one version apart.
    [digest] = re.findall(r"build (\w+)", lockstep("doctor", "--devices", "cpu")[0])
    changed = Path(shutil.copy(PROGRAM, tmp_path))
    changed.write_bytes(PROGRAM.read_bytes().replace(digest.encode(), b"0" * len(digest)))
    (tmp_path / "lockstep-replica").symlink_to(PROGRAM.with_name("lockstep-replica"))
    words = [changed, "join", cluster.address, "--secret-file", cluster.secret, "--devices", "cpu"]
    refusal = f"its build is '{'0' * len(digest)}' and the coordinator's is '{digest}'"
    assert refusal in cluster.start(1, words).ends_with(2)

    wait_for_an_update(coordinator, run)
    assert len(pools(run)) == 1
    # As an editor on Windows saves it.
    other.write_text("\ufeff" + cluster.secret.read_text().strip() + " \r\n\r\n")
    agent = cluster.join(2, "--secret-file", other)
    coordinator.wait_for("; CPU on ")
    coordinator.terminate()
    coordinator.ends_with(143)
    agent.ends_with(0)
    assert events(run, "recovery") == []


def test_a_machine_that_would_compute_other_bits_is_refused(cluster, tmp_path):
    run = tmp_path / "run"
    coordinator = cluster.train(fine_tuning(run, *ENDLESS, "--kernels", "reference"))
    refused = cluster.join(1, "--threads", 2).ends_with(2)
    assert "'threads' is '2' there and '1' on the coordinator" in refused
    wait_for_an_update(coordinator, run)
    coordinator.terminate()
    coordinator.ends_with(143)
    assert {len(ranks) for ranks in pools(run)} == {1}


def test_one_node_overrides_a_config_and_the_warning_of_idle_nodes(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_NUM_NODES", "2")
    brief = fine_tuning(tmp_path / "run", "--max-updates", 1, "--valid-beam", 0)
    assert "put srun before it" in lockstep(*brief)[1]
    config = tmp_path / "cluster.yaml"
    config.write_text("{listen: '127.0.0.1:0', nodes: 2, min-nodes: 2, join-timeout: 0}")
    assert "set nodes to 1" in lockstep(*brief, "--config", config, code=1)[1]
    assert not re.search("srun|cluster:", lockstep(*brief, "--config", config, "--nodes", 1)[1])


def test_a_run_on_one_machine_opens_no_port(tmp_path):
    run = tmp_path / "run"
    with Program(command(*fine_tuning(run, *ENDLESS, "--replicas", 2)), tmp_path / "log") as alone:
        try:
            wait_for_an_update(alone, run)
            alone.signal_all(signal.SIGSTOP)
            pids = [alone.pid, *children_of(alone.pid)]
            files = [os.readlink(fd) for pid in pids for fd in Path(f"/proc/{pid}/fd").iterdir()]
            sockets = set(re.findall(r"socket:\[(\d+)\]", " ".join(files)))
            assert len(sockets) >= 4
            assert sockets <= set(Path("/proc/net/unix").read_text().split())
        finally:
            alone.signal_all(signal.SIGKILL)


@pytest.mark.parametrize(
    ("address", "secret", "message"),
    [
        ("node1", "s" * 16, "an address must be HOST:PORT"),
        ("127.0.0.1:65536", "s" * 16, "an address must be HOST:PORT"),
        ("::1:29500", "s" * 16, "an address must be HOST:PORT"),
        ("127.0.0.1:1", "hunter2\n" + " " * 16, "must have from 16"),
        ("127.0.0.1:1", None, "No such file"),
    ],
)
def test_bad_input_is_refused_at_once(tmp_path, address, secret, message):
    path = tmp_path / "secret"
    if secret:
        path.write_text(secret)
    assert (
        message in lockstep("join", address, "--secret-file", path, "--devices", "cpu", code=2)[1]
    )
    flags = ["--listen", address, "--secret-file", path]
    assert message in lockstep(*fine_tuning(tmp_path / "run", *flags), code=2)[1]
