"""Machines that die, freeze, are cut off, join and return."""

import signal

import pytest
from chaos import wait_for
from chaos_machines import run_machine_chaos
from conftest import command, events, fine_tuning, lockstep, weights
from machines import Program, free_port, machines, pools, replicas_end, wait_for_an_update

RECIPE = ["--batches-per-update", 3, "--max-tokens", 24, "--valid-beam", 0, "--keep-last", 1]
# A run goes on until the test stops it.
ENDLESS = [*RECIPE, "--max-updates", 10**9, "--snapshot-interval", 0.2, "--heartbeat-timeout", 1]


@pytest.fixture
def cluster(tmp_path):
    with machines(3, tmp_path) as made:
        yield made


def wait_for_pool(coordinator, run, size):
    wait_for(lambda: coordinator.poll() is not None or [*map(len, pools(run)[-1:])] == [size])
    wait_for_an_update(coordinator, run)
    assert coordinator.poll() is None, coordinator.messages()


def finish_as_on_one_machine(run):
    """Takes a stopped run a little further, beside one that nothing has disturbed."""
    last = max(event["update"] for event in events(run, "update")) + 2
    for out in [run, run.with_name("alone")]:
        lockstep(*fine_tuning(out, *RECIPE, "--max-updates", last))
    assert events(run, "resume")[-1]["update"] > 0
    assert weights(run) == weights(run.with_name("alone"))


def test_goes_on_without_a_machine_and_takes_it_back(cluster, tmp_path):
    run = tmp_path / "run"
    coordinator = cluster.train(fine_tuning(run, *ENDLESS), "--nodes", 3)
    first, second = cluster.join(1), cluster.join(2)
    wait_for_pool(coordinator, run, 3)

    with replicas_end(first):
        first.kill()
    wait_for_pool(coordinator, run, 2)
    assert "lost with its machine, which closed the" in events(run, "recovery")[-1]["cause"]

    second.signal_all(signal.SIGSTOP)
    wait_for_pool(coordinator, run, 1)
    assert "which was silent for 1 s" in events(run, "recovery")[-1]["cause"]
    with replicas_end(second):
        second.signal_all(signal.SIGCONT)
    wait_for_pool(coordinator, run, 2)

    recoveries = len(events(run, "recovery"))
    first = cluster.join(1)
    wait_for_pool(coordinator, run, 3)
    assert len(events(run, "recovery")) == recoveries

    with replicas_end(coordinator, first, second):
        coordinator.terminate()
    assert "the same command resumes" in coordinator.ends_with(143)
    assert [first.wait(30), second.wait(30)] == [0, 0]
    finish_as_on_one_machine(run)


def test_both_sides_of_a_partition_notice_it(cluster, tmp_path):
    if not cluster.can_cut:
        pytest.skip("this machine allows no network namespaces")
    run = tmp_path / "run"
    coordinator, agent = cluster.train(fine_tuning(run, *ENDLESS), "--nodes", 2), cluster.join(1)
    wait_for_pool(coordinator, run, 2)
    with replicas_end(agent):
        cluster.links.cut(1)
    wait_for_pool(coordinator, run, 1)
    cluster.links.mend(1)
    wait_for_pool(coordinator, run, 2)
    assert pools(run)[-1] == ["node0", "node1"]
    coordinator.terminate()
    coordinator.ends_with(143)
    finish_as_on_one_machine(run)


def test_the_agents_end_with_the_coordinator_and_the_same_commands_resume(cluster, tmp_path):
    run = tmp_path / "run"
    for number, codes in [(signal.SIGKILL, (-9, 1)), (signal.SIGINT, (130, 0))]:
        coordinator = cluster.train(fine_tuning(run, *ENDLESS), "--nodes", 2)
        agent = cluster.join(1, "--replicas", 2)
        seen = len(events(run, "checkpoint"))
        wait_for(lambda n=seen: len(events(run, "checkpoint")) > n)
        with replicas_end(coordinator, agent) as pids:
            coordinator.send_signal(number)
        assert len(pids) == 3
        coordinator.ends_with(codes[0])
        assert ("is gone" in agent.ends_with(codes[1])) == (number == signal.SIGKILL)
    finish_as_on_one_machine(run)


def test_waits_only_as_long_as_it_was_told_to(cluster, tmp_path):
    run = tmp_path / "run"
    flags = ["--nodes", 3, "--join-timeout", 0.2]
    waited = cluster.train(fine_tuning(run, *ENDLESS), *flags).ends_with(1)
    assert "after 0.2 s there are 1 of the 3 machines" in waited
    assert "cannot be reached" in cluster.join(1, "--join-timeout", 0.2).ends_with(1)

    agent = cluster.join(1)
    agent.wait_for("waiting")
    flags = ["--nodes", 3, "--min-nodes", 2, "--join-timeout", 1.5]
    coordinator = cluster.train(fine_tuning(run, *ENDLESS), *flags)
    wait_for_pool(coordinator, run, 2)
    agent.kill()
    messages = coordinator.ends_with(1)
    assert "starting with 2 of 3 machines" in messages
    assert "there are 1 of the 2 machines that the run needs" in messages


def test_the_tasks_of_a_launcher_end_when_the_first_finds_a_mistake(tmp_path):
    flags = ["--source", tmp_path / "absent", "--target", tmp_path / "absent", "--devices", "cpu"]
    train = command(
        "train", *flags, "--out", tmp_path / "run", "--listen", f"127.0.0.1:{free_port()}"
    )
    first, second = (
        Program(["env", f"SLURM_PROCID={task}", "SLURM_STEP_NUM_TASKS=2", *train], tmp_path / task)
        for task in "01"
    )
    assert "No such file" in first.ends_with(2)
    assert "has failed; the coordinator's log says why" in second.ends_with(1)


def test_ends_in_the_same_bits_through_random_faults(tmp_path):
    chaos, _ = run_machine_chaos(tmp_path, faults=4, updates=12, seed=1)
    assert chaos.faults.total() == 4
