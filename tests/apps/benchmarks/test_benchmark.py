"""The benchmarks, each as briefly as it goes. Their figures are not judged, but their sums are."""

import json
import re
import subprocess
import sys

import pytest
from conftest import PROGRAM, ROOT, make_corpus


def benchmark(script, *arguments):
    """The numbers in each row of its tables, by the row's first cell."""
    command = [sys.executable, ROOT / f"apps/benchmarks/{script}.py", "--lockstep", PROGRAM]
    output = subprocess.check_output(list(map(str, [*command, *arguments])), text=True, timeout=300)
    rows = [line.strip("| ").replace(",", "").split(" | ") for line in output.splitlines()]
    return {
        name: [float(number) for cell in cells for number in re.findall(r"^[\d.]+", cell)]
        for name, *cells in rows
    }


def test_runs_both_trainers_and_reports_their_ratios(tmp_path):
    corpus = make_corpus(tmp_path, pairs=600, held_out=1)
    benchmark("prepare_data", "--data", tmp_path, corpus / "train.en", corpus / "train.de")
    brief = ["--rounds", 1, "--warm-up", 1, "--updates", 1, "--max-tokens", 256]
    rows = benchmark("against_ddp", "--data", tmp_path, *brief, "--peer", "tuned")
    [ours], [theirs] = rows["Lockstep tokens a second"], rows["PyTorch (tuned)"]
    assert rows["Ratio"] == [pytest.approx(ours / theirs, rel=0.02)]


def test_times_the_machinery_at_each_size():
    rows = benchmark("machinery", "replicas", "parameters", "--rounds", 1, "--times-base", 0.03)
    for size in ["1", "2", "4", "8", "16", "0.03"]:
        assert len(rows[size]) == 2
        assert min(rows[size]) > 0


@pytest.mark.skipif(
    not (PROGRAM.parent / "libnull_cuda.so").exists(), reason="this build has no CUDA"
)
def test_a_gpu_gets_few_launches_and_few_waits():
    command = [sys.executable, ROOT / "apps/benchmarks/launches.py", "--lockstep", PROGRAM]
    found = json.loads(subprocess.check_output(command, text=True, timeout=300).splitlines()[-1])
    # Six encoder layers have four products, six decoder layers seven, and the logits one. Each has
    # two more in the backward pass.
    assert found["products"] == found["eager"]["products"] == 3 * (6 * 4 + 6 * 7 + 1)
    assert found["products"] < found["launches"] <= 480 < found["eager"]["launches"]
    assert found["waits"] == 0
    assert 0 < found["nccl_groups"] <= 20
    assert found["optimizer"]["launches"] == 1
    assert 6 * 6 < found["search_step"]["launches"] <= 250
    assert found["search_step"]["waits"] == 1
