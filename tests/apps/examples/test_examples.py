import difflib
import re
import subprocess
from pathlib import Path

from conftest import PROGRAM, ROOT, events, lines_of

SEQ2SEQ = ROOT / "apps/examples/seq2seq"


def example(name, folder):
    program = Path(PROGRAM).absolute().with_name(f"example_{name}")
    done = subprocess.run(program, cwd=folder, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_both_seq2seq_loops_learn_and_locksteps_resumes(tmp_path):
    assert int(example("single_device", tmp_path).split()[0]) >= 180
    report = example("with_lockstep", tmp_path)
    assert int(report.split()[0]) >= 180
    assert example("with_lockstep", tmp_path) == report
    assert [event["update"] for event in events(tmp_path / "run", "resume")] == [192]


def test_the_docs_show_the_diff_of_the_two_loops():
    loops = [lines_of(SEQ2SEQ / name) for name in ("single_device.cpp", "with_lockstep.cpp")]
    diff = [line.rstrip() for line in difflib.unified_diff(*loops, n=99)][3:]
    assert "\n".join(["```diff", *diff, "```"]) in (ROOT / "docs/embedding.md").read_text()


def test_the_classifier_stops_once_each_class_is_good(tmp_path):
    *validations, best = example("classifier", tmp_path).splitlines()
    worst = [min(map(float, line.split("by class")[1].split())) for line in validations]
    assert [accuracy >= 0.97 for accuracy in worst] == [False] * (len(worst) - 1) + [True]
    assert (tmp_path / best.split()[-1] / "manifest.json").exists()
    assert example("classifier", tmp_path).splitlines() == [best]


def test_the_core_alone_fits_a_line_to_the_same_bits(tmp_path):
    fits = re.findall(r"y = 3.000 x -2.000, fingerprint (\w+)", example("core_only", tmp_path))
    assert len(fits) == 2
    assert fits[0] == fits[1]


def test_the_reproducibility_test_passes_and_names_what_it_catches(tmp_path):
    report = example("reproducibility", tmp_path)
    assert "[  PASSED  ] 2 tests." in report
    assert "in 'model.decoder.bias_hh_l0', after update 1" in report
