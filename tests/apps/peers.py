"""Holds a model directory to what Transformers and CTranslate2 compute with it."""

import ctranslate2
import pytest
import torch
import transformers
from conftest import SOURCES, TARGETS, events, fine_tuning, lockstep

PLAIN_STEP = ["--optimizer", "sgd", "--momentum", 0, "--lr", 1, "--clip-norm", 0, "--dropout", 0]
PLAIN_STEP += ["--max-updates", 1, "--max-tokens", 1024, "--replicas", 1]


def load(folder):
    model, report = transformers.AutoModelForSeq2SeqLM.from_pretrained(
        folder, dtype=torch.float32, output_loading_info=True
    )
    assert not any(report.values())
    return transformers.AutoTokenizer.from_pretrained(folder), model


def batch_of(tokenizer, sources, targets):
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    batch["labels"].masked_fill_(batch["labels"] == tokenizer.pad_token_id, -100)
    return batch


def logits_of(tokenizer, model, sources, targets):
    """With the labels. Lockstep has no logit for <pad>, so the ids after it move up."""
    batch = batch_of(tokenizer, sources, targets)
    labels, logits, pad = batch["labels"], model(**batch).logits, tokenizer.pad_token_id
    logits = torch.cat([logits[..., :pad], logits[..., pad + 1 :]], -1)
    return logits.transpose(1, 2), labels - (labels > pad).long()


def losses_of(tokenizer, model, sources, targets, smoothing=0.0):
    """Of each token, and how many there are."""
    logits, labels = logits_of(tokenizer, model, sources, targets)
    losses = torch.nn.functional.cross_entropy(
        logits, labels, label_smoothing=smoothing, reduction="none"
    )
    return losses, (labels >= 0).sum()


def scores_of(scratch, sources, targets, *flags):
    (scratch / "targets").write_text("\n".join(targets))
    flags = [*flags, "--score-reference", scratch / "targets"]
    output = lockstep("translate", *flags, text="\n".join(sources))[0]
    return [float(line.split("\t")[2]) for line in output.splitlines()]


def expect_the_same_scores(folder, scratch):
    """On each source with each target, so that unlikely tokens' logits count too."""
    sources = [source for source in [*SOURCES, f">>deu<< {SOURCES[0]} \u2603"] for _ in TARGETS]
    targets = TARGETS * (len(SOURCES) + 1)
    tokenizer, model = load(folder)
    if ">>deu<<" not in tokenizer.get_vocab():
        sources = [source.removeprefix(">>deu<< ") for source in sources]
    given = int(model.generation_config.forced_bos_token_id is not None)
    expected = -losses_of(tokenizer, model, sources, targets)[0][:, given:].sum(1)
    ours = scores_of(scratch, sources, targets, "--model", folder)
    assert ours == pytest.approx(expected.tolist(), rel=2e-5, abs=2e-5)


def expect_the_same_gradients(folder, run, *flags, loss_of=None):
    """`loss_of` gives the summed loss of a tokenizer and a model, if it is not the usual one."""
    lockstep(*fine_tuning(run, *PLAIN_STEP, *flags, model=folder))
    model = load(folder)[1]
    tokenizer, stepped = load(run / "model")
    losses, count = losses_of(tokenizer, model, SOURCES, TARGETS, smoothing=0.1)
    loss = (loss_of(tokenizer, model) if loss_of else losses.sum()) / count
    loss.backward()
    assert events(run, "update")[0]["loss"] == pytest.approx(loss.item(), rel=1e-5)
    table, pad = model.get_input_embeddings().weight, tokenizer.pad_token_id
    table.grad[pad] = 0
    stepped = stepped.state_dict()
    if model.config.model_type == "m2m_100":
        stepped["model.shared.weight"][pad] = table[pad].detach()
    for name, before in model.state_dict(keep_vars=True).items():
        if name == "final_logits_bias":
            assert before[:, :-1].equal(stepped[name][:, :-1])
        elif "embed_positions" not in name:
            torch.testing.assert_close(before - stepped[name], before.grad, rtol=1e-3, atol=5e-6)


def expect_the_same_translations(folder, sources, scratch):
    tokenizer, model = load(folder)
    ours = lockstep("translate", "--model", folder, "--beam", 1, text="\n".join(sources))[0]
    batch = tokenizer(sources, padding=True, return_tensors="pt")
    generated = model.generate(**batch, num_beams=1)
    assert ours.splitlines() == tokenizer.batch_decode(generated, skip_special_tokens=True)

    # What ct2-transformers-converter runs.
    ctranslate2.converters.TransformersConverter(str(folder)).convert(str(scratch / "ct2"))
    pieces = [tokenizer.convert_ids_to_tokens(tokenizer.encode(source)) for source in sources]
    tag = model.generation_config.forced_bos_token_id
    prefixes = None if tag is None else [tokenizer.convert_ids_to_tokens([tag])] * len(sources)
    results = ctranslate2.Translator(str(scratch / "ct2")).translate_batch(
        pieces, target_prefix=prefixes, beam_size=1
    )
    ids = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
    assert ours.splitlines() == tokenizer.batch_decode(ids, skip_special_tokens=True)
    return ours.splitlines()
