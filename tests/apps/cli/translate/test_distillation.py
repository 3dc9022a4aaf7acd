"""Ensembles, sampling and teachers, against Transformers."""

import collections
import os
import shutil
import signal
import subprocess

import pytest
import torch
import transformers
from chaos import wait_for
from conftest import (
    RELEASED,
    SOURCES,
    TARGETS,
    command,
    events,
    fine_tuning,
    lines_of,
    lockstep,
    training,
    weights,
)
from peers import expect_the_same_gradients, load, logits_of, scores_of
from torch.nn.functional import cross_entropy

MODEL = RELEASED / "model"
TEXT = "\n".join(SOURCES)
SMALL = ["--encoder-layers", 1, "--decoder-layers", 1, "--width", 24, "--heads", 1, "--norm", "pre"]


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """Of another shape and layout than the released model, with its vocabulary."""
    run = tmp_path_factory.mktemp("other")
    flags = [*SMALL, "--spm-model", MODEL / "source.spm", "--max-updates", 12, "--lr", 0.1]
    flags += ["--source", RELEASED / "source.txt", "--target", RELEASED / "target.txt"]
    lockstep("train", *flags, "--out", run, "--devices", "cpu", "--warmup-updates", 30)
    return run / "model"


def mean_logits(folders, sources, targets):
    each = [logits_of(*load(folder), sources, targets) for folder in folders]
    return sum(logits for logits, _ in each).detach() / len(each), each[0][1]


def test_an_ensemble_scores_and_searches_by_the_mean_of_its_logits(other, learned, tmp_path):
    ensemble = ["--ensemble", MODEL, other]
    found = lockstep("translate", *ensemble, "--n-best", 1, text=TEXT)[0].splitlines()
    assert [line.split("\t")[3] for line in found] == TARGETS
    expected = -cross_entropy(
        *mean_logits([MODEL, other], SOURCES * 2, TARGETS + TARGETS[::-1]), reduction="none"
    ).sum(1)
    assert scores_of(tmp_path, SOURCES * 2, TARGETS + TARGETS[::-1], *ensemble) == pytest.approx(
        expected.tolist(), rel=1e-4, abs=1e-4
    )
    assert [float(line.split("\t")[2]) for line in found] == pytest.approx(
        expected[:6].tolist(), abs=1e-4
    )
    assert (
        "another vocabulary" in lockstep("translate", *ensemble, learned / "run/model", code=2)[1]
    )


def test_samples_have_the_distribution_of_transformers_on_any_replicas(other):
    flags = ["translate", "--model", other, "--sampling", "--temperature", 1.5, "--top-k", 20]
    flags += ["--top-p", 0.8, "--max-length", 1, "--n-best", 1000]
    text = f"{SOURCES[0]}\n" * 4
    output = lockstep(*flags, "--replicas", 2, text=text)[0]
    assert lockstep(*flags, "--replicas", 1, "--buffer-size", 3, text=text)[0] == output
    assert lockstep(*flags, "--seed", 2, text=text)[0] != output

    logits = mean_logits([other], SOURCES[:1], TARGETS[:1])[0][:, :, 0]
    warped = transformers.TemperatureLogitsWarper(1.5)(None, logits)
    warped = transformers.TopPLogitsWarper(0.8)(
        None, transformers.TopKLogitsWarper(20)(None, warped)
    )
    kept = warped[0].isfinite()
    # A token shows by its log-probability, since several have the same text.
    counts = collections.Counter(float(line.split("\t")[2]) for line in output.splitlines())
    expected = sorted(
        zip(
            logits[0].log_softmax(0)[kept].tolist(),
            warped[0].softmax(0)[kept].tolist(),
            strict=True,
        )
    )
    assert 5 < len(expected) < 20
    assert sorted(counts) == pytest.approx([log for log, _ in expected], abs=1e-4)
    assert [counts[log] / 4000 for log in sorted(counts)] == pytest.approx(
        [share for _, share in expected], abs=0.025
    )


def test_a_step_by_word_has_pytorchs_gradient(other, tmp_path):
    taught, labels = mean_logits([MODEL, other], SOURCES, TARGETS)
    top = taught.masked_fill(taught < taught.topk(5, 1).values[:, -1:], -torch.inf).softmax(1)

    def loss_of(tokenizer, model):
        logits = logits_of(tokenizer, model, SOURCES, TARGETS)[0]
        hard = cross_entropy(logits, labels, label_smoothing=0.1, reduction="sum")
        return 0.3 * hard + 0.7 * cross_entropy(logits, top, reduction="none")[labels >= 0].sum()

    flags = ["--teacher", MODEL, other, "--teacher-weight", 0.7, "--teacher-top-k", 5]
    expect_the_same_gradients(other, tmp_path / "run", *flags, loss_of=loss_of)


def test_a_student_that_loses_the_replica_which_read_its_teacher_keeps_its_bits(other, tmp_path):
    run = tmp_path / "run"
    flags = ["--teacher", other, "--rdrop-alpha", 1, "--subword-dropout", 0.1, "--weights", 1000]
    flags += ["--optimizer", "schedule_free", "--replicas", 2, "--snapshot-interval", 0.05]
    with subprocess.Popen(command(*fine_tuning(run, *flags)), stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: events(run, "update"))
            os.kill(events(run, "replica_started")[0]["pid"], signal.SIGKILL)
            wait_for(lambda: len(events(run, "replica_started")) > 2)
            seen = len(events(run, "update"))
            wait_for(lambda: len(events(run, "update")) > seen)
        finally:
            process.terminate()
    assert len(events(run, "recovery")) == 1
    lockstep("verify", run, "--from", 0, "--replicas", 1)


def test_by_sequence_is_training_on_the_teachers_translations(tmp_path):
    (tmp_path / "wrong").write_text("\n".join(TARGETS[::-1]))
    teacher = shutil.copytree(MODEL, tmp_path / "teacher")
    lockstep(*fine_tuning(tmp_path / "plain", "--max-updates", 3))
    flags = ["--target", tmp_path / "wrong", "--teacher", teacher, "--distill", "sequence"]
    arguments = fine_tuning(tmp_path / "run", *flags, "--max-updates", 3)
    assert "the teacher translates" in lockstep(*arguments)[1]
    assert weights(tmp_path / "run") == weights(tmp_path / "plain")
    (table,) = (tmp_path / "run/distilled").iterdir()
    assert lines_of(table) == [f"{a}\t{b}" for a, b in zip(SOURCES, TARGETS, strict=True)]
    assert "the teacher translates" not in lockstep(*arguments)[1]
    assert "cannot resume" in lockstep(*arguments, "--teacher-beam", 2, code=2)[1]
    assert list((tmp_path / "run/distilled").iterdir()) == [table]

    moved = teacher.rename(tmp_path / "moved")
    assert "give its new place with --teacher" in lockstep("verify", tmp_path / "run", code=2)[1]
    lockstep("verify", tmp_path / "run", "--teacher", moved)


def test_the_teacher_translates_spliced_sources_as_translate_does(other, tmp_path):
    sources = ["The bear eats honey.", "A boy eats fish.", "Twelve bears are sleeping."]
    (tmp_path / "text").write_text("\n".join(sources))
    flags = ["--source", tmp_path / "text", "--target", tmp_path / "text", "--max-updates", 2]
    flags += ["--teacher", MODEL, "--distill", "both", "--teacher-length-penalty", 0]
    arguments = fine_tuning(tmp_path / "run", *flags, "--splices", 5)
    log = lockstep(*arguments)[1]
    assert "and 2 more sources spliced from them" in log
    assert "training on 5 pairs" in log

    sources += ["The bear eats fish.", "A boy eats honey."]
    (table,) = (tmp_path / "run/distilled").iterdir()
    targets = lockstep(
        "translate", "--model", MODEL, "--length-penalty", 0, text="\n".join(sources)
    )
    assert lines_of(table) == [
        f"{a}\t{b}" for a, b in zip(sources, targets[0].splitlines(), strict=True)
    ]
    lockstep("verify", tmp_path / "run", "--replicas", 2)
    for change, message in [
        (["--splices", 4], "--splices was '5' and is now '4'"),
        (["--teacher-length-penalty", 2], "--teacher-length-penalty was '0' and is now '2'"),
        (["--seed", 2], "--seed was '1' and is now '2'"),
        (["--teacher", other], "did not learn from this --teacher"),
    ]:
        changed = fine_tuning(tmp_path / "run", *flags, "--splices", 5, *change, "--allow-change")
        assert message in lockstep(*changed, code=2)[1]
    assert list(table.parent.iterdir()) == [table]
    alone = fine_tuning(tmp_path / "alone", "--teacher", MODEL, "--splices", 1)
    assert "--splices has no effect" in lockstep(*alone, code=2)[1]


def test_a_student_by_word_needs_its_teachers_vocabulary(learned, tmp_path):
    arguments = fine_tuning(tmp_path / "run", "--teacher", learned / "run/model")
    assert "needs the vocabulary of its --teacher" in lockstep(*arguments, code=2)[1]
    arguments = training(learned, tmp_path / "run", "--teacher", MODEL, "--vocab-size", 99)
    assert "--vocab-size has no effect with --teacher" in lockstep(*arguments, code=2)[1]
