"""Files that are too large, too deep or no files at all, and what is said of them."""

import json
import os
import re
import resource
import shutil
import struct
import subprocess

import pytest
from conftest import RELEASED, command, fine_tuning, lockstep

DEEP = "[" * 200_000 + "]" * 200_000


def peak_of(*arguments):
    """The exit code, the messages, and the most memory that the program took, in MB."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(["timeout", "100", *command(*arguments)], **streams) as process:
        messages = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    return os.waitstatus_to_exitcode(status), messages, usage.ru_maxrss / 1000


def refusal(*arguments):
    code, messages, megabytes = peak_of(*arguments)
    assert code == 2, messages
    assert messages.count("\n") == 1
    assert len(messages) < 1100
    # A child's peak counts from that of the process that started it.
    assert megabytes < resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000 + 200
    return messages


def with_value(value):
    return lambda path: path.write_text(path.read_text().replace("{", f'{{"x": {value()},', 1))


def with_keys(**keys):
    return lambda path: path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def with_header(header):
    def write(path):
        path.write_bytes(struct.pack("<Q", len(header)) + header.encode())
        os.truncate(path, 1 << 30)

    return write


def huge(path):
    os.truncate(path, 1 << 30)


def pipe(path):
    path.unlink()
    os.mkfifo(path)


def device(path):
    path.unlink()
    path.symlink_to("/dev/zero")


MODELS = [
    ("config.json", with_value(lambda: DEEP), "config.json is nested deeper than the limit of 16"),
    ("vocab.json", with_value(lambda: DEEP), "vocab.json is nested deeper"),
    ("tokenizer_config.json", with_value(lambda: DEEP), "tokenizer_config.json is nested deeper"),
    ("model.safetensors", with_header(DEEP), "header of .* is nested deeper"),
    ("config.json", with_value(lambda: [[]] * 100_000), "limit of 100,000 values"),
    ("vocab.json", with_value(lambda: [0] * 2_000_000), "limit of 2,000,000 values"),
    ("config.json", huge, "config.json is over the limit of 4 MiB"),
    ("vocab.json", huge, "vocab.json is over the limit of 64 MiB"),
    ("target.spm", huge, "target.spm is over the limit of 64 MiB"),
    ("config.json", pipe, "config.json: it is not a regular file"),
    ("source.spm", pipe, "source.spm: it is not a regular file"),
    ("model.safetensors", device, "model.safetensors: it is not a regular file"),
    (
        "config.json",
        with_keys(
            vocab_size=2**24,
            **dict.fromkeys(["decoder_vocab_size", "pad_token_id", "decoder_start_token_id"]),
        ),
        "vocab_size is 16,777,216, but its vocab.json has only 61 pieces",
    ),
    ("config.json", with_keys(d_model=2**24, encoder_layers=1000), "config asks for .*16777216"),
    ("config.json", with_keys(model_type="é" * 500_000), r'é \[\.\.\.\] é+", and only "marian"'),
]


@pytest.mark.parametrize(("name", "spoil", "cause"), MODELS)
def test_refuses_a_model_past_a_limit(tmp_path, name, spoil, cause):
    model = shutil.copytree(RELEASED / "model", tmp_path / "model")
    spoil(model / name)
    assert re.search(cause, refusal("translate", "--model", model))


def test_brackets_and_quotes_in_a_string_are_no_nesting(tmp_path):
    model = shutil.copytree(RELEASED / "model", tmp_path / "model")
    with_keys(note='\\"' + "[" * 99 + "\\", more="{" * 99)(model / "config.json")
    assert "pieces: 60" in lockstep("inspect", model)[0]


CONFIGS = {
    "aliases written out": f"out: &a {'x' * 500_000}\nsource: [{','.join(['*a'] * 100_000)}]",
    "over the limit of 1 MiB": f"tsv: &a [{'x,' * 200_000}]\nsource: *a\ntarget: *a",
    "limit of 1,000 keys": "".join(f"k{i}: 1\n" for i in range(100_000)),
    "unknown key 'kkk": f"? {'k' * 900_000}\n: 1",
    "limit of 10,000 opening brackets": "[" * 1_000_000,
    "source needs a value, or a list": "source:\n" + "- " * 500_000,
    "tsv needs a value, or a list": "tsv: &a [*a]",
    "too large to be a config": "#" * 2_000_000,
    r"not '\x1b[2J\x0a'": r'lr: "\e[2J\n"',
    "must be in base 64": "out: !!binary é",
    "cannot hold a NUL": r'source: "a\0b"',
}


@pytest.mark.parametrize("cause", CONFIGS)
def test_refuses_a_config_past_a_limit(tmp_path, cause):
    (tmp_path / "config").write_text(CONFIGS[cause])
    assert cause in refusal("train", "--config", tmp_path / "config")


LOGS = [
    (with_value(lambda: DEEP), "line 1 of .* is nested deeper"),
    (huge, "line 2 of .* is over the limit of 16 MiB"),
    (lambda path: path.write_text("\n" * 1_000_000), "limit of 10,000 lines that are no events"),
    (pipe, "it is not a regular file"),
]


@pytest.mark.parametrize(("spoil", "cause"), LOGS)
def test_refuses_a_log_past_a_limit(tmp_path, spoil, cause):
    (tmp_path / "metrics.jsonl").write_text('{"event": "update", "update": 1}\n')
    spoil(tmp_path / "metrics.jsonl")
    assert re.search(cause, refusal("report", tmp_path, "--out", "-"))


def test_a_path_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    for arguments in [["inspect"], ["report", tmp_path, "--out"]]:
        message = refusal(*arguments, tmp_path / "loop")
        assert f"{tmp_path}/loop: Too many levels of symbolic links" in message
        assert "filesystem error" not in message


def test_a_full_standard_output_is_named(tmp_path):
    (tmp_path / "metrics.jsonl").touch()
    with open("/dev/full", "w") as full:
        arguments = command("report", *[tmp_path] * 50, "--out", "-")
        done = subprocess.run(arguments, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "error: cannot write to the standard output\n")


def test_a_schedule_of_absurd_length_starts_at_once_or_is_refused(tmp_path):
    cosine = fine_tuning(tmp_path, "--lr-scheduler", "cosine", "--max-epochs", 2_000_000_000)
    assert "--max-epochs 2000000000 is too many" in lockstep(*cosine, code=2)[1]
    assert "is too many" in lockstep(*cosine, "--base-batches-per-update", 1, code=2)[1]
    assert "done after update 1" in lockstep(*cosine, "--max-updates", 1)[1]
    noam = fine_tuning(tmp_path, "--lr-scheduler", "noam", "--warmup-updates", 2**63 - 1)
    assert "--warmup-updates must be at most" in lockstep(*noam, code=2)[1]
