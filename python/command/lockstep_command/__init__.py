"""Starts the `lockstep` program with the libraries of the PyTorch that is installed beside it."""

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    patterns = ["torch/lib", "nvidia/*/lib"]
    folders = [
        str(lib) for entry in sys.path for each in patterns for lib in Path(entry).glob(each)
    ]
    inherited = os.environ.get("LD_LIBRARY_PATH", "")
    os.environ["LD_LIBRARY_PATH"] = ":".join(filter(None, [*folders, inherited]))
    # Python ignores these, and the program would inherit that.
    for number in [signal.SIGPIPE, signal.SIGXFSZ]:
        signal.signal(number, signal.SIG_DFL)
    program = str(Path(__file__).parent / "bin/lockstep")
    os.execv(program, [program, *sys.argv[1:]])
