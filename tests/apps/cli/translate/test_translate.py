import math
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from conftest import RELEASED, at_a_terminal, command, lines_of, lockstep, read_until


def translate(learned, text, *flags):
    return lockstep("translate", "--model", learned / "run/model", *flags, text=text)[0]


@pytest.mark.parametrize("beam", [1, 5])
def test_translates_unseen_sentences(learned, beam):
    output = translate(learned, "", "--input", learned / "test.en", "--beam", beam)
    pairs = zip(output.splitlines(), lines_of(learned / "test.de"), strict=True)
    assert sum(ours == theirs for ours, theirs in pairs) >= 45


def columns(output):
    rows = [line.split("\t") for line in output.splitlines()]
    return [(int(line), float(score), float(total), text) for line, score, total, text in rows]


def test_batching_changes_no_translation(learned):
    text = (learned / "test.en").read_text()
    assert translate(learned, text, "--max-tokens", 1) == translate(learned, text)


def test_gives_the_same_output_on_any_replica_count(learned):
    flags = ["--input", learned / "test.en", "--n-best", 3, "--max-tokens", 40, "--buffer-size", 25]
    alone, shared = (translate(learned, "", *flags, "--replicas", count) for count in [1, 3])
    assert alone == shared
    assert [row[0] for row in columns(alone)] == [n for n in range(1, 61) for _ in range(3)]


def test_scores_its_own_translations_as_the_search_did(learned, tmp_path):
    text = "".join(line + "\n" for line in lines_of(learned / "test.en")[:8])
    lists = columns(translate(learned, text + "\n", "--n-best", 4, "--length-penalty", 0))
    assert lists.pop() == (9, 0, 0, "")
    assert lists == sorted(lists, key=lambda row: (row[0], -row[1]))
    assert all(score == total for _, score, total, _ in lists)

    (tmp_path / "best").write_text("".join(row[3] + "\n" for row in lists[::4]))
    scored = columns(translate(learned, text, "--score-reference", tmp_path / "best"))
    for (line, _, total, best), given in zip(lists[::4], scored, strict=True):
        assert given[::3] == (line, best)
        assert given[1] > given[2] == pytest.approx(total, abs=1e-4)


def test_gives_one_line_for_each_line(learned):
    first, last = lines_of(learned / "test.en")[:2]
    odd = ["", " \t", "日本語 \x00 ☃", "a\rb\u2028c", "Anna " * 1100]
    lines = translate(learned, "\r\n".join([first, *odd, last]), "--beam", 1).split("\n")
    assert len(lines) == len(odd) + 3
    assert lines[1:3] == ["", ""]
    assert f"{lines[0]}\n{lines[-2]}\n" == translate(learned, f"{first}\n{last}\n", "--beam", 1)
    assert translate(learned, "") == ""


def test_answers_line_by_line_at_a_terminal():
    process, terminal = at_a_terminal("translate", "--model", RELEASED / "model")
    with process:
        try:
            for source, target in zip(
                *(lines_of(RELEASED / f"{side}.txt") for side in ["source", "target"]), strict=True
            ):
                os.write(terminal, f"{source}\n".encode())
                read_until(terminal, f"{target}\r\n")
            os.write(terminal, b"\x04")
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(terminal)


def test_streams_from_a_pipe_without_end_and_stops_when_its_reader_does():
    source, target = (lines_of(RELEASED / f"{side}.txt")[0] for side in ["source", "target"])
    arguments = command("translate", "--model", RELEASED / "model", "--beam", 1)
    with (
        subprocess.Popen(["yes", source], stdout=subprocess.PIPE) as endless,
        subprocess.Popen(arguments, stdin=endless.stdout, stdout=subprocess.PIPE) as process,
    ):
        assert {process.stdout.readline().decode() for _ in range(5000)} == {f"{target}\n"}
        process.stdout.close()
        assert process.wait(60) == -signal.SIGPIPE


def test_names_what_is_wrong(learned, tmp_path):
    def refusal(*flags, text="The dog\n"):
        return lockstep("translate", "--model", RELEASED / "model", *flags, text=text, code=2)[1]

    assert "No such file" in refusal("--model", tmp_path / "missing")
    assert f"try {learned / 'run/model'}" in refusal("--model", learned / "run")
    assert "lockstep average" in refusal("--model", RELEASED / "checkpoints/update-00000150")
    assert "--beam must be" in refusal("--beam", 0)
    assert "did you mean '--beam'?" in refusal("--beam-size", 4)
    assert "needs a --beam of at least 6" in refusal("--n-best", 6)
    assert "GPU 99" in refusal("--devices", 99)
    given = ["--score-reference", RELEASED / "target.txt"]
    assert "has 6 lines but the standard input has 1" in refusal(*given)
    assert "has 6 lines but the standard input has 7" in refusal(*given, text="a\n" * 7)


@pytest.mark.parametrize("buffer_size", [0, 1])
def test_a_pair_that_is_too_long_to_score_costs_only_its_own_score(tmp_path, buffer_size):
    sources, targets = (lines_of(RELEASED / f"{side}.txt") for side in ["source", "target"])
    (tmp_path / "ref").write_text("\n".join([*targets, "a " * 1100, targets[0]]))
    flags = ["--score-reference", tmp_path / "ref", "--buffer-size", buffer_size]
    text = "\n".join([*sources, "a", sources[0]])
    output, messages = lockstep("translate", "--model", RELEASED / "model", *flags, text=text)
    rows = columns(output)
    assert [row[0] for row in rows] == list(range(1, 9))
    assert [row[:3] for row in rows if row[2] < -1000] == [(7, -math.inf, -math.inf)]
    assert rows[7][2] == pytest.approx(rows[0][2], abs=1e-4)
    assert messages.startswith("warning: line 7 scores -inf")


def replicas_of(process):
    """Waits until there is one at least."""
    while process.poll() is None:
        tasks = Path(f"/proc/{process.pid}/task").iterdir()
        if pids := [int(pid) for task in tasks for pid in (task / "children").read_text().split()]:
            return pids
        time.sleep(0.005)
    raise AssertionError("the program has ended")


def test_outlives_a_replica_that_is_killed_as_it_starts():
    arguments = ["--model", RELEASED / "model", "--input", RELEASED / "source.txt"]
    pipes = dict.fromkeys(["stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command("translate", *arguments, "--devices", "cpu"), **pipes) as process:
        os.kill(replicas_of(process)[0], signal.SIGKILL)
        output, messages = process.communicate(timeout=120)
    assert output == (RELEASED / "target.txt").read_bytes()
    assert b"SIGKILL" in messages


@pytest.mark.parametrize("flags", [[], ["--score-reference", RELEASED / "target.txt"]])
def test_outlives_a_replica_that_is_killed(flags):
    arguments = ["translate", "--model", RELEASED / "model", "--devices", "cpu", "--replicas", 2]
    arguments += ["--buffer-size", 3, "--max-tokens", 1, *flags]
    lines = (RELEASED / "source.txt").read_bytes().splitlines(keepends=True)
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command(*arguments), bufsize=0, **pipes) as process:
        process.stdin.write(b"".join(lines[:3]))
        first = b"".join(process.stdout.readline() for _ in range(3))
        os.kill(replicas_of(process)[1], signal.SIGKILL)
        rest, messages = process.communicate(b"".join(lines[3:]), timeout=120)
    assert process.returncode == 0
    assert b"SIGKILL" in messages
    assert (first + rest).decode() == lockstep(*arguments, text=b"".join(lines))[0]
