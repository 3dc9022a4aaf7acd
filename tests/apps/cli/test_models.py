"""What a run does with its weights: validating, averaging and inspecting them."""

import json
import re
import shutil

import numpy
import pytest
from conftest import RELEASED, events, fine_tuning, lockstep, weights
from safetensors.numpy import load_file

# The model learns to copy, and so forgets the translations that it is validated on.
RECIPE = ["--target", RELEASED / "source.txt", "--lr", 0.0025]
RECIPE += ["--max-tokens", 1024, "--ema-decay", 0.5, "--max-updates", 8]
RECIPE += ["--valid-beam", 3, "--valid-tokenize", "none", "--best-metric", "chrf", "--keep-last", 4]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    lockstep(*fine_tuning(folder, *RECIPE, "--replicas", 2))
    return folder


def inspect(path, *flags):
    return json.loads(lockstep("inspect", path, "--json", *flags)[0])


def checkpoint(run, update, name="model"):
    return load_file(run / f"checkpoints/update-{update:08}/{name}.safetensors")


def test_validation_scores_what_translate_and_score_would(run):
    validations = events(run, "validation")
    best = max(validations, key=lambda event: event["chrf"])
    assert 0 < validations[-1]["bleu"] < best["bleu"]
    for name, event in [("model", validations[-1]), ("best", best)]:
        flags = ["--model", run / name, "--beam", 3, "--input", RELEASED / "source.txt"]
        text = lockstep("translate", *flags)[0]
        flags = ["--reference", RELEASED / "target.txt", "--tokenize", "none", "--json"]
        scores = json.loads(lockstep("score", *flags, text=text)[0])
        assert scores == {"bleu": event["bleu"], "chrf": event["chrf"]}


def test_patience_follows_the_best_metric_on_any_replica_count(run, tmp_path):
    messages = lockstep(*fine_tuning(tmp_path, *RECIPE, "--replicas", 1, "--patience", 3))[1]
    scores = [event["chrf"] for event in events(run, "validation")]
    last = next(n for n in range(4, 9) if max(scores[n - 3 : n]) <= max(scores[: n - 3]))
    assert f"out of patience after update {last};" in messages
    assert events(tmp_path, "validation") == events(run, "validation")[:last]


def test_the_model_is_the_moving_average(run):
    before, after = (checkpoint(run, n, "optimizer")["embedding.average"] for n in [7, 8])
    assert after == pytest.approx((before + checkpoint(run, 8)["embedding"]) / 2, abs=1e-6)
    assert (load_file(run / "model/model.safetensors")["model.shared.weight"][:-1] == after).all()


def test_averages_the_last_checkpoints_or_given_ones(run, tmp_path):
    lockstep("average", run, "--last", 3, "--out", tmp_path / "last/model")
    mean = load_file(tmp_path / "last/model/model.safetensors")
    for ours, theirs in [
        ("embedding", "model.shared.weight"),
        ("decoder_0.feed_forward.in.bias", "model.decoder.layers.0.fc1.bias"),
    ]:
        expected = numpy.mean([checkpoint(run, n)[ours] for n in [6, 7, 8]], 0, dtype="float64")
        assert (mean[theirs][: len(expected)] == expected.astype("float32")).all()

    six, seven, eight = sorted((run / "checkpoints").iterdir())[-3:]
    lockstep("average", eight, "--out", f"{tmp_path}/model/")
    assert inspect(tmp_path / "model")["fingerprint"] == inspect(eight)["fingerprint"]
    lockstep("average", "--out", tmp_path / "model", six, seven, tmp_path / "model")
    assert weights(tmp_path) == weights(tmp_path / "last")


def test_a_schedule_free_checkpoint_gives_its_average_as_the_model_does(tmp_path):
    run = tmp_path / "run"
    flags = ["--optimizer", "schedule_free", "--max-updates", 3, "--valid-beam", 0]
    lockstep(*fine_tuning(run, *flags))
    lockstep("average", run, "--last", 1, "--out", tmp_path / "again/model")
    assert weights(tmp_path / "again") == weights(run)
    average = checkpoint(run, 3, "optimizer")["embedding.average"]
    assert numpy.array_equal(
        load_file(run / "model/model.safetensors")["model.shared.weight"][:-1], average
    )
    assert not numpy.array_equal(checkpoint(run, 3)["embedding"], average)


def test_average_names_what_it_cannot_do(run, tmp_path):
    def refusal(*arguments):
        return lockstep("average", "--out", tmp_path / "mean", *arguments, code=2)[1]

    other = shutil.copytree(run / "model", tmp_path / "other")
    (other / "config.json").write_text((other / "config.json").read_text().replace("relu", "gelu"))
    assert "another architecture or vocabulary" in refusal(run, other)
    assert "has only 4 such checkpoints" in refusal(run, "--last", 10)
    assert "holds only weights" in refusal(RELEASED)
    assert "is required" in refusal()
    assert "would remove its" in refusal(run, "--out", run)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.json").write_text("{}")
    assert "would remove its 'config.json'" in refusal(run, "--out", tmp_path / "mine")

    blueprint = shutil.copytree(run, tmp_path / "copy") / "blueprint"
    config = json.loads((blueprint / "config.json").read_text())
    (blueprint / "config.json").write_text(json.dumps(config | {"encoder_ffn_dim": 32}))
    assert "but its config asks for [32, 16]" in refusal(blueprint.parent)
    (blueprint / "vocab.json").write_text((blueprint / "vocab.json").read_text().replace("!", "?"))
    assert "trained with another vocabulary" in refusal(blueprint.parent)
    assert not (tmp_path / "mean").exists()


def test_averages_the_ends_of_epochs_whatever_was_saved_between(tmp_path):
    flags = ["--batches-per-update", 1, "--save-interval-updates", 1, "--keep-last", 0]
    lockstep(*fine_tuning(tmp_path, *flags, "--max-updates", 7, "--valid-beam", 0))
    epochs = {event["epoch"]: event["update"] for event in events(tmp_path, "update")}
    assert list(epochs.values()) == [2, 4, 6, 7]
    arguments = ["average", tmp_path, "--last-epochs", 2, "--out", tmp_path / "mean"]
    assert re.findall(r"update-0*(\d+)", lockstep(*arguments)[1]) == ["4", "6"]
    shutil.rmtree(tmp_path / "checkpoints/update-00000004")
    assert "has only 1 such" in lockstep(*arguments, code=2)[1]


def test_inspects_a_run_a_checkpoint_and_a_model(run):
    facts = inspect(run)
    assert (facts["kind"], facts["updates"], len(facts["checkpoints"])) == ("run", 8, 4)
    assert facts["validation"]["chrf"]["best"] == max(e["chrf"] for e in events(run, "validation"))
    assert facts["newest_checkpoint"]["updates_applied"] == 8
    assert len({facts[name]["fingerprint"] for name in ["model", "best", "newest_checkpoint"]}) == 3

    tensors = checkpoint(run, 8)
    facts = inspect(run / "model", "--tensors")
    assert facts["weights"] == sum(tensor.size for tensor in tensors.values())
    assert facts["tensors"]["embedding"]["shape"] == list(tensors["embedding"].shape)
    assert f"fingerprint: {facts['fingerprint']}\n" in lockstep("inspect", run / "model")[0]
    assert "is not the directory of a run" in lockstep("inspect", run / "cache", code=2)[1]


def test_inspect_shows_the_rest_of_a_damaged_run(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "copy")
    (copy / "checkpoints/update-00000008/model.safetensors").write_text("torn")
    facts = inspect(copy)
    assert "model.safetensors" in facts["newest_checkpoint"]["error"]
    assert facts["model"] == inspect(run)["model"]
