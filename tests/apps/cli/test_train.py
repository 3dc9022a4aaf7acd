import io
import json
import os
import re
import signal
import subprocess
import time

import pytest
import sentencepiece
from conftest import RELEASED, command, events, lines_of, lockstep, training, weights

# Seven batches an update, which none of the replica counts divides, over more than one epoch.
RECIPE = ["--batches-per-update", 7, "--dropout", 0.3, "--warmup-updates", 2, "--max-updates", 6]


def figures(run):
    updates = {e["update"]: (e["loss"], e["grad_norm"]) for e in events(run, "update")}
    return updates, events(run, "validation")[-1]["loss"]


@pytest.fixture(scope="module")
def baseline(corpus, tmp_path_factory):
    run = tmp_path_factory.mktemp("baseline")
    lockstep(*training(corpus, run, *RECIPE, "--replicas", 1))
    assert events(run, "update")[-1]["epoch"] == 2
    return run


@pytest.mark.parametrize(("replicas", "bucket_mb"), [(2, 4), (3, 0.004), (5, 0.3), (2, 1000)])
def test_same_bits_on_any_replicas_and_buckets(corpus, baseline, tmp_path, replicas, bucket_mb):
    lockstep(*training(corpus, tmp_path, *RECIPE, "--replicas", replicas, "--bucket-mb", bucket_mb))
    assert len({event["pid"] for event in events(tmp_path, "replica_started")}) == replicas
    assert weights(tmp_path) == weights(baseline)
    assert figures(tmp_path) == figures(baseline)


def test_same_bits_across_stops_on_other_replica_counts(corpus, baseline, tmp_path):
    for updates, replicas in [(2, 3), (5, 5), (6, 2)]:
        lockstep(
            *training(corpus, tmp_path, *RECIPE, "--replicas", replicas, "--max-updates", updates)
        )
    assert [event["update"] for event in events(tmp_path, "update")] == [1, 2, 3, 4, 5, 6]
    assert weights(tmp_path) == weights(baseline)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_same_bits_after_a_signal_to_the_group(corpus, baseline, tmp_path, number, code):
    arguments = training(corpus, tmp_path, *RECIPE, "--replicas", 2)
    with subprocess.Popen(
        command(*arguments, "--max-updates", 1000), stderr=subprocess.PIPE, start_new_session=True
    ) as process:
        while not events(tmp_path, "update") and process.poll() is None:
            time.sleep(0.005)
        os.killpg(process.pid, number)
        messages = process.communicate(timeout=120)[1].decode()
    assert process.returncode == code, messages
    assert f"stopped after update {events(tmp_path, 'checkpoint')[-1]['update']};" in messages

    last = ["--max-updates", max(6, events(tmp_path, "update")[-1]["update"] + 1)]
    assert "resuming from" in lockstep(*arguments, *last)[1]
    if last[1] > 6:
        baseline = tmp_path / "undisturbed"
        lockstep(*training(corpus, baseline, *RECIPE, *last))
    assert weights(tmp_path) == weights(baseline)


def test_each_option_changes_the_weights(corpus, tmp_path):
    changes = [
        "--seed 1",
        "--seed 2",
        "--dropout 0.2",
        "--attention-dropout 0.1",
        "--activation-dropout 0.1",
        "--lr-scheduler noam",
        "--optimizer sgd",
        "--optimizer nag",
    ]
    changes += ["--weight-decay 0.1", "--weight-decay 0.1 --optimizer adamw"]
    brief = ["--max-updates", 2, "--batches-per-update", 1]
    for change in changes:
        lockstep(*training(corpus, tmp_path / change, *RECIPE, *brief, *change.split()))
    assert len({weights(run) for run in tmp_path.iterdir()}) == len(changes)


@pytest.mark.parametrize(
    "flags",
    [("--kernels", "reference"), ("--threads", 2), ("--reduction", "fast", "--replicas", 2)],
)
def test_other_numerics_agree_within_rounding(corpus, baseline, tmp_path, flags):
    messages = lockstep(*training(corpus, tmp_path, *RECIPE, *flags))[1]
    assert ("can end in other weights" in messages) == ("fast" in flags)
    for ours, theirs in zip(events(tmp_path, "update"), events(baseline, "update"), strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-3)
    # A flag that did nothing would agree too. More threads need not change a bit.
    if "--threads" in flags:
        manifest = json.loads((tmp_path / "checkpoints/update-00000006/manifest.json").read_text())
        assert manifest["sections"]["platform"]["threads"] == "2"
    else:
        assert weights(tmp_path) != weights(baseline)


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_starts_near_fp32(corpus, baseline, tmp_path, precision):
    lockstep(*training(corpus, tmp_path, *RECIPE, "--precision", precision, "--max-updates", 1))
    ours, theirs = (events(run, "update")[0] for run in [tmp_path, baseline])
    assert ours["loss"] != theirs["loss"]
    assert ours["loss"] == pytest.approx(theirs["loss"], rel=0.01)
    assert ours["grad_norm"] == pytest.approx(theirs["grad_norm"], rel=0.02)


def test_tf32_is_fp32_on_the_cpu(corpus, baseline, tmp_path):
    lockstep(*training(corpus, tmp_path, *RECIPE, "--precision", "tf32"))
    assert weights(tmp_path) == weights(baseline)


def test_fp16_skips_updates_until_its_loss_scale_fits(corpus, tmp_path):
    flags = ["--precision", "fp16", "--fp16-init-scale", 2**19, "--batches-per-update", 1]
    messages = lockstep(*training(corpus, tmp_path, *flags, "--max-updates", 10))[1]
    assert "update 1 overflowed at a loss scale of 524288" in messages
    scales = [event["loss_scale"] for event in events(tmp_path, "overflow")]
    assert scales == [2 ** (19 - i) for i in range(len(scales))]
    assert (
        sum(event["grad_norm"] is not None for event in events(tmp_path, "update"))
        == 10 - len(scales)
        > 0
    )


def test_the_run_directory_tells_what_happened(corpus, tmp_path):
    for language, extra in [("en", ["", "Anna", "Ben " * 70]), ("de", ["Anna", " \t", "Ben"])]:
        lines = extra + lines_of(corpus / f"train.{language}")
        (tmp_path / language).write_bytes(("\ufeff" + "\r\n".join(lines)).encode())
    run = tmp_path / "run"
    flags = ["--source", tmp_path / "en", "--target", tmp_path / "de", "--max-epochs", 2]
    output, messages = lockstep(
        *training(corpus, run, *flags, "--log-interval", 2, "--devices", "auto", "--replicas", 0)
    )

    assert output == ""
    assert re.search(
        r"update 2 \| loss [\d.]+ \|.* [\d,]+ tokens/s \| \d+:\d\d:\d\d left", messages
    )
    assert events(run, "data") == [{"event": "data", "pairs": 90, "skipped": 3}]
    pieces = sentencepiece.SentencePieceProcessor(model_file=str(run / "model/target.spm"))
    tokens = sum(len(ids) + 1 for ids in pieces.encode(lines_of(corpus / "train.de")))
    for epoch in [1, 2]:
        updates = [event for event in events(run, "update") if event["epoch"] == epoch]
        assert sum(event["sentences"] for event in updates) == 90
        assert sum(event["tokens"] for event in updates) == tokens
    assert [event["sentences"] for event in events(run, "validation")] == [11, 11]
    assert [os.path.isdir(event["path"]) for event in events(run, "checkpoint")] == [True, True]
    assert (run / "best/model.safetensors").read_bytes() == weights(run)


def test_takes_a_sentencepiece_model_with_other_ids(corpus, tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines_of(corpus / "train.en") + lines_of(corpus / "train.de")),
        model_writer=model,
        vocab_size=150,
        pad_id=3,
        minloglevel=2,
    )
    (tmp_path / "given.model").write_bytes(model.getvalue())
    lockstep(
        *training(corpus, tmp_path, "--spm-model", tmp_path / "given.model", "--max-updates", 1)
    )
    assert (tmp_path / "model/source.spm").read_bytes() == model.getvalue()
    lockstep("average", tmp_path, "--out", tmp_path / "model")
    assert lockstep("translate", "--model", tmp_path / "model", text="Anna\n")[0].count("\n") == 1


def test_refuses_to_resume_with_other_settings_or_data(corpus, baseline):
    before = weights(baseline)
    for flags, named in [
        (("--dropout", 0.1), "--dropout was '0.3'"),
        (("--target", corpus / "train.en"), "corpora.1.hash was"),
        (("--attention-dropout", 0.1), "--attention-dropout was 'not set' and is now '0.1'"),
        (("--lr", 0.5), "optimizer.lr was"),
        (("--spm-model", RELEASED / "model/source.spm"), "vocabulary.hash was"),
    ]:
        assert named in lockstep(*training(corpus, baseline, *RECIPE, *flags), code=2)[1]
    assert weights(baseline) == before


TEXT = [RELEASED / "source.txt", RELEASED / "target.txt"]
EXPERIMENTS = {
    "program, plain": [
        *["--source", TEXT[0], "--target", TEXT[1], "--spm-model", RELEASED / "model/source.spm"]
    ],
    "program, fine-tuning": [
        *[
            "--source",
            *TEXT,
            TEXT[0],
            "--target",
            TEXT[1],
            TEXT[1],
            TEXT[0],
            "--weights",
            2,
            1,
            0.5,
        ],
        *["--valid-source", TEXT[0], "--valid-target", TEXT[1], "--best-metric", "bleu"],
        *["--init-from", RELEASED / "model", "--lr-scheduler", "cosine", "--warmup-updates", 0],
        *["--attention-dropout", 0.2, "--optimizer", "nag"],
    ],
}


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_records_an_experiment_as_stored_runs_do(tmp_path, name):
    """format_1_test.cpp shows that the same commands' sentences of format 1 become these fields."""
    lockstep("train", *EXPERIMENTS[name], "--max-updates", 1, "--devices", "cpu", "--out", tmp_path)
    manifest = json.loads((tmp_path / "checkpoints/update-00000001/manifest.json").read_text())
    stored = json.loads((RELEASED.parent / "format-2/experiments.json").read_text())[name]
    assert {
        part: manifest["sections"][part] for part in ["options", "trainer", "settings"]
    } == stored


BAD_INPUT = [
    (["--lerning-rate", "1"], "unknown flag '--lerning-rate'; did you mean '--lr'"),
    (["--max_epoch=1"], "unknown flag '--max_epoch'; did you mean '--max-epochs'"),
    (["-seed", "1"], "unknown flag '-seed'; did you mean '--seed'"),
    (["--zzz"], "unknown flag '--zzz'; see 'lockstep train --help'"),
    (["--source", "short", "short"], "each --source needs one --target"),
    (["--weights", "1", "2"], "one number for each of the 1 corpora"),
    (["--weights", "0"], "--weights must be a number above 0"),
    (["--tsv", "short"], "line 1 of short has 0 tabs"),
    (["--tsv", "columns"], "line 2 of columns has 2 tabs; .* with --tsv-fields"),
    (["--tsv", "columns", "--tsv-fields", "2"], "--tsv-fields must be .* not '2'"),
    (["--tsv-header"], "have no effect without a TSV"),
    (["--encoding", "czech"], "--encoding must name an encoding, .* not 'czech'"),
    (["--tsv", "empty"], "empty is empty"),
    (["--init-from", "model", "--arch", "base"], "--arch has no effect with --init-from"),
    (["--best-metric", "bleu", "--valid-beam", "0"], "needs a --valid-beam"),
    (["stray"], "unexpected argument 'stray'"),
    (["--lr"], "--lr needs a value"),
    (["--spm-model", "--seed"], "--spm-model needs a value"),
    (["--lr", "fast"], "--lr must be a number above 0, not 'fast'"),
    (["--lr", "nan"], "--lr must be"),
    (["--dropout", "1"], "--dropout must be"),
    (["--max-tokens", "1e3"], "--max-tokens must be a whole number"),
    (["--replicas", "-1"], "--replicas must be"),
    (["--arch", "huge"], "one of tiny, small, base, big, not 'huge'"),
    (["--devices", "gpu"], "not 'gpu'"),
    (["--devices", "99"], "GPU 99"),
    (["--precision", "fp8"], "one of fp32, tf32, bf16, fp16, not 'fp8'"),
    (["--fp16-init-scale", "8"], "only --precision fp16"),
    (["--momentum", "0.5"], "--momentum has no effect without --optimizer sgd or nag"),
    (["--optimizer", "sgd", "--adam-eps", "1"], "the --adam flags have no effect"),
    (["--sync-freq", "2"], "--sync-freq has no effect without --sync local or --sync gossip"),
    (["--sync", "async", "--compress", "fp16"], "cannot compress"),
    (["--sync", "local", "--replicas", "3", "--batches-per-update", "2"], "at least 3 batches"),
    (["--adaptive-batch"], "and --max-batches-per-update must be given together"),
    (["--base-batches-per-update=1", "--lr-scheduler=cosine", "--max-updates=5"], "scaled batch"),
    (["--vocab-size", "5"], "--vocab-size 5"),
    (["--max-tokens", "2"], "over 2 tokens"),
    (["--lr-scheduler", "cosine", "--max-updates", "5"], "cannot warm up for 400"),
    (["--source", "missing.en"], "missing.en: No such file"),
    (["--valid-target", "missing.de"], "missing.de: No such file"),
    (["--source", "."], "Is a directory"),
    (["--spm-model", "/dev/zero"], "/dev/zero: File too large"),
    (["--spm-model", "short"], "short is not a SentencePiece model"),
    (["--target", "short"], "short has 1 lines but .*train.en has 90"),
    (["--valid-source", "short"], "valid.de has 11 lines but short has 1"),
    (["--source", "empty", "--target", "empty"], "are empty"),
    (["--source", "blank", "--target", "blank"], "blank and blank"),
    (["--target", "latin1"], "line 2 of latin1 is not valid UTF-8; .* with --encoding"),
    (["--out", "short/run"], "short is not a directory"),
    (["--out", "."], "would replace its 'model'"),
]


@pytest.mark.parametrize(("flags", "cause"), BAD_INPUT, ids=[" ".join(f) for f, _ in BAD_INPUT])
def test_bad_input_is_named_before_training_starts(corpus, tmp_path, monkeypatch, flags, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    files = {"short": b"one\n", "empty": b"", "blank": b"\n \n", "latin1": b"eins\nf\xfcnf\n"}
    files["columns"] = b"one\teins\ntwo\tzwei\t0.9\n"
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    messages = lockstep(*training(corpus, "run", *flags), code=2)[1]
    assert re.search(f"error: .*{cause}", messages), messages
    assert not (tmp_path / "run/metrics.jsonl").exists()


def test_help_and_usage():
    assert all(name in lockstep("--help")[0] for name in ["train", "translate", "score", "doctor"])
    assert re.search(r"--batches-per-update N +.*\(default: 8\)", lockstep("train", "--help")[0])
    assert "no command 'trian'; did you mean 'train'?" in lockstep("trian", code=2)[1]
    assert "--source is required" in lockstep("train", "--out", "run", code=2)[1]


def test_profiles_without_changing_the_bits(corpus, baseline, tmp_path):
    messages = lockstep(*training(corpus, tmp_path, *RECIPE, "--replicas", 2, "--profile"))[1]
    assert weights(tmp_path) == weights(baseline)
    assert re.search(r"^replica 1 +[\d.]+ +6 +[\d.]+  optimizer$", messages, re.M)
    trace = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert {"forward", "exchange", "data", "validation"} <= {event["name"] for event in trace}
