import json
import os
import re
import shutil
import subprocess

import pytest
import yaml
from conftest import RELEASED, ROOT, command, events, fine_tuning, lockstep, weights

# As people write it: with a comment, underscores, quotes, both kinds of list, and CRLF.
CONFIG = """\ufeff# A short run.
source: [source.txt]
target:
  - "target.txt"
init_from: model
devices: cpu
lr: 1e-2
dropout: 0.5
max-updates: 3
profile: no
valid-source:
""".replace("\n", "\r\n")


def test_flags_override_a_config_and_the_saved_one_repeats_the_run(tmp_path, monkeypatch):
    config, first, second = (tmp_path / name for name in ["mine.yaml", "first: #1", "second"])
    config.write_bytes(CONFIG.encode())
    monkeypatch.chdir(RELEASED)
    lockstep("train", "--dropout", 0.2, "--config", config, "--out", first, "--seed", 2**63 + 1)
    saved = yaml.safe_load((first / "config.yaml").read_text())
    assert (saved["lr"], saved["dropout"], saved["out"]) == (0.01, 0.2, str(first))
    listed = [
        line.split()[0]
        for line in lockstep("train", "--help")[0].splitlines()
        if line.startswith("      --")
    ]
    assert {f"--{key}" for key in saved} == set(listed) - {"--config", "--allow-change"}

    monkeypatch.chdir(tmp_path)
    lockstep("train", "--config", first / "config.yaml", "--out", second)
    assert len(events(second, "update")) == 3
    assert weights(second) == weights(first)

    before = (first / "config.yaml").read_text()
    lockstep("train", "--config", first / "config.yaml", "--lr", 1, code=2)
    assert (first / "config.yaml").read_text() == before
    copy = shutil.copytree(first, tmp_path / "copy")
    assert "give --out" in lockstep("train", "--config", copy / "config.yaml", code=2)[1]


def test_flags_override_their_alternatives_and_the_default_length(tmp_path):
    config, run = tmp_path / "mine.yaml", tmp_path / "run"
    settings = "---\nsource: gone\ntarget: gone\nweights: 2\narch: big\nvocab-size: 99\n"
    config.write_text(settings + "norm: post\n")  # To drop a default is worth no note.
    (tmp_path / "pairs").write_text("The dog\tDer Hund\n")
    flags = ["--tsv", tmp_path / "pairs", "--init-from", RELEASED / "model", "--devices", "cpu"]
    messages = lockstep("train", "--config", config, *flags, "--out", run, "--replicas", 1)[1]
    assert re.findall(rf"note: (.*) drops '(.*)' from line (\d) of {config}", messages) == [
        ("--tsv", "source: gone", "2"),
        ("--tsv", "target: gone", "3"),
        ("--tsv", "weights: 2", "4"),
        ("--init-from", "arch: big", "5"),
        ("--init-from", "vocab-size: 99", "6"),
    ]
    again = ["train", "--config", run / "config.yaml"]
    assert "drops" not in lockstep(*again, "--max-updates", 22)[1]
    assert f"--tsv drops 'tsv: {tmp_path}/pairs'" in lockstep(*again, "--tsv", "more", code=2)[1]
    assert [event["sentences"] for event in events(run, "update")] == [1] * 22


def test_a_choice_may_have_any_case_and_is_saved_in_one(tmp_path):
    config, run = tmp_path / "mine.yaml", tmp_path / "run"
    config.write_text(
        f"source: &both [{RELEASED}/source.txt]\ntarget: *both\narch: TINY\ntokenize: ZH\n"
        "kernels: Reference\nmax-updates: &one 1\nreplicas: *one\n"
    )
    flags = ["--devices", "CPU", "--optimizer=AdamW", "--lowercase=YES", "--out", run]
    lockstep("train", "--config", config, *flags)
    saved = yaml.safe_load((run / "config.yaml").read_text())
    expected = {"arch": "tiny", "valid-tokenize": "zh", "kernels": "reference", "devices": "cpu"}
    expected |= {"optimizer": "adamw", "valid-lowercase": True, "target": saved["source"]}
    assert {key: saved[key] for key in expected} == expected
    assert "resuming" in lockstep("train", "--config", run / "config.yaml", "--max-updates", 2)[1]


def test_a_path_of_any_bytes_survives_the_config_and_every_output(tmp_path):
    folder = tmp_path / os.fsdecode(b'a"b\nc\xff')
    folder.mkdir()
    source, run = shutil.copy(RELEASED / "source.txt", folder), folder / "run"
    for arguments in [
        fine_tuning(run, "--source", source, "--max-updates", 1, "--profile"),
        ["train", "--config", run / "config.yaml", "--max-updates", 2],
    ]:
        subprocess.run(command(*arguments), check=True)
    assert [event["update"] for event in events(run, "update")] == [1, 2]
    assert yaml.safe_load((run / "config.yaml").read_text())["source"] == [os.fsencode(source)]
    assert json.loads(lockstep("inspect", run, "--json")[0])["updates"] == 2
    for shown in [
        lockstep("inspect", run)[0],
        lockstep("report", run, "--out", "-")[0],
        lockstep("inspect", folder, code=2)[1],
    ]:
        assert r"b\x0ac\xff" in shown


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed: 1\ndropuot: 0.1", "line 2 of .*: unknown key 'dropuot'; did you mean 'dropout'"),
        ("lr: fast", "line 1 of .*: --lr must be a number above 0, not 'fast'"),
        ("lr: 1\nlr: 2", "line 2 of .*: lr is set twice"),
        ("lr: [1, 2]", "lr takes one value"),
        ("model:\n  arch: base", "model needs a value"),
        ("profile: maybe", "--profile must be true or false"),
        ("config: other.yaml", "one config cannot name another"),
        ("seed: 1\nsource: [a", "line [23] of"),
        ("---\nlr: 1\n---\nseed: 2", "has a second document"),
        ("lr: 1\n...\nseed: 2", "has a second document"),
        ("tokenize: zh\nvalid-tokenize: char", "line 2 of .*: valid-tokenize is set twice"),
        ("--lr 0.1", "expected lines such as"),
        ("source: a\ntarget: b\nsync-freq: 99", "--sync-freq has no effect"),
    ],
)
def test_names_what_is_wrong_with_a_config(tmp_path, text, cause):
    (tmp_path / "bad.yaml").write_text(text)
    arguments = ["train", "--config", tmp_path / "bad.yaml", "--out", tmp_path / "run"]
    assert re.search(cause, lockstep(*arguments, code=2)[1])


def test_a_new_run_does_not_replace_a_config_in_its_directory(tmp_path, monkeypatch):
    (tmp_path / "config.yaml").write_bytes(CONFIG.encode())
    monkeypatch.chdir(RELEASED)
    arguments = ["train", "--config", tmp_path / "config.yaml", "--out", tmp_path]
    assert "would replace its 'config.yaml'" in lockstep(*arguments, code=2)[1]


def test_the_recipes_train_on_the_files_that_their_script_fetches(
    corpus, learned, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "multi30k").mkdir()
    for name in re.findall(r"^\w{64} (.*)$", (ROOT / "scripts/get-multi30k").read_text(), re.M):
        (tmp_path / "multi30k" / name).symlink_to(corpus / f"valid.{name[-2:]}")
    flags = ["--devices", "cpu", "--max-updates", 1, "--replicas", 1]
    for recipe, out, warm_up in [
        ("multi30k", "run", 2000),
        ("multi30k-fast", "fast", 1000),
        ("multi30k-long", "long", 1000),
    ]:
        lockstep("train", "--config", ROOT / f"recipes/{recipe}.yaml", *flags)
        assert events(tmp_path / out, "update")[0]["lr"] == pytest.approx(0.005 / warm_up)
    assert weights(tmp_path / "fast") == weights(tmp_path / "long")
    # A teacher of one update ends none of its translations, which would leave no pair.
    shutil.copytree(learned / "run/model", tmp_path / "fast/model", dirs_exist_ok=True)
    student = ["--config", ROOT / "recipes/multi30k-student.yaml", "--warmup-updates", 0]
    log = lockstep("train", *student, *flags)[1]
    assert "keeping 4+1 of its 4+4 layers" in log
    assert "spliced from them" in log


@pytest.mark.skipif(not shutil.which("curl"), reason="there is no curl")
def test_the_download_keeps_no_file_that_is_not_the_published_one(tmp_path):
    (tmp_path / "val.lc.norm.tok.en").write_text("a page of errors\n")
    done = subprocess.run(
        [ROOT / "scripts/get-multi30k", tmp_path / "text"],
        env=os.environ | {"MULTI30K_URL": tmp_path.as_uri()},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "val.lc.norm.tok.en is not the published file" in done.stderr
    assert not any((tmp_path / "text").iterdir())
