"""The benchmarks, each as briefly as it goes. Their figures are not judged, but their sums are."""

import json
import re
import shlex
import subprocess
import sys

import pytest
import sentencepiece
from conftest import PROGRAM, ROOT, events, lines_of, make_corpus


def benchmark(script, *arguments):
    """The numbers in each row of its tables, by the row's first cell."""
    command = [sys.executable, ROOT / f"apps/benchmarks/{script}.py", "--lockstep", PROGRAM]
    output = subprocess.check_output(list(map(str, [*command, *arguments])), text=True, timeout=300)
    rows = [line.strip("| ").replace(",", "").split(" | ") for line in output.splitlines()]
    return {
        name: [float(number) for cell in cells for number in re.findall(r"^[\d.]+", cell)]
        for name, *cells in rows
    }


# As sitecustomize.py, this gives the peer a clock on which each optimizer step takes half a second.
# It also notes how many labels go into each loss, on any rank.
PEER_SPY = """
import sys, time
from pathlib import Path

if any("ddp_peer" in word or word == "--multiprocessing-fork" for word in sys.orig_argv):
    from torch.nn import functional
    from torch.optim.optimizer import register_optimizer_step_post_hook

    def noted(logits, labels, real=functional.cross_entropy, **options):
        with Path(__file__).with_name("labels").open("a") as file:
            file.write(f"{len(labels)}\\n")
        return real(logits, labels, **options)

    steps = []
    register_optimizer_step_post_hook(lambda *_: steps.append(0.5))
    time.perf_counter = lambda: 100 + sum(steps)
    functional.cross_entropy = noted
"""


def keeping_metrics(folder):
    """A program that runs Lockstep, and copies the metrics before the benchmark removes them."""
    program = folder / "lockstep"
    program.write_text(f"""#!/bin/sh -e
{shlex.quote(str(PROGRAM))} "$@"
while [ "$1" != --out ]; do shift; done
cp "$2/metrics.jsonl" {shlex.quote(str(folder))}
""")
    program.chmod(0o755)
    return program


def test_each_rate_is_the_datas_target_tokens_over_the_timed_updates(tmp_path, monkeypatch):
    corpus = make_corpus(tmp_path, pairs=30, held_out=1)
    texts = [corpus / "train.en", corpus / "train.de"]
    benchmark("prepare_data", "--data", tmp_path, *texts)
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "vocabulary.spm"))
    sources, targets = (sum(len(ids) + 1 for ids in pieces.encode(lines_of(t))) for t in texts)
    assert sources != targets

    (tmp_path / "sitecustomize.py").write_text(PEER_SPY)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    flags = ["--lockstep", keeping_metrics(tmp_path), "--data", tmp_path, "--peer", "tuned"]
    flags += ["--rounds", 1, "--warm-up", 1, "--updates", 2]
    # The corpus makes two batches, one for each replica, so each update is all of it.
    rows = benchmark("against_ddp", *flags, "--max-tokens", max(sources, targets) * 2 // 3)

    updates = events(tmp_path, "update")
    assert [event["tokens"] for event in updates] == [targets] * 3
    assert sum(map(int, lines_of(tmp_path / "labels"))) == 3 * targets
    ours = 2 * targets / (updates[1]["seconds"] + updates[2]["seconds"])
    theirs = 2 * targets / (2 * 0.5)
    # The tolerances are those of the printed digits.
    assert rows["Lockstep tokens a second"] == [pytest.approx(ours, abs=0.51)]
    assert rows["PyTorch (tuned)"] == [theirs]
    assert rows["Ratio"] == [pytest.approx(ours / theirs, abs=0.0051)]


def test_times_the_machinery_at_each_size():
    rows = benchmark("machinery", "replicas", "parameters", "--rounds", 1, "--times-base", 0.03)
    for size in ["1", "2", "4", "8", "16", "0.03"]:
        assert len(rows[size]) == 2
        assert min(rows[size]) > 0


def test_times_the_coordinator_of_a_cluster_and_models_what_that_costs():
    rows = benchmark("clusters", "coordinator", "--rounds", 1, "--machines")
    assert rows["8"][0] == 8
    assert min(rows["8"]) > 0
    compute, exchange, alone, led = rows["100 Gbit/s"]
    assert alone == pytest.approx(100 * compute / (compute + exchange), abs=1)
    assert led <= alone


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
