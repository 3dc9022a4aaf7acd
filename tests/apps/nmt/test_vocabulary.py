"""What a vocabulary does to text, as SentencePiece's own package and Transformers see it."""

import json
import re
import shutil

import pytest
import sentencepiece
from conftest import RELEASED, fine_tuning, lines_of, lockstep, training, weights

BRIEF = ["--max-updates", 1, "--batches-per-update", 1, "--devices", "cpu", "--replicas", 1]
CZECH = ["Medvěd jí med.", "Příliš žluťoučký kůň.", "Ulice je dlouhá."] * 2


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def train_on(folder, sources, targets, *flags, code=0):
    sides = ["--source", write(folder / "s", sources), "--target", write(folder / "t", targets)]
    return lockstep("train", *sides, "--out", folder / "run", *BRIEF, *flags, code=code)[1]


def splitter(run):
    return sentencepiece.SentencePieceProcessor(model_file=str(run / "model/target.spm"))


def test_text_comes_back_as_it_was(tmp_path):
    seen = ["你好，10⁶ m² ทำ ນຳ می\u200cرود ﬁ ½ …", "Ein <s>alter</s> Preis", "a▅b ▁c <unk> <0x41>"]  # noqa: RUF001
    long = ("погода " * 400).strip()
    messages = train_on(tmp_path, ["Hello."] * 4, [*seen, long])
    assert "unknown tokens: 0% of the source, 0% of the target" in messages
    assert "byte tokens" not in messages
    pieces = splitter(tmp_path / "run")
    for line in [*seen, long, "🦊 Ωμέγα"]:
        assert pieces.decode(pieces.encode(line)) == line
    assert pieces.encode("погода", out_type=str) == ["▁погода"]
    assert pieces.encode("a\tb\xa0\u3000c\r\n") == pieces.encode("a b c")
    assert b"/proc" not in pieces.serialized_model_proto()


def test_a_corpus_of_nothing_but_long_lines_trains(tmp_path):
    train_on(tmp_path, ["Hund läuft " * 400], ["Hund läuft " * 400])
    assert splitter(tmp_path / "run").encode("Hund läuft", out_type=str) == ["▁Hund", "▁läuft"]


def test_the_rarest_of_too_many_characters_go_as_bytes(tmp_path):
    han = "".join(map(chr, range(0x4E00, 0x4E00 + 10_000)))
    lines = [han[at : at + 50] + han[-1] for at in range(0, len(han), 50)]
    assert "byte tokens" in train_on(tmp_path, ["Hello."] * len(lines), lines)
    pieces = splitter(tmp_path / "run")
    assert len(pieces) <= 8000
    assert pieces.decode(pieces.encode(lines)) == lines
    assert han[-1] in pieces.encode(f"{han[-2]}{han[-1]}", out_type=str)


def test_coverage_and_symbols_shape_the_vocabulary_and_belong_to_the_run(tmp_path):
    text = [tmp_path, ["aaaa<b>aaaa, ✓ x"] * 9 + ["é"], ["aaaa"] * 10]
    flags = ["--character-coverage", 0.99, "--user-symbols", "<b>,>>cs<<", "✓"]
    train_on(*text, *flags)
    pieces = splitter(tmp_path / "run")
    assert pieces.encode("é<b>>>cs<<✓", out_type=str)[1:] == [
        "<0xC3>",
        "<0xA9>",
        "<b>",
        ">>cs<<",
        "✓",
    ]
    assert "resuming" in lockstep("train", "--config", tmp_path / "run/config.yaml")[1]
    assert "--user-symbols" in train_on(*text, *flags[:-1], code=2)
    assert "--character-coverage" in train_on(*text, *flags[2:], code=2)


def test_a_small_size_stays_the_limit(corpus, tmp_path):
    messages = lockstep(*training(corpus, tmp_path, *BRIEF, "--vocab-size", 100))[1]
    assert "byte pieces need a --vocab-size of 400" in messages
    assert "0% of the source, 0% of the target" in messages
    assert len(splitter(tmp_path)) == 100

    # The run keeps its pieces, which this release might not learn again.
    before = weights(tmp_path)
    (tmp_path / "vocabulary.spm").unlink()
    lockstep(*training(corpus, tmp_path, *BRIEF, "--vocab-size", 100))
    assert weights(tmp_path) == before


def test_a_given_vocabulary_that_cannot_hold_the_corpus_is_refused_with_the_share(tmp_path):
    given = sentencepiece.SentencePieceProcessor(model_file=str(RELEASED / "model/target.spm"))
    tokens = [token for line in given.encode(CZECH) for token in line]
    share = f"{100 * tokens.count(given.unk_id()) / len(tokens):.3g}%"
    text = [tmp_path, lines_of(RELEASED / "source.txt"), CZECH]
    for flags in [
        ["--init-from", RELEASED / "model"],
        ["--spm-model", RELEASED / "model/target.spm"],
    ]:
        refusal = train_on(*text, *flags, code=2)
        assert re.search(f"error: {share} of the target tokens .*--extend-vocab", refusal)

    assert f"warning: {share} of" in train_on(*text, *flags, "--max-unknown", 1)
    assert "resuming" in train_on(*text, *flags)
    shutil.rmtree(tmp_path / "run")
    assert "0% of the source, 0% of the target" in train_on(*text, *flags, "--extend-vocab")
    assert splitter(tmp_path / "run").decode(splitter(tmp_path / "run").encode(CZECH)) == CZECH


def test_a_new_tag_is_refused_or_becomes_one_piece(tmp_path):
    tagged = write(tmp_path / "s", [f">>cs<< {line}" for line in lines_of(RELEASED / "source.txt")])
    arguments = fine_tuning(tmp_path / "run", "--source", tagged, "--max-updates", 1)
    assert "--extend-vocab" in lockstep(*arguments, code=2)[1]
    assert "such as >>cs<<" in lockstep(*arguments, "--max-unknown", 0.9, code=2)[1]
    assert "the vocabulary grew by 1: >>cs<<\n" in lockstep(*arguments, "--extend-vocab")[1]
    old, new = (
        json.loads((f / "model/vocab.json").read_text()) for f in [RELEASED, tmp_path / "run"]
    )
    assert new == old | {">>cs<<": old["<pad>"], "<pad>": old["<pad>"] + 1}


def test_new_pieces_do_not_change_what_a_model_translates(tmp_path):
    flags = ["--target", write(tmp_path / "t", CZECH), "--extend-vocab", "--lr", 1e-30]
    lockstep(*fine_tuning(tmp_path / "run", *flags, "--max-updates", 1))
    output = lockstep(
        "translate", "--model", tmp_path / "run/model", "--input", RELEASED / "source.txt"
    )
    assert output[0].splitlines() == lines_of(RELEASED / "target.txt")


def test_translate_warns_once_of_what_the_model_does_not_know():
    def warnings(*lines):
        messages = lockstep("translate", "--model", RELEASED / "model", text="\n".join(lines))[1]
        return re.sub(".* is cut off .*\n", "", messages)

    assert warnings("The bear.") == ""
    assert re.fullmatch("warning: line 2 has characters .*\n", warnings("The", "🦊", "Ω"))
    assert "line 1 has a language tag" in warnings(">>cs<< The bear.")


REFUSED = [
    (["--user-symbols", "</s>"], "special piece"),
    (["--user-symbols", "two words"], "without spaces"),
    (["--user-symbols", "<b>", "--init-from", RELEASED / "model"], "--extend-vocab adds it"),
    (["--user-symbols", "s", "--init-from", RELEASED / "model"], "an ordinary piece"),
    (["--user-symbols", "a,b,c", "--vocab-size", 6], "no room beside 3 tags and symbols"),
    (["--user-symbols", "Hello.", "Hallo."], "no words"),
    (["--extend-vocab"], "without --init-from or --spm-model"),
    (["--character-coverage", 0.9, "--init-from", RELEASED / "model"], "no effect"),
    (["--character-coverage", 99.95], "above 0 and up to 1"),
    (["--vocab-size", 5], "--vocab-size 5 is too small"),
]


@pytest.mark.parametrize(("flags", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_refuses_by_the_cause(tmp_path, flags, cause):
    assert cause in train_on(tmp_path, ["Hello."], ["Hallo."], *flags, code=2)
