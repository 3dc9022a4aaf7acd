"""Text as other programs save it: compressed, in other encodings, and from spreadsheets."""

import bz2
import csv
import gzip
import io
import lzma
import os
import subprocess
import tarfile
import zipfile

import pytest
from conftest import RELEASED, command, fine_tuning, lines_of, lockstep, weights

SOURCE, TARGET = (RELEASED / f"{side}.txt" for side in ["source", "target"])
BRIEF = ["--max-updates", 1, "--valid-beam", 0]
PERFECT = "BLEU 100.00\nchrF 100.00\n"


def saved(path, contents):
    path.write_bytes(contents)
    return path


def archived(kind):
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.write(TARGET, "target.txt")
    else:
        with tarfile.open(fileobj=buffer, mode=kind) as archive:
            archive.add(TARGET, "target.txt")
    return buffer.getvalue()


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    run = tmp_path_factory.mktemp("clean")
    lockstep(*fine_tuning(run, *BRIEF))
    return run


def test_train_reads_compressed_and_encoded_text_with_blank_lines_after_it(clean, tmp_path):
    source, target = SOURCE.read_bytes(), TARGET.read_text().encode("utf-16-be")
    files = {
        "--source": bz2.compress(source[:9], 1) + bz2.compress(source[9:] + b"\n\n", 1),
        "--target": lzma.compress(target[:9]) + lzma.compress(target[9:]),
        "--valid-target": target + b"\0\n",
    }
    flags = [word for flag, data in files.items() for word in (flag, saved(tmp_path / flag, data))]
    lockstep(*fine_tuning(tmp_path / "run", *BRIEF, *flags, "--encoding", "utf-16be"))
    for name in ["model/model.safetensors", "cache/train.tokens", "cache/valid.tokens"]:
        assert (tmp_path / "run" / name).read_bytes() == (clean / name).read_bytes()


def test_train_reads_a_spreadsheet_and_resumes_from_its_config(clean, tmp_path):
    table = tmp_path / "pairs.tsv"
    with table.open("w", newline="", encoding="cp1250") as file:
        rows = [[0.9, de, en] for en, de in zip(lines_of(SOURCE), lines_of(TARGET), strict=True)]
        csv.writer(file, "excel-tab", quoting=csv.QUOTE_ALL).writerows(
            [["skóre", "de", "en"], *rows]
        )
    flags = ["--config", clean / "config.yaml", "--tsv", table, "--valid-tsv", table]
    flags += ["--tsv-fields", "3,2", "--tsv-header", "--encoding", "cp1250"]

    messages = lockstep("train", *flags, "--max-unknown", 1, "--out", tmp_path / "raw")[1]
    assert f"warning: the fields of {table} are in quotes" in messages
    run = tmp_path / "run"
    flags += ["--tsv-fields", "en,de"]
    assert "quotes" not in lockstep("train", *flags, "--tsv-quoted", "--out", run)[1]
    assert weights(run) == weights(clean) != weights(tmp_path / "raw")
    messages = lockstep("train", "--config", run / "config.yaml", "--max-updates", 2)[1]
    assert "resum" in messages
    assert "done after update 2" in messages


def test_train_names_an_overlong_pair_by_its_line_in_the_table(clean, tmp_path):
    table = saved(tmp_path / "tsv", b'en\tde\n"a\nb"\tc\nd\t' + b"e " * 100)
    flags = ["--tsv", table, "--tsv-header", "--tsv-quoted", "--out", tmp_path / "run"]
    assert (
        "the first at line 4 of" in lockstep("train", "--config", clean / "config.yaml", *flags)[1]
    )


@pytest.mark.parametrize(
    ("line", "encoding", "cause"),
    [
        ("Собака бежит по лесу.\n", "utf-16be", "UTF-16 without a byte-order mark"),
        ("Pes běží přes řeku.\n", "cp1250", "line 1 of"),
    ],
)
def test_another_encoding_is_refused_without_a_guess_until_it_is_given(
    tmp_path, line, encoding, cause
):
    score = ["score", "--reference", saved(tmp_path / "ref", line.encode(encoding))]
    messages = lockstep(*score, text=line, code=2)[1]
    assert cause in messages
    assert "--encoding" in messages
    assert "Latin" not in messages
    assert lockstep(*score, "--encoding", encoding, text=line)[0] == PERFECT


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (archived("w:gz"), "it is a tar archive"),
        (archived("w"), "it is a tar archive"),
        (archived("zip"), "it is a zip archive"),
        (b"one\teins\r" * 30, "its line ends are CR alone"),
        (b"one\teins\r" * 30 + b"\n\n", "its line ends are CR alone"),
    ],
    ids=["tar.gz", "tar", "zip", "CR", "CR and blank lines"],
)
def test_what_is_not_lines_of_text_is_refused_by_name(tmp_path, contents, cause):
    file = saved(tmp_path / "file", contents)
    messages = lockstep("train", "--tsv", file, "--out", tmp_path / "run", code=2)[1]
    assert f"cannot read {file}: {cause}" in messages


def test_blank_lines_after_the_last_change_no_score(tmp_path):
    longer = saved(tmp_path / "longer", TARGET.read_bytes() + b"\n\n")
    assert lockstep("score", "--reference", longer, TARGET, "--input", TARGET)[0] == PERFECT
    translate = ["translate", "--model", RELEASED / "model", "--score-reference"]
    scores = lockstep(*translate, longer, "--input", SOURCE)[0]
    assert [row.split("\t")[3] for row in scores.splitlines()] == lines_of(TARGET)
    assert lockstep(*translate, TARGET, text=SOURCE.read_bytes() + b"\n\n")[0] == scores


def test_translate_checks_a_redirected_file_first_and_reads_it_from_where_it_stands(tmp_path):
    arguments = command("translate", "--model", RELEASED / "model", "--buffer-size", 1)
    for ending, code, output in [(b"", 0, TARGET.read_bytes()), (b"\xff", 2, b"")]:
        file = saved(tmp_path / "text", b"title\n" + SOURCE.read_bytes() + ending)
        with file.open("rb", buffering=0) as text:
            text.readline()
            done = subprocess.run(arguments, stdin=text, capture_output=True, timeout=60)
        assert (done.returncode, done.stdout) == (code, output)


def test_one_stray_line_does_not_turn_utf8_into_another_encoding(tmp_path):
    mixed = saved(tmp_path / "mixed", TARGET.read_bytes() + "Größe\n".encode("cp1252"))
    arguments = ["score", "--reference", mixed, "--input", mixed, "--encoding", "cp1252"]
    assert f"line 7 of {mixed} is not valid UTF-8" in lockstep(*arguments, code=2)[1]


def test_the_standard_input_may_be_written_after_another_pipe():
    text = TARGET.read_bytes() * 1000
    theirs, ours = os.pipe()
    arguments = ["timeout", "60", *command("score", "--reference", f"/dev/fd/{theirs}")]
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "pass_fds": [theirs]}
    with subprocess.Popen(arguments, **streams) as process:
        os.close(theirs)
        with open(ours, "wb") as reference:
            reference.write(text)
        assert process.communicate(text)[0].decode() == PERFECT


def test_named_pipes_may_be_written_one_after_the_other(tmp_path):
    pipes = [tmp_path / "reference", tmp_path / "input"]
    for pipe in pipes:
        os.mkfifo(pipe)
    arguments = command("score", "--reference", pipes[0], "--input", pipes[1])
    text = saved(tmp_path / "text", TARGET.read_bytes() * 1000)
    writing = ["sh", "-c", 'cat "$0" > "$1" && cat "$0" > "$2"', text, *pipes]
    with subprocess.Popen(writing) as writer:
        try:
            assert subprocess.check_output(arguments, text=True, timeout=60) == PERFECT
        finally:
            writer.kill()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["score", "--reference", "bomb", "--input", TARGET], "bomb has at least 1,000,007"),
        (["train", "--source", "-", "--target", TARGET, "--out", "run"], "has at least 1,000,007"),
        (["score", "--reference", "bomb", "--input", "bomb"], "expands past the limit"),
        (["translate", "--model", RELEASED / "model", "--input", "bomb"], "expands past the limit"),
    ],
    ids=["reference", "piped source", "both sides", "translate"],
)
def test_ten_gigabytes_of_newlines_in_a_gzip_are_refused(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    bomb = saved(tmp_path / "bomb", gzip.compress(b"\n" * 2**20) * 10_000)
    output, messages = lockstep(*arguments, text=bomb.read_bytes(), code=2)
    assert cause in messages
    assert len(messages) < 200
    assert output == ""
