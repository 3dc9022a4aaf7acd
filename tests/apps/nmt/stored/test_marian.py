"""Post-norm models out to Transformers and CTranslate2, and in from Transformers."""

import io
import json
import shlex
import shutil

import pytest
import sentencepiece
import torch
import transformers
from conftest import RELEASED, SOURCES, TARGETS, events, fine_tuning, lines_of, lockstep
from peers import (
    batch_of,
    expect_the_same_gradients,
    expect_the_same_scores,
    expect_the_same_translations,
    load,
    losses_of,
)
from safetensors.torch import load_file, save_file


def write_foreign_model(folder, zero_pad=True, dtype=torch.float32, **sizes):
    """As OPUS-MT's are: a SentencePiece model a side, one table for both, and a bias."""
    folder.mkdir()
    pieces = {"</s>": 0, "<unk>": 1, ">>deu<<": 2}
    for side, lines in [("target", TARGETS), ("source", SOURCES)]:
        file = io.BytesIO()
        options = {"vocab_size": 50, "hard_vocab_limit": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines), model_writer=file, **options
        )
        (folder / f"{side}.spm").write_bytes(file.getvalue())
        splitter = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
        for number in range(3, len(splitter)):
            pieces.setdefault(splitter.id_to_piece(number), len(pieces))
    pad = pieces["<pad>"] = len(pieces)
    (folder / "vocab.json").write_text(json.dumps(pieces))
    files = [str(folder / name) for name in ["source.spm", "target.spm", "vocab.json"]]
    transformers.MarianTokenizer(*files).save_pretrained(folder)

    config = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 1, "init_std": 0.3}
    config |= {"encoder_ffn_dim": 24, "decoder_ffn_dim": 40, "max_position_embeddings": 128}
    config |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    ids = {"vocab_size": pad + 1, "pad_token_id": pad, "decoder_start_token_id": pad}
    torch.manual_seed(1)
    model = transformers.MarianMTModel(transformers.MarianConfig(**config | sizes | ids))
    with torch.no_grad():
        for tensor in [model.final_logits_bias, *model.parameters()]:
            tensor += 0.1 * torch.randn_like(tensor) * (tensor.requires_grad or tensor.size(0) == 1)
        model.get_input_embeddings().weight[pad] *= not zero_pad
    model.to(dtype).save_pretrained(folder)
    return folder


def test_our_model_computes_and_translates_the_same_in_all_three(learned, tmp_path):
    folder, sources = learned / "run/model", lines_of(learned / "valid.en")
    tokenizer, model = load(folder)
    theirs = model(**batch_of(tokenizer, sources, lines_of(learned / "valid.de"))).loss
    ours = events(learned / "run", "validation")[-1]
    assert ours["nll"] / ours["tokens"] == pytest.approx(theirs.item(), rel=2e-5)
    expect_the_same_scores(folder, tmp_path)
    expect_the_same_gradients(folder, tmp_path / "run")
    expect_the_same_translations(folder, sources, tmp_path)


@pytest.mark.parametrize(
    "options",
    [
        {"activation_function": "swish", "scale_embedding": True, "dtype": torch.float16},
        {"activation_function": "gelu", "zero_pad": False, "decoder_attention_heads": 4},
        {"activation_function": "gelu_new", "encoder_attention_heads": 8, "dtype": torch.bfloat16},
    ],
    ids=lambda options: options["activation_function"],
)
def test_a_model_that_transformers_wrote_has_its_scores_and_gradients(tmp_path, options):
    folder = write_foreign_model(tmp_path / "foreign", **options)
    expect_the_same_scores(folder, tmp_path)
    expect_the_same_gradients(folder, tmp_path / "run")


def test_fine_tunes_such_a_model_across_a_stop_for_all_three(tmp_path):
    folder = write_foreign_model(
        tmp_path / "foreign", activation_function="swish", scale_embedding=True, init_std=0.05
    )
    flags = ["--lr", 0.01, "--dropout", 0, "--max-tokens", 1024, "--replicas", 1, "--valid-beam", 0]
    arguments = fine_tuning(tmp_path / "run", *flags, model=folder)
    lockstep(*arguments, "--max-updates", 2)
    assert "resuming" in lockstep(*arguments, "--max-updates", 80)[1]
    assert expect_the_same_translations(tmp_path / "run/model", SOURCES, tmp_path) == TARGETS
    assert (
        "initial_weights.hash" in lockstep(*arguments, "--init-from", RELEASED / "model", code=2)[1]
    )
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"activation_function": "relu"}))
    assert "activation was 'swish' and is now 'relu'" in lockstep(*arguments, code=2)[1]
    assert "would replace" in lockstep(*arguments, "--init-from", tmp_path / "run/best", code=2)[1]


def test_an_extended_model_learns_a_new_language_for_all_three(tmp_path):
    folder = write_foreign_model(
        tmp_path / "foreign", activation_function="swish", scale_embedding=True, init_std=0.05
    )
    sources = [f">>ces<< {line}" for line in SOURCES[:3]]
    targets = ["Medvěd jí med.", "Dvanáct medvědů spí.", "Ulice je dlouhá."]
    flags = [
        "--extend-vocab",
        "--lr",
        0.01,
        "--dropout",
        0,
        "--max-tokens",
        1024,
        "--valid-beam",
        0,
    ]
    for side, lines in [("source", sources), ("target", targets)]:
        (tmp_path / side).write_text("\n".join(lines))
        flags += [f"--{side}", tmp_path / side]
    arguments = fine_tuning(tmp_path / "run", *flags, model=folder)
    lockstep(*arguments, "--max-updates", 2)
    assert "resuming" in lockstep(*arguments, "--max-updates", 100)[1]
    assert expect_the_same_translations(tmp_path / "run/model", sources, tmp_path) == targets


def test_bytes_and_text_that_looks_special_are_the_same_in_all_three(tmp_path):
    sources = ["one </s> <pad>", "two\xa0m² 🦊", "three <unk>"]
    targets = ["你好，10⁶ ทำ", "<s>alt</s> ▅ <unk>", "می\u200cرود ½"]  # noqa: RUF001
    flags = ["--out", tmp_path / "run", "--devices", "cpu", "--character-coverage", 0.8]
    flags += ["--max-updates", 60, "--warmup-updates", 10, "--lr", 0.002, "--dropout", 0]
    for side, lines in [("source", sources), ("target", targets)]:
        (tmp_path / side).write_text("\n".join(lines))
        flags += [f"--{side}", tmp_path / side]
    assert "byte tokens" in lockstep("train", *flags, "--batches-per-update", 1)[1]
    model = tmp_path / "run/model"
    assert expect_the_same_translations(model, sources, tmp_path) == targets
    flags = ["--model", model, "--input", tmp_path / "source", "--score-reference", "-"]
    output = lockstep("translate", *flags, text="\n".join(targets[::-1]))[0]
    expected = -losses_of(*load(model), sources, targets[::-1])[0].sum(1)
    ours = [float(line.split("\t")[2]) for line in output.splitlines()]
    assert ours == pytest.approx(expected.tolist(), rel=1e-4)


def test_a_learned_vocabulary_keeps_language_tags_for_transformers(tmp_path):
    sources = [
        f">>{tag}<< {line}" for tag, line in zip(["deu", "gsw_CH"] * 3, SOURCES, strict=True)
    ]
    (tmp_path / "tagged").write_text("\n".join(sources))
    text = ["--source", tmp_path / "tagged", "--target", RELEASED / "target.txt"]
    lockstep("train", *text, "--out", tmp_path, "--devices", "cpu", "--max-updates", 1)
    tokenizer = transformers.MarianTokenizer.from_pretrained(tmp_path / "model")
    assert tokenizer.convert_ids_to_tokens(tokenizer.encode(sources[1]))[0] == ">>gsw_CH<<"
    expect_the_same_scores(tmp_path / "model", tmp_path)


def test_takes_the_tensors_that_older_files_repeat(tmp_path):
    folder = shutil.copytree(RELEASED / "model", tmp_path / "model")
    tensors = {name: tensor.clone() for name, tensor in load(folder)[1].state_dict().items()}
    assert {"lm_head.weight", "model.encoder.embed_positions.weight"} <= set(tensors)
    del tensors["model.shared.weight"]
    save_file(tensors, folder / "model.safetensors")
    output = lockstep("translate", "--model", folder, text="\n".join(SOURCES))[0]
    assert output.splitlines() == TARGETS


BIAS = "model.encoder.layers.0.fc1.bias"
UNSUPPORTED = [
    ("config.json", {"model_type": "bart"}, 'model_type = "bart"'),
    ("config.json", {"activation_function": "mish"}, 'activation_function = "mish"'),
    ("config.json", {"share_encoder_decoder_embeddings": False}, "share_encoder_decoder"),
    ("config.json", {"tie_word_embeddings": False}, "tie_word_embeddings = false"),
    ("config.json", {"normalize_before": True}, "normalize_before = true"),
    ("config.json", {"pad_token_id": 3}, "pad_token_id = 3"),
    ("config.json", {"d_model": "16"}, 'd_model = "16"'),
    ("config.json", {"decoder_attention_heads": 3}, "decoder_attention_heads = 3"),
    ("config.json", {"encoder_ffn_dim": 8}, "fc1.weight has the shape [16, 16]"),
    ("config.json", {"decoder_layers": 2}, "no tensor 'model.decoder.layers.1."),
    ("tokenizer_config.json", {"separate_vocabs": True}, "separate_vocabs"),
    ("vocab.json", {"new": 61}, "gives 'new' the id 61"),
    ("model.safetensors", {BIAS: torch.zeros(16, dtype=torch.int8)}, "save it unquantized"),
    ("model.safetensors", {BIAS: torch.full([16], torch.nan)}, "holds a NaN"),
    ("model.safetensors", {"lm_head.weight": torch.zeros(61, 16)}, "lm_head.weight is not tied"),
    ("model.safetensors", {"model.encoder.embed_positions.weight": torch.ones(9, 16)}, "sines"),
    ("model.safetensors", {"model.encoder.layer_norm.bias": torch.ones(16)}, "no place for"),
]


@pytest.mark.parametrize(("name", "change", "cause"), UNSUPPORTED, ids=[u[2] for u in UNSUPPORTED])
def test_refuses_what_it_cannot_compute_by_its_key(tmp_path, name, change, cause):
    path = shutil.copytree(RELEASED / "model", tmp_path / "model") / name
    if path.suffix == ".json":
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    else:
        save_file(load_file(RELEASED / "model" / name) | change, path)
    assert cause in lockstep(*fine_tuning(tmp_path / "run", model=path.parent), code=2)[1]


def test_tells_how_to_convert_another_weight_format(tmp_path, monkeypatch):
    folder = shutil.copytree(RELEASED / "model", tmp_path / "Anna's model")
    torch.save(load(folder)[1].state_dict(), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    refusal = lockstep("translate", "--model", folder, code=2)[1]
    _, _, program, argument = shlex.split(refusal.partition("convert it with: ")[2])
    monkeypatch.setattr("sys.argv", ["-c", argument])
    exec(program)
    assert lockstep("translate", "--model", folder, text=SOURCES[0])[0] == f"{TARGETS[0]}\n"

    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-1])
    assert "not a valid safetensors file" in lockstep("translate", "--model", folder, code=2)[1]
