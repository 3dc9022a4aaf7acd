"""Lockstep replaces only what it can tell that it wrote."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from conftest import RELEASED, ROOT, fine_tuning, lockstep, training, weights

QUICK = ["--max-updates", 1, "--batches-per-update", 1, "--vocab-size", 400]


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(folder, *arguments):
    before = contents(folder)
    message = lockstep(*arguments, code=2)[1]
    assert contents(folder) == before
    return message


@pytest.fixture(scope="module")
def run(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    lockstep(*training(corpus, folder, *QUICK))
    return folder


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"vocabulary.spm": "mine\n"}, "vocabulary.spm"),
        ({"vocabulary.spm": "mine\n", ".lock": ""}, "vocabulary.spm"),
        ({"cache/valid.tokens": "my tokens\n"}, "cache/valid.tokens"),
        ({"trace.json": '{"traceEvents": []}'}, "trace.json"),
        ({"metrics.jsonl": '{"event": "update"}\n'}, "metrics.jsonl"),
        ({"metrics.jsonl": '{"loss": 1}\n', "best/notes": "mine"}, "best"),
        ({"metrics.jsonl": "", "model/model.safetensors": "mine"}, "model"),
    ],
)
def test_a_run_does_not_start_over_a_users_file(corpus, tmp_path, files, named):
    put(tmp_path, files)
    arguments = training(corpus, tmp_path, *QUICK, "--profile")
    assert f"would replace its '{named}'" in refusal(tmp_path, *arguments)


def test_a_start_that_was_killed_after_its_vocabulary_starts_again(corpus, run, tmp_path):
    for name in [".lock", ".lockstep-vocabulary", "vocabulary.spm"]:
        shutil.copy(run / name, tmp_path)
    put(tmp_path, {"cache/train.tokens": "torn"})
    lockstep(*training(corpus, tmp_path, *QUICK))
    assert weights(tmp_path) == weights(run)


def test_a_released_run_without_a_checkpoint_starts_again(corpus, run, tmp_path):
    absent = shutil.ignore_patterns("checkpoints", ".lockstep-vocabulary")
    out = shutil.copytree(run, tmp_path / "run", ignore=absent)
    (out / "metrics.jsonl").write_text("")
    lockstep(*training(corpus, out, *QUICK))
    assert weights(out) == weights(run)


def test_another_runs_vocabulary_or_model_stays_after_a_start_that_failed(corpus, run, tmp_path):
    arguments = training(corpus, tmp_path, *QUICK)
    lockstep(*arguments, "--vocab-size", 5, code=2)
    lockstep(*arguments, "--max-tokens", 2, "--vocab-size", 100, code=2)
    shutil.copy(run / "vocabulary.spm", tmp_path)
    assert "would replace its 'vocabulary.spm'" in refusal(tmp_path, *arguments)
    shutil.copytree(run / "model", tmp_path / "model")
    (tmp_path / "metrics.jsonl").touch()
    assert "would replace its 'model'" in refusal(tmp_path, *arguments)


def test_a_run_resumes_with_a_link_for_its_model_and_leaves_the_target(tmp_path):
    lockstep(*fine_tuning(tmp_path / "run", "--max-updates", 1))
    (tmp_path / "run/model").symlink_to((tmp_path / "run/model").rename(tmp_path / "moved"))
    before = contents(tmp_path / "moved")
    lockstep(*fine_tuning(tmp_path / "run", "--max-updates", 2))
    assert contents(tmp_path / "moved") == before
    assert weights(tmp_path / "run") not in before.values()


def test_a_failed_write_leaves_no_weights_among_another_models_files(corpus, run, tmp_path):
    out = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("checkpoints"))
    (out / "model/vocab.json").unlink()
    os.mkfifo(out / "model/vocab.json")
    lockstep(*training(corpus, out, *QUICK, "--vocab-size", 100), code=2)
    assert (out / "model/source.spm").read_bytes() != (run / "model/source.spm").read_bytes()
    assert not (out / "model/model.safetensors").exists()


def test_a_run_goes_on_around_what_a_user_has_added(tmp_path):
    lockstep(*fine_tuning(tmp_path, "--max-updates", 1))
    first = weights(tmp_path)
    names = ["model/README.md", "model/ct2/model.bin", "best/README.md", "blueprint/notes"]
    names += ["model.partial/notes", "best.old/notes", "config.yaml.partial", "config.yaml"]
    names += ["cache/notes", "tensorboard/notes", "trace.json", "batch-sizes.jsonl"]
    names += ["checkpoints/update-00000001/notes"]
    put(tmp_path, dict.fromkeys(names, "mine"))
    messages = lockstep(*fine_tuning(tmp_path, "--max-updates", 3, "--keep-last", 1))[1]
    assert "config.yaml is not the run's own" in messages
    assert weights(tmp_path) != first
    assert {(tmp_path / name).read_text() for name in names} == {"mine"}


def test_average_replaces_its_own_model_and_no_other(tmp_path):
    out = shutil.copytree(RELEASED / "model", tmp_path / "out")
    arguments = ["average", RELEASED / "model", "--out", out]
    lockstep(*arguments)
    config = json.loads((out / "config.json").read_text()) | {"transformers_version": "4.57.0"}
    (out / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    assert "no part of a model that Lockstep wrote" in refusal(out, *arguments)


def test_average_leaves_a_runs_blueprint(run):
    assert "would remove" in refusal(run, "average", run, "--out", run / "blueprint")


def test_report_replaces_its_own_page_and_no_other(run, tmp_path):
    arguments = ["report", run, "--out", tmp_path / "index.html"]
    for _ in range(2):
        lockstep(*arguments)
    put(tmp_path, {"index.html": "<!doctype html><title>Mine</title>"})
    assert "no HTML page that Lockstep wrote" in refusal(tmp_path, *arguments)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("test.de", ["demo/make_corpus.py", "--pairs", "3", "."]),
        ("source.txt", ["benchmarks/prepare_data.py", "--data", ".", "a", "b"]),
    ],
)
def test_a_script_keeps_the_text_that_is_in_its_folder(tmp_path, name, words):
    put(tmp_path, {name: "mine"})
    command = [sys.executable, ROOT / "apps" / words[0], *words[1:]]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode != 0
    assert f"error: {name}" in done.stderr
    assert contents(tmp_path) == {tmp_path / name: b"mine"}
