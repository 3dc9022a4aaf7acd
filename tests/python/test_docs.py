"""That the Python in the docs runs, and that the reference has every option."""

import re
import subprocess
import sys
from pathlib import Path

import lockstep

ROOT = Path(__file__).parents[2]


def blocks_of(page):
    return re.findall(r"(?ms)^```python\n(.*?)^```", (ROOT / page).read_text())


def run(folder, blocks, *launcher):
    (folder / "page.py").write_text("\n".join(blocks))
    command = [sys.executable, *launcher, "page.py"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr


def test_the_pages_blocks_run_in_their_order(tmp_path):
    definitions, *others = blocks_of("docs/python.md")
    [ddp] = [block for block in others if "init_process_group" in block]
    others.remove(ddp)
    run(tmp_path, [definitions, *others])
    assert (tmp_path / "best.pt").exists()
    torchrun = ["-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    run(tmp_path, [definitions, ddp], *torchrun)
    assert (tmp_path / "saved.pt").exists()


def test_the_reference_names_every_option():
    rows = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs/python-reference.md").read_text())
    assert set(lockstep.FitOptions.__annotations__) <= set(re.findall(r"`(\w+)`", "".join(rows)))
