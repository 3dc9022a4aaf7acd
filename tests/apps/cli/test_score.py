import json
import random

import pytest
import sacrebleu
from conftest import lockstep

FRAGMENTS = [
    *["the", "The", "cat", "über", "猫", "😀", "it's", "3", "14", "<skipped>", "&quot;", "&amp;"],
    *["lt;", "&gt;", *'.,..,--!"#$%&()*+/:;<=>?@[\\]^_`{|}~'],
    *[" "] * 20,
    *"\t\r\x0b\x1c\x1f\x85\xa0\u2009\u200b\u2028\u3000",
]

CORNERS = [
    (["the same five words here"], ["the same five words here"]),
    (["nothing in common at all"], ["xyz"]),
    (["too short"], ["too short"]),
    (["a b c d e"], ["a c b e d"]),
    (["a b c d"], ["a b c d e f g h"]),
    (["", "one two three four"], ["lost", "one two three four"]),
    (["extra", "one two three four"], ["", "one two three four"]),
    ([""], [""]),
]


def random_corpus(seed):
    rng = random.Random(seed)
    references = [rng.choices(FRAGMENTS, k=rng.randrange(40)) for _ in range(60)]
    hypotheses = [
        [
            piece if rng.random() < 0.85 else rng.choice(FRAGMENTS)
            for piece in line
            if rng.random() < 0.95
        ]
        for line in references
    ]
    return ["".join(line) for line in hypotheses], ["".join(line) for line in references]


@pytest.mark.parametrize(
    ("hypotheses", "references"), CORNERS + [random_corpus(i) for i in range(5)]
)
def test_equals_sacrebleu(tmp_path, hypotheses, references):
    (tmp_path / "ref").write_bytes("".join(line + "\n" for line in references).encode())
    text = "".join(line + "\n" for line in hypotheses)
    scores = json.loads(lockstep("score", "--reference", tmp_path / "ref", "--json", text=text)[0])
    assert scores == {
        "bleu": pytest.approx(sacrebleu.corpus_bleu(hypotheses, [references]).score, abs=1e-9),
        "chrf": pytest.approx(sacrebleu.corpus_chrf(hypotheses, [references]).score, abs=1e-9),
    }


@pytest.mark.parametrize(
    ("tokenize", "lowercase"), [("13a", False), ("none", False), ("13a", True)]
)
def test_equals_sacrebleu_with_several_references(tmp_path, tokenize, lowercase):
    hypotheses, first = random_corpus(7)
    rng = random.Random(1)
    # Others that are shorter, longer, in capitals or blank.
    references = [first] + [
        [rng.choice([line[:-6], f"{line} the cat", line.upper(), ""]) for line in lines]
        for lines in [hypotheses, first]
    ]
    for lines, odd in zip(
        [hypotheses, *references], ["ΟΔΟΣ Σ ΑΣ'Α İ ẞ", "οδος σ ασ'α i̇ ß", "οδοσ", "i"], strict=True
    ):
        lines.append(odd)
    paths = [tmp_path / str(number) for number in range(3)]
    for path, lines in zip(paths, references, strict=True):
        path.write_bytes("".join(line + "\n" for line in lines).encode())

    flags = ["--reference", *paths[:2], "--tokenize", tokenize, "--reference", paths[2], "--json"]
    text = "".join(line + "\n" for line in hypotheses)
    scores = json.loads(lockstep("score", *flags, f"--lowercase={lowercase}", text=text)[0])
    peers = {
        "bleu": sacrebleu.BLEU(tokenize=tokenize, lowercase=lowercase),
        "chrf": sacrebleu.CHRF(lowercase=lowercase),
    }
    for name, peer in peers.items():
        assert scores[name] == pytest.approx(
            peer.corpus_score(hypotheses, references).score, abs=1e-9
        )


def test_prints_for_people_and_refuses_unequal_files(tmp_path):
    (tmp_path / "ref").write_text("one two three four\n")
    score = ["score", "--reference", tmp_path / "ref"]
    assert lockstep(*score, text="one two three four")[0] == "BLEU 100.00\nchrF 100.00\n"
    assert "standard input has 2 lines but" in lockstep(*score, text="a\nb\n", code=2)[1]
