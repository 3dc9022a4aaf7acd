"""Fixtures for testing the lockstep program as a user runs it."""

import fcntl
import json
import os
import pty
import select
import subprocess
import sys
import termios
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
RELEASED = ROOT / "tests/fixtures/format-1"
PROGRAM = Path(os.environ.get("LOCKSTEP_PROGRAM", ROOT / "build/bin/lockstep"))

pytest.register_assert_rewrite("peers")

# Tests run side by side, and threads that spin would starve each other.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"


def command(*arguments):
    return [str(word) for word in (PROGRAM, *arguments)]


def lockstep(*arguments, text=b"", code=0):
    """Runs the program on `text`, and returns its output and its messages."""
    data = text.encode() if isinstance(text, str) else text
    done = subprocess.run(command(*arguments), input=data, capture_output=True, timeout=300)
    assert done.returncode == code, done.stderr.decode()
    return done.stdout.decode(), done.stderr.decode()


def events(run, kind):
    """The last line of a run that is still going may be unfinished, and is left out."""
    path = run / "metrics.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [event for event in map(json.loads, lines) if event["event"] == kind]


def lines_of(path):
    return path.read_text(encoding="utf-8").splitlines()


SOURCES, TARGETS = (lines_of(RELEASED / f"{side}.txt") for side in ["source", "target"])


def weights(run):
    return (run / "model/model.safetensors").read_bytes()


def unless_in(flags, defaults):
    return [word for pair in defaults.items() if pair[0] not in flags for word in pair]


def training(corpus, out, *flags):
    """A quick run's arguments. A flag that is given again overrides the one here."""
    defaults = {"--source": corpus / "train.en", "--target": corpus / "train.de", "--out": out}
    defaults |= {"--valid-source": corpus / "valid.en", "--valid-target": corpus / "valid.de"}
    defaults |= {"--devices": "cpu", "--replicas": 1, "--max-tokens": 64, "--valid-beam": 0}
    return ["train", *unless_in(flags, defaults), *flags]


def training_on_six_pairs(out, *flags):
    """Trains and validates on the text of the released run."""
    defaults = {"--source": RELEASED / "source.txt", "--target": RELEASED / "target.txt"}
    defaults |= {f"--valid-{flag[2:]}": path for flag, path in defaults.items()}
    return training(RELEASED, out, *unless_in(flags, defaults), *flags)


def fine_tuning(out, *flags, model=RELEASED / "model"):
    """Quicker still: by default a model of one layer, on the six pairs that it knows."""
    defaults = {"--init-from": model, "--batches-per-update": 2, "--valid-beam": 1}
    defaults |= {"--warmup-updates": 0, "--lr-scheduler": "constant"}
    return training_on_six_pairs(out, *unless_in(flags, defaults), *flags)


def at_a_terminal(*arguments, columns=80):
    """Starts the program with a terminal for all its streams. Returns it, and our end of that."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    process = subprocess.Popen(command(*arguments), env=os.environ | {"TERM": "xterm"}, **streams)
    os.close(theirs)
    return process, ours


def read_until(descriptor, ending):
    seen = b""
    while ending.encode() not in seen:
        assert select.select([descriptor], [], [], 120)[0], seen
        seen += (more := os.read(descriptor, 1 << 16))
        assert more, seen
    return seen.decode()


def make_corpus(folder, pairs, held_out):
    script = ROOT / "apps/demo/make_corpus.py"
    sizes = ["--pairs", str(pairs), "--held-out", str(held_out)]
    subprocess.run([sys.executable, script, folder, *sizes], check=True)
    return folder


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """So small that an epoch is a few updates."""
    return make_corpus(tmp_path_factory.mktemp("corpus"), pairs=90, held_out=11)


@pytest.fixture(scope="session")
def learned(tmp_path_factory):
    """A corpus, with a run in `run/` that has learned most of it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "learned"
    flags = ["--vocab-size", 300, "--max-tokens", 192, "--batches-per-update", 2, "--dropout", 0]
    flags += ["--lr", 0.002, "--lr-scheduler", "cosine", "--warmup-updates", 100, "--max-epochs", 1]
    # The first worker that needs it trains it for all.
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "run/model").exists():
            make_corpus(folder, pairs=8000, held_out=60)
            lockstep(*training(folder, folder / "run", *flags, "--replicas", 2))
    return folder
