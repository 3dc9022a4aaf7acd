"""The verify command. What the library can replay is tested in tests/src/verify."""

import ctypes
import ctypes.util
import hashlib
import json
import os
import shutil
import signal
import struct
import subprocess

import pytest
from chaos import wait_for
from conftest import RELEASED, command, events, fine_tuning, lockstep, read_until, training

KEEP_ALL = ["--save-interval-updates", 2, "--keep-last", 0, "--valid-beam", 0]


def xxh3(data):
    hash_of = ctypes.CDLL(ctypes.util.find_library("xxhash")).XXH3_64bits
    hash_of.restype = ctypes.c_uint64
    return f"xxh3:{hash_of(data, ctypes.c_size_t(len(data))):016x}"


def checkpoint(run, update):
    return run / f"checkpoints/update-{update:08}"


def sign_again(folder, **sections):
    """Makes the checksums fit, as docs/formats.md describes them."""
    manifest = json.loads((folder / "manifest.json").read_text())
    del manifest["checksum"]
    manifest["sections"] |= sections
    manifest["files"] = {name: xxh3((folder / name).read_bytes()) for name in manifest["files"]}
    compact = json.dumps(manifest, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    manifest["checksum"] = xxh3(compact.encode())
    (folder / "manifest.json").write_text(json.dumps(manifest))


def flip_a_bit(path, ending):
    """In the last tensor whose name has that ending. Returns the name."""
    data = bytearray(path.read_bytes())
    [length] = struct.unpack_from("<Q", data)
    header = json.loads(data[8 : 8 + length])
    name = max(name for name in header if name.endswith(ending))
    data[8 + length + header[name]["data_offsets"][0]] ^= 1
    path.write_bytes(data)
    return name


def tree(folder):
    def facts(path):
        status = path.stat()
        contents = hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None
        return status.st_ino, status.st_mtime_ns, status.st_ctime_ns, contents

    return {path: facts(path) for path in [folder, *folder.rglob("*")]}


def matched(output):
    return [int(line.split()[0][-8:]) for line in output.splitlines() if line.endswith(" matches")]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A fine-tuning that was resumed, with checkpoints of the updates 2, 3, 4 and 6."""
    run = tmp_path_factory.mktemp("verified") / "run"
    for updates in [3, 6]:
        flags = ["--max-tokens", 16, "--batches-per-update", 3, "--ema-decay", 0.9]
        lockstep(*fine_tuning(run, *KEEP_ALL, *flags, "--max-updates", updates))
    assert sorted(run.glob("checkpoints/*")) == [checkpoint(run, n) for n in [2, 3, 4, 6]]
    return run


@pytest.fixture
def run(original, tmp_path):
    return shutil.copytree(original, tmp_path / "run")


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def test_a_run_matches_on_another_count_and_stays_as_it_is(run, scratch):
    shutil.rmtree(run / "cache")
    (run / ".lock").unlink()
    for path in [run, *run.rglob("*")]:
        path.chmod(0o555)
    before = tree(run)
    try:
        output = lockstep("verify", run, "--replicas", 2, "--threads", 2, "--cpu-isa", "scalar")[0]
        assert tree(run) == before
    finally:
        for path in [run, *run.rglob("*")]:
            path.chmod(0o755)
    assert matched(output) == [3, 4, 6]
    assert output.endswith("verified from update 2 to update 6\n")
    assert not any(scratch.iterdir())


def test_a_changed_weight_or_optimizer_state_is_named(run):
    moment = flip_a_bit(checkpoint(run, 6) / "optimizer.safetensors", "weight.exp_avg_sq")
    messages = lockstep("verify", run, code=2)[1]
    assert "update-00000006/optimizer.safetensors is damaged" in messages

    sign_again(checkpoint(run, 6))
    output, messages = lockstep("verify", run, "--replicas", 1, code=1)
    assert matched(output) == [3, 4]
    assert output.endswith(
        f"{checkpoint(run, 6)} differs from the replay in '{moment}' of optimizer.safetensors, "
        "and nowhere else\n"
    )
    assert "note:" not in messages

    weight = flip_a_bit(checkpoint(run, 3) / "model.safetensors", "weight")
    sign_again(checkpoint(run, 3))
    output, messages = lockstep("verify", run, "--replicas", 1, "--to", "update-00000004", code=1)
    assert output.startswith(f"{checkpoint(run, 3)} differs from the replay in '{weight}' of model")
    assert "may also be in the checkpoint of update 2" in messages


def test_one_checkpoint_is_replayed_from_the_seed_on_text_that_has_moved(corpus, tmp_path):
    old, new, run = shutil.copytree(corpus, tmp_path / "old"), tmp_path / "new", tmp_path / "run"
    flags = ["--batches-per-update", 2, "--max-updates", 2, "--vocab-size", 100]
    lockstep(*training(old, run, *flags, "--lr-scheduler", "cosine", "--warmup-updates", 0))
    old.rename(new)
    messages = lockstep("verify", run, code=2)[1]
    assert f"{old}/train.en, which is missing; give its new place with --source" in messages

    moved = ["verify", run, "--source", new / "train.en", "--target", new / "train.de"]
    moved += ["--valid-source", new / "valid.en", "--valid-target", new / "valid.de"]
    assert lockstep(*moved)[0].endswith("matches\nverified from the seed to update 2\n")

    for name, use in [("valid", "validation"), ("train", "training")]:
        (new / f"{name}.de").write_text("ein " + (new / f"{name}.de").read_text())
        messages = lockstep(*moved, code=2)[1]
        assert f"the {use} text of {new}/{name}.en and {new}/{name}.de has changed" in messages


def test_a_local_strategy_gets_the_runs_count_unasked(tmp_path):
    flags = ["--sync", "local", "--replicas", 1, "--batches-per-update", 3, "--max-tokens", 16]
    lockstep(*fine_tuning(tmp_path, *KEEP_ALL, *flags, "--max-updates", 3))
    output, messages = lockstep("verify", tmp_path, "--from", 0)
    assert matched(output) == [2, 3]
    assert "replicas: CPU\n" in messages


def test_a_released_checkpoint_cannot_be_replayed(run):
    [manifest] = RELEASED.glob("checkpoints/*/manifest.json")
    platform = json.loads(manifest.read_text())["sections"]["platform"]
    sign_again(checkpoint(run, 6), platform=platform)
    messages = lockstep("verify", run, "--replicas", 1, code=2)[1]
    assert "update-00000006, since the same bits are not promised here" in messages


def test_no_failure_exits_with_1(run, tmp_path, monkeypatch):
    for arguments, cause in [
        ([], "a run is required"),
        ([run, run], "unexpected argument"),
        ([tmp_path / "absent"], "does not exist"),
        ([checkpoint(run, 2)], "is not a run"),
        ([run, "--from", 5], "no checkpoint of update 5 to start from; it has 2, 3, 4, 6"),
        ([run, "--to", "last"], "--to must be the number of an update"),
        ([run, "--from", 6, "--to", 4], "nothing to replay"),
        ([run, "--tsv", "a"], "--tsv must name as many files as it did for the run, which is 0"),
    ]:
        assert cause in lockstep("verify", *arguments, code=2)[1]
    with open("/dev/full", "w") as full:
        assert subprocess.run(command("verify", "--help"), stdout=full).returncode == 2

    with monkeypatch.context() as environment:
        environment.setenv("TMPDIR", str(tmp_path / "absent"))
        assert "TMPDIR must name a directory" in lockstep("verify", run, code=2)[1]

    config = (run / "config.yaml").read_text()
    for text, cause in [
        (config.replace("\nlr: 0.001\n", "\nlr: 0.002\n"), "lr was '0.001' and is now '0.002'"),
        (config + "colour: red\n", "config.yaml: unknown flag '--colour'"),
        (config.replace(str(RELEASED / "source.txt"), '"-"'), "-, which cannot be read again"),
    ]:
        (run / "config.yaml").write_text(text)
        assert cause in lockstep("verify", run, "--replicas", 1, code=2)[1]
    (run / "config.yaml").unlink()
    assert "config.yaml is missing" in lockstep("verify", run, code=2)[1]


def test_a_run_that_is_training_and_pruning_can_be_verified(tmp_path):
    flags = ["--max-updates", 1_000_000, "--valid-beam", 0, "--keep-last", 5]
    with subprocess.Popen(command(*fine_tuning(tmp_path, *flags))) as trainer:
        try:
            wait_for(lambda: len(events(tmp_path, "checkpoint")) > 5)
            assert matched(lockstep("verify", tmp_path, "--replicas", 1)[0])
            assert trainer.poll() is None
        finally:
            trainer.kill()


def test_ctrl_c_gives_no_verdict_and_leaves_nothing_behind(run, scratch):
    checkpoint(run, 6).rename(checkpoint(run, 1_000_000))  # So that the replay does not end.
    arguments = command("verify", run, "--replicas", 1)
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            read_until(process.stdout.fileno(), "update-00000004 matches\n")
            os.kill(process.pid, signal.SIGINT)
            output, messages = process.communicate(timeout=60)
        finally:
            process.kill()
    assert (process.returncode, output) == (130, b"")
    assert b"stopped before update 1000000 was verified" in messages
    assert not any(scratch.iterdir())


def test_half_precision_keeps_its_cap_and_needs_its_kind_of_processor(tmp_path):
    flags = ["--precision", "bf16", "--cpu-isa", "scalar", "--max-updates", 2]
    lockstep(*fine_tuning(tmp_path, *KEEP_ALL, *flags))
    assert matched(lockstep("verify", tmp_path)[0]) == [2]
    manifest = json.loads((checkpoint(tmp_path, 2) / "manifest.json").read_text())
    platform = manifest["sections"]["platform"] | {"processor": "another"}
    sign_again(checkpoint(tmp_path, 2), platform=platform)
    assert "processor" in lockstep("verify", tmp_path, code=2)[1]
