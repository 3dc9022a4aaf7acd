import re
import shutil

import pytest
import torch
from conftest import ROOT, lockstep


def test_reports_a_healthy_machine_and_a_correct_all_reduce():
    report = lockstep("doctor")[0]
    assert re.search(rf"^LibTorch +{torch.__version__.split('.')[0]}\.", report, re.M)
    assert len(re.findall(r"^GPU \d", report, re.M)) == torch.cuda.device_count()
    room = int(re.search(r"^/dev/shm +(\d+) MiB free", report, re.M)[1])
    assert room == pytest.approx(shutil.disk_usage("/dev/shm").free / 2**20, rel=0.1)
    trials = re.findall(r"(\w+): correct, 32 MiB in (\S+) ms, (\S+) GB/s", report)
    assert [name for name, _, _ in trials] == ["ordered", "fast"]
    if "not in this build" not in report:
        assert re.search(r"^NCCL +2\.\d+\.\d+$", report, re.M)


def test_tells_the_projects_version():
    version = re.search(r"lockstep VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert lockstep("--version")[0] == f"lockstep {version}\n"


def test_uses_the_replicas_that_it_is_given():
    report = lockstep("doctor", "--devices", "cpu", "--replicas", 3, "--all-reduce-mb", 1)[0]
    assert re.search(r"^Replicas +CPU, CPU, CPU$", report, re.M)


def test_says_what_it_found_in_place_of_a_missing_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    report, messages = lockstep("doctor", "--devices", "0", code=2)
    assert re.search(r"^GPU +none: ", report, re.M)
    assert re.search(r"GPU 0 was asked for, but no GPU was found: .*DEVICES is ''", messages)
