"""`fit` on several machines, which here are processes on the loopback interface."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from tasks import events, experiment

import lockstep

TASK = """
import sys, lockstep, tasks
result = lockstep.fit(**tasks.experiment(), out=sys.argv[1], cluster=lockstep.Cluster())
print(result.fingerprint)
"""
JOIN = "import sys, lockstep; lockstep.join(sys.argv[1], secret_file=sys.argv[2], replicas=1)"


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Without a launcher or an address there is no other machine to wait for."""
    out = tmp_path_factory.mktemp("alone")
    return lockstep.fit(**experiment(), out=out, cluster=lockstep.Cluster()).fingerprint


def python(*arguments, **variables):
    variables |= {"PYTHONPATH": str(Path(__file__).parent), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)


def test_a_machine_that_joins_gets_the_model_and_the_data(alone, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    secret = tmp_path / "secret"
    secret.write_text("sixteen letters!")
    cluster = lockstep.Cluster(address, secret, nodes=2)
    with python(JOIN, address, secret) as agent:
        result = lockstep.fit(**experiment(num_workers=1), out=tmp_path / "run", cluster=cluster)
    assert (result.fingerprint, agent.returncode) == (alone, 0)
    assert len({event["machine"] for event in events(tmp_path / "run", "replica_started")}) == 2
    with pytest.raises(lockstep.Error, match="cannot be reached"):
        lockstep.join(address, secret_file=secret, join_timeout=0, devices="cpu")


def test_each_task_of_a_launcher_runs_the_same_script(alone, tmp_path):
    tasks = [python(TASK, tmp_path, SLURM_PROCID=i, SLURM_STEP_NUM_TASKS="2") for i in "01"]
    assert [task.communicate(timeout=120)[0] for task in tasks] == [alone + "\n", ""]
    assert [task.returncode for task in tasks] == [0, 0]
    assert len(events(tmp_path, "replica_started")) == 2


def test_the_options_for_slow_links_reach_the_engine(tmp_path):
    lockstep.fit(**experiment(replicas=2), out=tmp_path, compression="topk", topk_ratio=0.5)
    with pytest.raises(lockstep.UsageError, match="compression was 'topk' and is now 'onebit'"):
        lockstep.fit(**experiment(), out=tmp_path, compression="onebit")
    with pytest.warns(match="stale updates"):
        lockstep.fit(**experiment(), out=tmp_path / "async", sync=lockstep.Asynchronous(1))
