"""Pre-norm models out to Transformers and CTranslate2, and M2M100 and NLLB in."""

import io
import json

import pytest
import sentencepiece
import torch
import transformers
from conftest import (
    RELEASED,
    SOURCES,
    TARGETS,
    fine_tuning,
    lockstep,
    training,
    training_on_six_pairs,
)
from peers import (
    expect_the_same_gradients,
    expect_the_same_scores,
    expect_the_same_translations,
    scores_of,
)
from safetensors.torch import load_file, save_file
from transformers.models.m2m_100.tokenization_m2m_100 import FAIRSEQ_LANGUAGE_CODES

LANGUAGES = {"m2m100": ["en", "de"], "nllb": ["eng_Latn", "deu_Latn"]}
MEMORIZE = ["--lr", 0.01, "--dropout", 0, "--max-tokens", 256, "--warmup-updates", 5]
MEMORIZE += ["--weights", 200, "--batches-per-update", 1]


def write_multilingual_model(folder, kind):
    """With the ids of the published ones: four special pieces first, and the tags last."""
    folder.mkdir()
    file = io.BytesIO()
    options = {"vocab_size": 70, "model_type": "bpe", "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SOURCES + TARGETS), model_writer=file, **options
    )
    spm = folder / "sentencepiece.bpe.model"
    spm.write_bytes(file.getvalue())
    splitter = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    pieces = [splitter.id_to_piece(number) for number in range(3, len(splitter))]
    special = ["<s>", "<pad>", "</s>", "<unk>"]
    if kind == "m2m100":
        ids = {piece: number for number, piece in enumerate(special + sorted(pieces))}
        (folder / "vocab.json").write_text(json.dumps(ids))
        tags = {
            "additional_special_tokens": [f"__{code}__" for code in FAIRSEQ_LANGUAGE_CODES[kind]]
        }
        tokenizer = transformers.M2M100Tokenizer(str(folder / "vocab.json"), str(spm), **tags)
        size = len(ids) + 100 + tokenizer.num_madeup_words
    else:
        ids = {piece: number for number, piece in enumerate(special + pieces)}
        halves = [(piece[:cut], piece[cut:]) for piece in pieces for cut in range(1, len(piece))]
        merges = [pair for pair in halves if set(pair) <= set(pieces)]
        tokenizer = transformers.NllbTokenizer(ids, merges)
        size = len(tokenizer) + 2
    tokenizer.save_pretrained(folder)

    config = {"d_model": 32, "encoder_layers": 2, "decoder_layers": 2, "init_std": 0.1}
    config |= {"encoder_ffn_dim": 24, "decoder_ffn_dim": 40, "vocab_size": size}
    config |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    torch.manual_seed(1)
    model = transformers.M2M100ForConditionalGeneration(transformers.M2M100Config(**config))
    with torch.no_grad():
        for tensor in model.parameters():
            tensor += 0.05 * torch.randn_like(tensor)
    model.save_pretrained(folder)
    return folder


def test_our_pre_norm_model_computes_and_translates_the_same_in_all_three(tmp_path):
    shape = ["--norm", "pre", "--encoder-layers", 3, "--decoder-layers", 1, "--width", 32]
    shape += ["--ffn-width", 40, "--heads", 2, "--activation", "swish", "--max-updates", 80]
    lockstep(*training_on_six_pairs(tmp_path / "run", *shape, *MEMORIZE))
    folder = tmp_path / "run/model"
    config = transformers.AutoConfig.from_pretrained(folder)
    assert config.architectures == ["M2M100ForConditionalGeneration"]
    assert (config.encoder_layers, config.decoder_layers, config.d_model) == (3, 1, 32)
    assert (config.decoder_ffn_dim, config.encoder_attention_heads) == (40, 2)
    assert config.activation_function == "swish"
    expect_the_same_scores(folder, tmp_path)
    expect_the_same_gradients(folder, tmp_path / "step")
    assert expect_the_same_translations(folder, SOURCES, tmp_path) == TARGETS

    lockstep("average", tmp_path / "run", "--last", 1, "--out", tmp_path / "again")
    for file in folder.iterdir():
        assert file.read_bytes() == (tmp_path / "again" / file.name).read_bytes()


@pytest.mark.parametrize("kind", LANGUAGES)
def test_fine_tunes_a_multilingual_model_for_all_three(tmp_path, kind):
    folder = write_multilingual_model(tmp_path / "foreign", kind)
    source, target = LANGUAGES[kind]
    languages = ["--source-lang", source, "--target-lang", target]
    expect_the_same_gradients(folder, tmp_path / "step", *languages)
    expect_the_same_scores(tmp_path / "step/model", tmp_path)

    flags = [*MEMORIZE, *languages, "--valid-beam", 0, "--max-updates", 100]
    arguments = fine_tuning(tmp_path / "run", *flags, model=folder)
    lockstep(*arguments)
    assert expect_the_same_translations(tmp_path / "run/model", SOURCES, tmp_path) == TARGETS
    short = ["translate", "--model", tmp_path / "run/model", "--shortlist", RELEASED / "target.txt"]
    assert lockstep(*short, text="\n".join(SOURCES))[0].splitlines() == TARGETS
    assert "--target-lang was" in lockstep(*arguments, "--target-lang", source, code=2)[1]
    assert "cannot add" in lockstep(*arguments, "--extend-vocab", code=2)[1]

    translate = ["translate", "--model", folder, "--source-lang", source]
    assert "needs --target-lang" in lockstep(*translate, code=2)[1]
    assert f"'{target}x'" in lockstep(*translate, "--target-lang", f"{target}x", code=2)[1]
    (folder / "sentencepiece.bpe.model").unlink()
    assert "cannot use the model" in lockstep(*translate, code=2)[1]


def test_ignores_stored_positions_and_names_a_tokenizer_setting_that_it_lacks(tmp_path):
    folder = write_multilingual_model(tmp_path / "foreign", "nllb")
    flags = ["--model", folder, "--source-lang", "eng_Latn", "--target-lang", "deu_Latn"]
    without = scores_of(tmp_path, SOURCES, TARGETS, *flags)
    positions = {"model.encoder.embed_positions.weights": torch.ones(1026, 32)}
    save_file(load_file(folder / "model.safetensors") | positions, folder / "model.safetensors")
    assert scores_of(tmp_path, SOURCES, TARGETS, *flags) == without

    settings = json.loads((folder / "tokenizer_config.json").read_text())
    for name, value in [("legacy_behaviour", True), ("language_codes", "wmt21")]:
        (folder / "tokenizer_config.json").write_text(json.dumps(settings | {name: value}))
        assert name in lockstep("translate", *flags, code=2)[1]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--width", 130], "--width 130 must be a multiple of --heads 4 (from --arch tiny)"),
        (["--heads", 7], "--width 128 (from --arch tiny) must be a multiple of --heads 7"),
        (["--width", 9, "--heads", 3], "--width 9 must be even"),
        (["--width", 65536, "--encoder-layers", 200], "lower --width, --ffn-width"),
        (["--decoder-layers", 201], "--decoder-layers must be a whole number from 0 to 200"),
        (["--norm", "pre", "--init-from", RELEASED / "model"], "--norm has no effect"),
    ],
)
def test_refuses_an_impossible_shape_by_its_flags(corpus, tmp_path, flags, words):
    assert words in lockstep(*training(corpus, tmp_path / "run", *flags), code=2)[1]
    assert not (tmp_path / "run").exists()
