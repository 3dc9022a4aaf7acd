"""That the flags reach the scaling. What that does is tested in tests/src/scaling."""

import json
import math

import pytest
from conftest import events, lockstep, training, weights


def test_a_scaled_cosine_follows_the_progress_to_the_recipes_last_epoch(corpus, tmp_path):
    flags = ["--batches-per-update", 6, "--base-batches-per-update", 3, "--lr-scaling", "linear"]
    flags += ["--lr-scheduler", "cosine", "--warmup-updates", 0, "--max-epochs", 1]
    assert " batches | gain" in lockstep(*training(corpus, tmp_path, *flags))[1]
    manifest = json.loads((max((tmp_path / "checkpoints").iterdir()) / "manifest.json").read_text())
    length = int(manifest["sections"]["settings"]["cosine.last_update"])

    progress = 0
    for event in events(tmp_path, "update"):
        assert progress < length
        cosine = (1 + math.cos(math.pi * (math.floor(progress) + 1) / length)) / 2
        assert event["lr"] == pytest.approx(0.001 * max(1, event["batch_count"] / 3) * cosine)
        progress = event["progress"]
    assert progress >= length


def test_replaying_an_adaptive_run_gives_its_bits_on_another_count(corpus, tmp_path):
    """The timing may keep the count at 1, so it is the next test that shows a journal at work."""
    flags = ["--batches-per-update", 1, "--max-updates", 13, "--max-tokens", 32]
    flags += ["--adaptive-batch", "--max-batches-per-update", 2]
    chosen, again = tmp_path / "chosen", tmp_path / "again"
    messages = lockstep(*training(corpus, chosen, *flags, "--replicas", 2))[1]
    assert f"--replay-batch-sizes {chosen}/batch-sizes.jsonl" in messages
    assert [event["update"] for event in events(chosen, "batch_size")] == [12]

    replay = ["--replay-batch-sizes", chosen / "batch-sizes.jsonl", "--replicas", 1]
    lockstep(*training(corpus, again, *flags, *replay))
    assert not events(again, "batch_size")
    assert weights(again) == weights(chosen)
    for name in ["batch_count", "gain", "noise_scale", "progress"]:
        assert len({tuple(e[name] for e in events(run, "update")) for run in [chosen, again]}) == 1


def test_a_replay_takes_the_journals_counts_on_any_replicas(corpus, tmp_path):
    def replay(name, replicas, choices):
        run, journal = tmp_path / name, tmp_path / f"{name}.jsonl"
        lines = [json.dumps({"update": at, "batches": count}) for at, count in choices.items()]
        journal.write_text("\n".join(lines))
        flags = ["--batches-per-update", 1, "--max-updates", 4, "--max-tokens", 32]
        flags += ["--replay-batch-sizes", journal, "--replicas", replicas]
        lockstep(*training(corpus, run, *flags))
        return [event["batch_count"] for event in events(run, "update")], weights(run)

    changing = {1: 1, 2: 3, 4: 2}
    counts, alone = replay("alone", 1, changing)
    assert counts == [1, 3, 3, 2]
    assert replay("shared", 2, changing) == (counts, alone)
    counts, unchanged = replay("unchanged", 1, {1: 1})
    assert counts == [1, 1, 1, 1]
    assert unchanged != alone
