"""`translate --output`, and the limits on a translation's length."""

import subprocess

import pytest
from chaos import wait_for
from conftest import RELEASED, SOURCES, TARGETS, command, lockstep

TRANSLATE = ["translate", "--model", RELEASED / "model", "--devices", "cpu"]
TEXT = "\n".join(SOURCES) + "\n"


def test_a_killed_job_resumes_to_the_same_samples_and_nothing_else_does(tmp_path):
    job = [*TRANSLATE, "--sampling", "--temperature", 3, "--buffer-size", 4]
    expected = lockstep(*job, text=TEXT * 3)[0]
    assert len(set(expected.splitlines())) > 12
    out = tmp_path / "out"
    job += ["--output", out]
    streams = {"stdin": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command(*job), **streams) as process:
        try:
            process.stdin.write(TEXT.encode())
            process.stdin.flush()
            wait_for((tmp_path / "out.lockstep.progress").exists)
            assert "another process is writing" in lockstep(*job, text=TEXT, code=2)[1]
        finally:
            process.kill()
    assert not out.exists()
    with (tmp_path / "out.lockstep.unfinished").open("a") as torn:
        torn.write("half a li")

    assert (
        "other flags, '--buffer-size 4 --kernels fused --sampling true"
        in lockstep(*job, "--seed", 2, text=TEXT * 3, code=2)[1]
    )
    assert "another text" in lockstep(*job, text=f"The {TEXT}", code=2)[1]
    assert "a longer text" in lockstep(*job, text=SOURCES[0], code=2)[1]
    (tmp_path / "in").write_text(TEXT * 3)
    output, messages = lockstep(*job, "--input", tmp_path / "in", "--replicas", 2)
    assert (output, out.read_text()) == ("", expected)
    assert "resuming after line 4\n" in messages
    assert "line 18 of 18 | " in messages
    assert "exists already" in lockstep(*job, text=TEXT, code=2)[1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def test_warns_of_each_line_that_is_cut_off():
    whole = lockstep(*TRANSLATE, "--n-best", 1, text=TEXT)
    assert whole[1] == ""
    columns = [line.split("\t") for line in whole[0].splitlines()]
    lengths = [round(float(each[2]) / float(each[1])) for each in columns]
    limit = sorted(lengths)[2]
    output, messages = lockstep(*TRANSLATE, "--max-length", limit, "--buffer-size", 2, text=TEXT)
    for number, line in enumerate(output.splitlines()):
        assert TARGETS[number].startswith(line)
        assert (f"line {number + 1} is cut off" in messages) == (lengths[number] > limit)
    assert "cut off" in messages
    longer = lockstep(*TRANSLATE, "--min-length", 100, "--n-best", 1, text=SOURCES[0])[0].split(
        "\t"
    )
    assert float(longer[2]) / float(longer[1]) == pytest.approx(101, abs=0.01)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--top-k", 5], "--top-k has no effect without --sampling"),
        (["--sampling", "--beam", 2], "--beam has no effect with --sampling"),
        (["--min-length", 5, "--max-length", 5], "must be below --max-length"),
        (["--ensemble", RELEASED / "model"], "exclude each other"),
        (["--target-lang", "de"], "for the tags of M2M100 and NLLB"),
        (["--output", "/dev/null"], "no regular file"),
        (["--output", "out.gz"], "plain text"),
        (["--output", RELEASED], "exists already"),
        (["--output", RELEASED / "absent/out"], "No such file or directory"),
    ],
)
def test_refuses_what_makes_no_sense(flags, words):
    assert words in lockstep(*TRANSLATE, *flags, code=2)[1]
