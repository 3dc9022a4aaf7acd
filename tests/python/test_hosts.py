"""`fit` in a script, under pytest's importlib mode, and in a Jupyter kernel."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import jupyter_client
import pytest

PROGRAM = """
import sys, time, torch, lockstep

class Model(torch.nn.Linear):
    def __init__(self):
        super().__init__(300, 1)

def loss(model, batch):
    time.sleep(PAUSE)
    return model(batch).square().sum() / SCALE, len(batch)

PAUSE, SCALE = 0, 1
data = torch.linspace(0, 1, 30_000).view(100, 300)

def train(**options):
    return lockstep.fit(Model, loss, data, out="run", replicas=1, devices="cpu", **options)
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def has_logged(folder, event):
    log = folder / "run/metrics.jsonl"
    return log.exists() and f'"event":"{event}"' in log.read_text()


@contextlib.contextmanager
def script(folder, text):
    """It has no `if __name__` guard, and a process group of its own as at a terminal."""
    (folder / "train.py").write_text(PROGRAM + text)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "train.py"]
    with subprocess.Popen(
        command, cwd=folder, start_new_session=True, text=True, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("number", "code", "printed"),
    [(signal.SIGINT, 0, "interrupted True\n"), (signal.SIGTERM, -signal.SIGTERM, "")],
)
def test_a_script_saves_on_a_signal(tmp_path, number, code, printed):
    text = "r = train(max_updates=10**9, save_interval_epochs=0)\n"
    text += "print(r.reason, type(r.model) is Model)"
    with script(tmp_path, text) as process:
        wait_for(lambda: has_logged(tmp_path, "update"))
        os.killpg(process.pid, number)
        output, messages = process.communicate(timeout=120)
    assert (process.returncode, output) == (code, printed), messages
    [saved] = (tmp_path / "run/checkpoints").iterdir()
    assert f"stopped after update {int(saved.name[7:])}; the same call resumes" in messages


def test_a_second_ctrl_c_ends_an_update_that_hangs(tmp_path):
    with script(tmp_path, "PAUSE = 1000; train(max_updates=5)") as process:
        wait_for(lambda: has_logged(tmp_path, "replica_started"))
        wait_for(lambda: os.killpg(process.pid, signal.SIGINT) or time.sleep(0.3) or process.poll())
        assert "KeyboardInterrupt" in process.stderr.read()
    replica = json.loads((tmp_path / "run/metrics.jsonl").read_text().splitlines()[0])["pid"]
    assert not Path(f"/proc/{replica}").exists()


def test_an_imported_module_is_the_same_in_a_replica_and_in_a_worker(tmp_path):
    (tmp_path / "data.py").write_text(
        "import sys, torch\n"
        "ORDER = torch.randperm(300)\n"
        "def collate(items):\n"
        "    return (torch.stack(items)[:, ORDER] * float(sys.argv[1])).T.contiguous().T\n"
    )
    text = """
import shutil
sys.argv.append("2")
from data import collate
for workers in [0, 1]:
    print(train(max_updates=3, collate_fn=collate, num_workers=workers).fingerprint)
    shutil.rmtree("run")
"""
    with script(tmp_path, text) as process:
        output, messages = process.communicate(timeout=120)
    assert process.returncode == 0, messages
    first, second = output.split()
    assert first == second


def test_a_test_module_that_the_replicas_cannot_import_goes_by_value(tmp_path):
    (tmp_path / "suite").mkdir()
    test = "\ndef test_it():\n    assert train(max_updates=2).updates == 2\n"
    (tmp_path / "suite/test_mine.py").write_text(PROGRAM + test)
    command = [sys.executable, "-I", "-m", "pytest", "--import-mode=importlib", "suite"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert "1 passed" in done.stdout


def test_a_notebook_shows_progress_and_tracebacks_and_can_be_interrupted(tmp_path):
    manager = jupyter_client.KernelManager(transport="ipc", ip=str(tmp_path / "kernel"))
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()
    client.start_channels()

    def cell(code, interrupt_at=None):
        shown = []

        def note(message):
            nonlocal interrupt_at
            shown.append(message["content"].get("text") or message["content"].get("evalue", ""))
            if interrupt_at and interrupt_at in shown[-1]:
                interrupt_at = manager.interrupt_kernel()

        client.execute_interactive(code, output_hook=note, timeout=120)
        return "".join(shown)

    try:
        client.wait_for_ready(timeout=120)
        cell(PROGRAM)
        shown = cell("print(train(max_updates=10**9).reason)", interrupt_at="| update 20 |")
        assert "interrupted" in shown
        stop = int(re.search(r"stopped after update (\d+)", shown)[1])
        assert f"made {stop + 2}" in cell(f"print('made', train(max_updates={stop + 2}).updates)")
        shown = cell("SCALE = 'a word'; train(max_updates=10**9)")
        assert "return model(batch).square().sum() / SCALE, len(batch)" in shown
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
