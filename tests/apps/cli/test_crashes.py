import os
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
from chaos import children_of, is_running, run_chaos, wait_for
from conftest import PROGRAM, command, events, lockstep, training

ENDLESS = ["--replicas", 2, "--batches-per-update", 2, "--max-updates", 10_000]


@contextmanager
def running(corpus, run, *flags, **options):
    arguments = command(*training(corpus, run, *ENDLESS, *flags))
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def test_chaos_ends_in_the_same_bits(tmp_path):
    run_chaos(tmp_path, faults=6, updates=12, seed=1)  # It asserts that after each round.


def test_a_killed_coordinator_leaves_nothing_behind_and_keeps_others_out_until_then(
    corpus, tmp_path
):
    run, scratch = tmp_path / "run", tmp_path / "scratch"
    scratch.mkdir()
    with running(corpus, run, env=os.environ | {"TMPDIR": str(scratch)}) as process:
        wait_for(lambda: events(run, "update"))
        vocabulary = (run / "vocabulary.spm").read_bytes()
        refusal = lockstep(*training(corpus, run, "--vocab-size", 100), code=2)[1]
        assert f"another run is using {run}" in refusal
        assert (run / "vocabulary.spm").read_bytes() == vocabulary

        # Nothing is mapped from /dev/shm, so its size cannot matter and nothing can stay there.
        replicas = children_of(process.pid)
        assert len(replicas) == 2
        for pid in [process.pid, *replicas]:
            assert "/dev/shm" not in Path(f"/proc/{pid}/maps").read_text()
        os.kill(replicas[0], signal.SIGSTOP)
        process.kill()
        wait_for(lambda: not any(map(is_running, replicas)), seconds=3)
    assert not any(scratch.iterdir())


def test_a_cpu_replica_does_not_load_the_large_gpu_libraries(corpus, tmp_path):
    with running(corpus, tmp_path / "run") as process:
        wait_for(lambda: events(tmp_path / "run", "update"))
        mapped = Path(f"/proc/{children_of(process.pid)[0]}/maps").read_text()
    assert "libtorch_cpu" in mapped
    assert "libtorch_cuda" not in mapped
    assert "libcublasLt" not in mapped


def test_a_run_keeps_its_replica_program_through_an_upgrade(corpus, tmp_path):
    program, replica = (
        shutil.copy(PROGRAM.with_name(name), tmp_path) for name in ["lockstep", "lockstep-replica"]
    )
    arguments = [program, *command(*training(corpus, tmp_path / "run", *ENDLESS))[1:]]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: events(tmp_path / "run", "update"))
            first = children_of(process.pid)[0]
            assert Path(f"/proc/{first}/cmdline").read_text().startswith(f"{replica}\0")
            os.remove(replica)
            os.kill(first, signal.SIGKILL)
            wait_for(lambda: len(events(tmp_path / "run", "replica_started")) == 4)
        finally:
            process.kill()
    refusal = subprocess.run([program, "doctor"], capture_output=True, text=True).stderr
    assert f"cannot open {replica}" in refusal


def test_a_second_signal_does_not_wait_for_the_update(corpus, tmp_path):
    with running(corpus, tmp_path) as process:
        wait_for(lambda: events(tmp_path, "update"))
        os.kill(children_of(process.pid)[0], signal.SIGSTOP)
        for number in [signal.SIGINT, signal.SIGTERM]:
            process.send_signal(number)
        assert process.wait(60) in (130, 143)
        assert "stopped after" not in process.stderr.read()


def test_a_replica_that_is_lost_at_start_up_counts_toward_the_restarts(corpus, tmp_path):
    with running(corpus, tmp_path, "--replicas", 1, "--max-restarts", 1) as process:
        killed = set()
        while len(killed) < 2 and process.poll() is None:
            for pid in set(children_of(process.pid)) - killed:
                os.kill(pid, signal.SIGKILL)
                killed.add(pid)
        assert process.wait(60) == 1
        messages = process.stderr.read()
    assert messages.count("starting again") == 1
    assert "error: replica 0 (CPU" in messages


def test_a_model_that_cannot_be_written_is_no_success(corpus, tmp_path):
    (tmp_path / "metrics.jsonl").write_text('{"event":"data","pairs":90,"skipped":0}\n')
    (tmp_path / "model").write_text("in the way")
    arguments = training(corpus, tmp_path, "--max-updates", 1, "--replicas", 1)
    assert f"error: cannot replace {tmp_path / 'model'}" in lockstep(*arguments, code=1)[1]
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize(
    ("limit", "named"),
    [
        ("--fsize=8000000", "file size (ulimit -f) is 8000000 bytes"),
        ("--fsize=1000", "file size (ulimit -f) is 1000 bytes"),
        ("--nofile=12", "open files (ulimit -n) is 12"),
    ],
)
def test_a_resource_limit_gives_one_error_that_names_it(corpus, tmp_path, limit, named):
    arguments = ["prlimit", limit, *command(*training(corpus, tmp_path, *ENDLESS))]
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=300)
    assert done.returncode == 1
    assert "warning" not in done.stderr
    assert named in done.stderr.splitlines()[-1]
