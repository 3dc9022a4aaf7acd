"""That modules of all kinds train as in plain PyTorch, and to the same bits whatever happens."""

import datasets
import peft
import pytest
import tasks
import torch
import transformers
from tasks import After, events, experiment, kill_a_replica

import lockstep
import replay

ZOO = experiment(make_model=tasks.Zoo, clip_norm=0.5, schedule=lockstep.schedule.cosine(2, 8))


def assert_follows_pytorch(arguments):
    """Returns Lockstep's result."""
    recorded, result = replay.record(arguments)
    plain = recorded.initial_model
    losses = replay.plain_losses(arguments, plain, recorded.updates)
    assert [update.loss for update in recorded.updates] == pytest.approx(losses, rel=1e-5)
    ours, theirs = (dict(model.named_parameters()) for model in [result.model, plain])
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-4)
    return result


@pytest.fixture(scope="module")
def zoo():
    return assert_follows_pytorch(ZOO | {"optimizer": lockstep.SGD(0.1, 0.9, weight_decay=0.1)})


def test_the_result_is_the_users_module_with_all_its_state(zoo):
    assert isinstance(zoo.model, tasks.Zoo)
    assert not zoo.model.training
    assert zoo.model.tied.weight is zoo.model.first.weight
    assert zoo.model.unused.tolist() == [1, 1, 1]
    assert zoo.model.rare.tolist() != [1] * 8
    assert zoo.model.norm.num_batches_tracked == zoo.updates == 6
    assert zoo.model.level > 0
    assert zoo.fingerprint == lockstep.fingerprint(zoo.model)


def test_the_bits_are_the_same_on_three_replicas_and_through_a_kill(zoo, tmp_path):
    result = lockstep.fit(
        **ZOO | {"optimizer": lockstep.SGD(0.1, 0.9, weight_decay=0.1), "replicas": 3},
        out=tmp_path,
        bucket_bytes=1,
        snapshot_interval=0,
        callbacks=[After(5, kill_a_replica)],
    )
    assert result.fingerprint == zoo.fingerprint
    assert [event["from_update"] for event in events(tmp_path, "recovery")] == [4]


def test_any_tensor_changes_the_fingerprint():
    model = tasks.Zoo()
    seen = {lockstep.fingerprint(model)}
    for tensor in [model.frozen.bias, model.head.bias, model.norm.running_mean]:
        tensor.data[0] += 1
        seen.add(lockstep.fingerprint(model))
    assert len(seen) == 4


def test_a_loss_may_clear_gradients_and_run_a_backward_pass_of_its_own():
    def adversarial(model, batch):
        noise = torch.zeros_like(batch["input"], requires_grad=True)
        tasks.loss(model, batch | {"input": batch["input"] + noise})[0].backward()
        model.zero_grad()
        return tasks.loss(model, batch | {"input": batch["input"] + 0.1 * noise.grad.sign()})

    assert_follows_pytorch(experiment(loss=adversarial, batches_per_update=1))


def test_lora_trains_on_a_hugging_face_dataset_in_batches_of_tokens():
    def make_model():
        sizes = dict(hidden_size=16, intermediate_size=32, num_attention_heads=2)
        config = transformers.LlamaConfig(
            vocab_size=30, num_hidden_layers=2, tie_word_embeddings=True, **sizes
        )
        base = transformers.LlamaForCausalLM(config)
        base.activation_checkpointing_enable()
        return peft.get_peft_model(base, peft.LoraConfig(lora_dropout=0.1))

    def loss(model, tokens):
        count = int((tokens[:, 1:] > 0).sum())
        return model(tokens, labels=tokens.masked_fill(tokens == 0, -100)).loss * count, count

    def pad(items):
        tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(i["ids"]) for i in items], True)
        assert tokens.numel() <= 40
        return tokens

    rows = {"ids": [[1 + (i * j) % 29 for j in range(3 + i % 7)] for i in range(60)]}
    result = assert_follows_pytorch(
        experiment(
            make_model=make_model,
            loss=loss,
            dataset=datasets.Dataset.from_dict(rows),
            collate_fn=pad,
            batch_size=None,
            max_tokens=40,
            lengths=lambda item: len(item["ids"]),
            optimizer=lockstep.AdamW(0.01, betas=(0.8, 0.9), eps=1e-4),
            replicas=2,
        )
    )
    assert all(p.any() for name, p in result.model.named_parameters() if "lora_B" in name)


def mapping_of(model, name):
    """The file and the offset behind a parameter of the calling process."""
    address = model.get_parameter(name).data_ptr()
    with open("/proc/self/maps") as maps:
        for span, flags, offset, _, inode, *_ in map(str.split, maps):
            begin, end = (int(part, 16) for part in span.split("-"))
            if begin <= address < end:
                return flags[-1], inode, int(offset, 16) + address - begin


def test_frozen_weights_are_shared_and_not_stored_and_must_not_change(tmp_path):
    with lockstep.Coordinator(tasks.Zoo, tasks.loss, replicas=2, devices="cpu") as coordinator:
        first, second = coordinator.call_all(mapping_of, "frozen.weight").result()
        assert first == second
        assert first[0] == "s"
        coordinator.save_checkpoint(tmp_path / "saved")
    for name in ["model", "optimizer"]:
        stored = (tmp_path / f"saved/{name}.safetensors").read_bytes()
        assert b"head.weight" in stored
        assert b"frozen" not in stored

    other = lockstep.Coordinator(tasks.Zoo, tasks.loss, replicas=1, devices="cpu", seed=2)
    with other, pytest.raises(lockstep.UsageError, match="frozen weights of the checkpoint"):
        other.load_checkpoint(tmp_path / "saved")
