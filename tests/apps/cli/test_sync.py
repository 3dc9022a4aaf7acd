"""That the flags reach the strategies. What those do is tested in tests/replica/sync."""

import json

import pytest
from conftest import events, lockstep, training
from safetensors.numpy import load_file


def train(corpus, run, flags):
    quick = ["--batches-per-update", 2, "--replicas", 2, "--max-updates", 3, "--warmup-updates", 1]
    messages = lockstep(*training(corpus, run, *quick, *flags.split()))[1]
    checkpoint = max((run / "checkpoints").iterdir())
    return messages, checkpoint, json.loads((checkpoint / "manifest.json").read_text())["sections"]


def test_local_sgd_saves_the_mean_and_resumes_on_another_count(corpus, tmp_path):
    flags = "--sync local --sync-freq 2 --compress fp16 --premultiplier 512"
    messages, checkpoint, sections = train(corpus, tmp_path, flags)
    assert "the weights depend on the number of replicas" in messages
    assert sections["options"]["compression"] == "fp16"
    assert sections["platform"]["premultiplier"] == "512"
    assert [e["exchanged_bytes"] > 1e6 for e in events(tmp_path, "update")] == [False, True, False]

    first, second = (
        load_file(checkpoint / f"replica-{rank}.safetensors")["model/embedding"] for rank in [0, 1]
    )
    saved = load_file(tmp_path / "model/model.safetensors")["model.shared.weight"][:-1]
    assert (first != second).any()
    assert (saved == (first + second) / 2).all()

    messages = train(corpus, tmp_path, f"{flags} --replicas 1 --max-updates 4")[0]
    assert "replicas was '2' and is now '1'" in messages


def test_gossip_takes_its_flags(corpus, tmp_path):
    flags = "--sync gossip --sync-freq 1 --gossip-graph ring --gossip-async --comm-streams 2"
    sections = train(corpus, tmp_path, flags)[2]
    names = ["sync", "sync.period", "sync.graph", "sync.overlap"]
    assert [sections["options"][name] for name in names] == ["gossip", "1", "ring", "true"]


def test_async_keeps_to_its_bound(corpus, tmp_path):
    messages = train(corpus, tmp_path, "--sync async --max-staleness 0")[0]
    assert "can end in other weights" in messages
    assert [event["staleness"] for event in events(tmp_path, "update")] == [0, 0, 0]
    assert "warning" not in messages
    messages = train(corpus, tmp_path, "--sync async --max-staleness 1 --max-updates 4")[0]
    assert "warning: --sync async does not correct for stale updates" in messages


def test_topk_sends_its_share_and_saves_the_rest(corpus, tmp_path):
    messages, checkpoint, sections = train(corpus, tmp_path, "--compress topk --topk-ratio 0.05")
    assert "try --adam-beta1 0" in messages
    assert sections["options"]["compression.ratio"] == "0.05"
    elements = sum(each.size for each in load_file(checkpoint / "model.safetensors").values())
    # Each of two replicas gets a value and a place for each element that the other has chosen.
    for event in events(tmp_path, "update"):
        assert event["exchanged_bytes"] == pytest.approx(2 * 8 * 0.05 * elements, rel=0.05)
    assert load_file(checkpoint / "replica-1.safetensors")["sync/embedding.error"].any()
