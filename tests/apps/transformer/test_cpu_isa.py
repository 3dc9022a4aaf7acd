"""The cap on the instruction set, and what a run says when it resumes on another."""

import json
import platform
import re
from pathlib import Path

import pytest
from conftest import RELEASED, fine_tuning, lockstep

# What /proc/cpuinfo must list for each set, and the names that Highway has for it.
SETS = {
    "avx512": ({"avx512f", "avx512vl", "avx512dq", "avx512bw"}, {"AVX3"}),
    "avx2": ({"avx2", "fma"}, {"AVX2"}),
    "sse4": ({"sse4_2", "aes"}, {"SSE4"}),
    "neon": ({"asimd", "aes"}, {"NEON"}),
    "scalar": (set(), {"SCALAR", "EMU128"}),
}
FEATURES = set(Path("/proc/cpuinfo").read_text().split())
PRESENT = [name for name, (needed, _) in SETS.items() if needed <= FEATURES]


def platform_of(run, update):
    manifest = run / f"checkpoints/update-{update:08}/manifest.json"
    return json.loads(manifest.read_text())["sections"]["platform"]


@pytest.mark.parametrize("isa", [PRESENT[0], PRESENT[-1]])
def test_the_doctor_lists_the_sets_and_shows_the_one_in_use(isa):
    report = lockstep("doctor", "--cpu-isa", isa, "--devices", "cpu", "--all-reduce-mb", 1)[0]
    assert re.search(r"^CPU ISAs +(.*)", report, re.M)[1].split(", ") == PRESENT
    assert re.search(r"^CPU +\d+ usable cores, (\w+)", report, re.M)[1] in SETS[isa][1]


def test_a_set_that_cannot_be_is_refused():
    foreign = "avx2" if platform.machine() == "aarch64" else "neon"
    translate = ["translate", "--model", RELEASED / "model", "--cpu-isa"]
    assert "another family" in lockstep(*translate, foreign, text="a\n", code=2)[1]
    assert "--cpu-isa" in lockstep(*translate, "mmx", text="a\n", code=2)[1]


def test_training_refuses_it_before_any_work(tmp_path):
    foreign = "avx2" if platform.machine() == "aarch64" else "neon"
    flags = ["--max-updates", 1, "--cpu-isa", foreign]
    assert "another family" in lockstep(*fine_tuning(tmp_path / "run", *flags), code=2)[1]
    assert not (tmp_path / "run").exists()


def test_a_set_that_the_processor_lacks_gives_a_warning():
    if "avx512" in PRESENT or platform.machine() != "x86_64":
        pytest.skip("this processor has every set of its family")
    translate = ["translate", "--model", RELEASED / "model", "--cpu-isa"]
    warning = f"this processor has no avx512, so {PRESENT[0]} is used"
    assert warning in lockstep(*translate, "avx512", text="a\n")[1]
    assert "processor" not in lockstep(*translate, PRESENT[0], text="a\n")[1]


def test_a_run_resumes_under_another_cap_without_a_warning(tmp_path):
    for update, isa in enumerate([PRESENT[-1], PRESENT[0]], 1):
        flags = ["--max-updates", update, "--cpu-isa", isa, "--threads", update]
        assert "may differ" not in lockstep(*fine_tuning(tmp_path, *flags))[1]
        assert platform_of(tmp_path, update)["arithmetic"] == "transformer-1"
        assert platform_of(tmp_path, update)["hardware"].removeprefix("CPU, ") in SETS[isa][1]
