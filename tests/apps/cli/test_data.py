"""Filters, stages, validation sets, and changes on purpose."""

import collections
import json
import shutil

import pytest
import sacrebleu
from conftest import RELEASED, SOURCES, TARGETS, events, fine_tuning, lockstep, weights

PAIRS = list(zip(SOURCES, TARGETS, strict=True))
MODEL = ["--init-from", RELEASED / "model", "--devices", "cpu", "--replicas", 1]


def write_table(path, pairs):
    path.write_text("".join(f"{source}\t{target}\n" for source, target in pairs))
    return path


def test_filters_count_what_they_drop_and_leave_the_clean_corpus(tmp_path):
    lopsided = [(SOURCES[0], " ".join(TARGETS)), (" ".join(SOURCES), TARGETS[0])]
    overlap = [(SOURCES[5], TARGETS[4]), (SOURCES[4], TARGETS[5]), PAIRS[5]]
    noisy = [*lopsided, *PAIRS[:2], (SOURCES[1], SOURCES[1]), *overlap, *PAIRS[:5], *PAIRS[2:4]]
    flags = [*MODEL, "--max-updates", 2, "--valid-tsv", write_table(tmp_path / "valid", PAIRS[5:])]
    clean = ["--tsv", write_table(tmp_path / "clean.tsv", PAIRS[:5]), "--out", tmp_path / "clean"]
    lockstep("train", *flags, *clean)
    flags += ["--tsv", write_table(tmp_path / "noisy.tsv", noisy), "--out", tmp_path / "run"]
    flags += ["--drop-duplicates", "--drop-copies", "--drop-valid-overlap", "--max-length-ratio", 3]
    assert (
        "filtered out: 2 by --max-length-ratio, 1 by --drop-copies, 3 by --drop-valid-overlap, "
        "4 by --drop-duplicates\n"
    ) in lockstep("train", *flags)[1]
    assert weights(tmp_path / "run") == weights(tmp_path / "clean")
    assert events(tmp_path / "run", "data")[0]["filtered"] == 10
    assert "--drop-copies was" in lockstep("train", *flags, "--drop-copies=false", code=2)[1]
    write_table(tmp_path / "noisy.tsv", lopsided)
    assert "the filters leave no pair" in lockstep("train", *flags, code=2)[1]


def test_a_config_with_stages_and_named_sets(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_table(tmp_path / "first", PAIRS[:2])
    write_table(tmp_path / "last", PAIRS[2:])
    write_table(tmp_path / "a, b: c", zip(SOURCES, TARGETS[::-1], strict=True))
    (tmp_path / "recipe.yaml").write_text(f"""
tsv: [first, last]
stages:
  - epochs: 2
    weights: [3, 0]
  - {{epochs: 1, weights: [0.5, 1]}}
valid-sets:
  - name: wrong
    tsv: "a, b: c"
  - {{name: right, source: {RELEASED}/source.txt, target: {RELEASED}/target.txt}}
best-set: right
best-metric: bleu
""")
    messages = lockstep("train", "--config", "recipe.yaml", *MODEL, "--out", "run")[1]
    assert "from epoch 3: weight 0.5, for 20% of an epoch's pairs" in messages
    sentences = collections.Counter()
    for event in events(tmp_path / "run", "update"):
        sentences[event["epoch"]] += event["sentences"]
    assert sentences == {1: 6, 2: 6, 3: 5}

    last = events(tmp_path / "run", "validation")[-1]
    assert (last["loss"], last["bleu"]) == (last["right.loss"], last["right.bleu"])
    assert last["wrong.loss"] > 2 * last["loss"]
    output = lockstep("translate", "--model", "run/model", "--beam", 1, text="\n".join(SOURCES))[0]
    for name, references in [("right", TARGETS), ("wrong", TARGETS[::-1])]:
        score = sacrebleu.corpus_bleu(output.splitlines(), [references]).score
        assert last[f"{name}.bleu"] == pytest.approx(score)
        assert f"{name}: loss {last[name + '.loss']:.3f}, BLEU {score:.2f}" in messages

    monkeypatch.chdir("/")
    lockstep("train", "--config", tmp_path / "run/config.yaml", "--out", tmp_path / "again")
    assert weights(tmp_path / "again") == weights(tmp_path / "run")
    lockstep("verify", tmp_path / "run")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--stages", "{weights: [1, 1]}"], "one number for each of the 1 corpora, not 2"),
        (["--stages", "{weights: [0]}"], "needs a weight above 0"),
        (["--stages", "{weights: [1]}", "{weights: [2]}"], "entry 1 of --stages needs its epochs"),
        (["--stages", "{epoch: 1}"], "unknown key 'epoch'; did you mean 'epochs'?"),
        (["--stages", "{epochs: 0.5}"], "entry 1 of --stages: epochs must be a whole number"),
        (["--stages", "{weights: [{a: 1}]}"], "weights needs a value, or a list of values"),
        (["--stages", "3"], "not in braces; each entry is one argument, such as"),
        (["--stages", "{weights: [1]}", "--weights", 2], "--weights has no effect with --stages"),
        (["--valid-sets", "{name: a/b, tsv: x}"], "needs a name"),
        (["--valid-sets", "{name: a, source: x}"], "either a source and a target, or a tsv"),
        (["--valid-sets", *["{name: a, tsv: x}"] * 2], "two of --valid-sets are named 'a'"),
        (["--upper-case", 0.6, "--title-case", 0.6], "add up to at most 1"),
        (["--rdrop-alpha", 1, "--dropout", 0], "--rdrop-alpha has no effect without dropout"),
        (["--optimizer", "schedule_free", "--lr-scheduler", "noam"], "leave --lr-scheduler out"),
    ],
)
def test_refuses_what_makes_no_sense(tmp_path, flags, words):
    assert words in lockstep(*fine_tuning(tmp_path / "run", *flags), code=2)[1]


def test_patience_waits_for_the_last_stage_and_a_limit_that_does_not_gets_a_warning(tmp_path):
    # At this rate no weight moves, so no validation after the first has a gain.
    flags = [
        "--lr",
        1e-30,
        "--patience",
        2,
        "--stages",
        "{epochs: 5, weights: [1]}",
        "{weights: [2]}",
    ]
    arguments = fine_tuning(tmp_path, *flags, "--valid-beam", 0)
    assert "its last stage begins in epoch 6" in lockstep(*arguments, "--max-epochs", 4)[1]
    assert "warning" not in lockstep(*arguments)[1]
    assert events(tmp_path, "update")[-1]["epoch"] == 7


def test_an_edited_config_changes_a_run_once(tmp_path):
    run = tmp_path / "run"
    lockstep(*fine_tuning(run, "--lr", 0.5, "--patience", 1, "--valid-beam", 0))
    config = run / "config.yaml"
    resume = ["train", "--config", config]
    config.write_text(config.read_text().replace("\nlr: 0.5\n", "\nlr: 0.01\n"))
    assert "give it more patience" in lockstep(*resume, "--allow-change", code=2)[1]
    resume += ["--patience", 0, "--max-updates", len(events(run, "update")) + 1]
    smoothed = [*resume, "--allow-change", "--label-smoothing", 0]
    assert "--label-smoothing was" in lockstep(*smoothed, code=2)[1]
    lockstep(*resume, "--allow-change")
    assert "change it back" in lockstep(*resume, "--lr", 0.02, code=2)[1]
    lockstep("verify", run, "--from", 0)


def test_a_change_on_purpose_is_recorded_and_replayed(tmp_path):
    run = tmp_path / "run"
    usual = ["train", *MODEL, "--out", run, "--max-tokens", 30, "--batches-per-update", 1]
    usual += ["--warmup-updates", 0, "--lr-scheduler", "constant", "--keep-last", 1]
    first = [*usual, "--tsv", write_table(tmp_path / "first", PAIRS * 3)]
    lockstep(*first, "--max-updates", 5)
    assert "--allow-change permits" in lockstep(*first, "--max-updates", 7, "--lr", 0.01, code=2)[1]
    changed = [*first, "--allow-change", "--lr", 0.01]
    assert "make it longer" in lockstep(*changed, "--max-updates", 5, code=2)[1]
    assert "seed was" in lockstep(*changed, "--max-updates", 7, "--seed", 2, code=2)[1]
    assert "after update 5, optimizer.lr was" in lockstep(*changed, "--max-updates", 7)[1]

    # The new epoch is shorter than the place that the run has come to. Then a crash loses the rest.
    second = [*usual, "--tsv", write_table(tmp_path / "second", PAIRS[:2]), "--lr", 0.01]
    lockstep(*second, "--allow-change", "--typos", 0.5, "--max-updates", 8)
    shutil.rmtree(run / "checkpoints/update-00000008")
    lockstep(*second, "--allow-change", "--subword-dropout", 0.1, "--max-updates", 9)
    lockstep(*second, "--subword-dropout", 0.1, "--max-updates", 10)

    updates = {event["update"]: event for event in events(run, "update")}
    assert [updates[number]["lr"] for number in [5, 6, 10]] == [0.001, 0.01, 0.01]
    assert [updates[number]["epoch"] for number in [7, 8]] == [1, 2]
    assert [event["update"] for event in events(run, "change")] == [5, 7, 7]
    changes = json.loads(lockstep("inspect", run, "--json")[0])["newest_checkpoint"]["changes"]
    assert sorted(changes) == ["5", "7"]
    assert "--subword-dropout" in changes["7"]
    assert "--typos" not in changes["7"]

    output = lockstep("verify", run, "--from", 0, "--replicas", 2)[0]
    assert [line.split("/")[-1] for line in output.splitlines()] == [
        *[f"update-{update:08} matches" for update in [5, 7, 10]],
        "verified from the seed to update 10",
    ]
    write_table(tmp_path / "first", PAIRS)
    assert "has changed since the run read it" in lockstep("verify", run, code=2)[1]
    lockstep("verify", run, "--from", 7)
