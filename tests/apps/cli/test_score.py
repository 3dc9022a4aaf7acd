import json
import random
import unicodedata

import pytest
import sacrebleu
from conftest import RELEASED, events, fine_tuning, lines_of, lockstep
from sacrebleu.tokenizers import tokenizer_zh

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


def random_unicode(seed, unassigned):
    """Lines in the form that the reader gives them. Many characters lie at the ends of the ranges
    that `zh` tests for, and only those may be `unassigned` in Python's Unicode."""
    rng = random.Random(seed)
    ends = [ord(end[0]) for pair in tokenizer_zh._UCODE_RANGES for end in pair] + [0x20000]
    edges = [chr(end + step) for end in ends for step in [-1, 0, 1]]
    edges = [each for each in edges if unassigned or unicodedata.category(each) != "Cn"]
    anywhere = (chr(rng.randrange(1, rng.choice([0x3400, 0x20000]))) for _ in range(4000))
    known = [each for each in anywhere if unicodedata.category(each) not in {"Cn", "Cs"}]
    pools = [edges, known, FRAGMENTS, [*"0123456789٣½², .-'«»。、€+"], [*"abc今天かなไทย"]]

    def piece():
        return rng.choice(rng.choice(pools))

    def tidy(pieces):
        return " ".join(unicodedata.normalize("NFC", "".join(pieces)).replace("\ufeff", "").split())

    references = [[piece() for _ in range(rng.randrange(40))] for _ in range(600)]
    hypotheses = [[old if rng.random() < 0.9 else piece() for old in line] for line in references]
    return [tidy(line) for line in hypotheses], [tidy(line) for line in references]


@pytest.mark.parametrize("tokenize", ["13a", "intl", "zh", "char"])
@pytest.mark.parametrize("lowercase", [False, True])
def test_each_tokenizer_equals_sacrebleu_on_any_script(tmp_path, tokenize, lowercase):
    # The classes of `intl` depend on the version of Unicode.
    hypotheses, references = random_unicode(seed=int(lowercase), unassigned=tokenize != "intl")
    (tmp_path / "ref").write_text("\n".join(references) + "\n")
    flags = ["--reference", tmp_path / "ref", "--tokenize", tokenize, f"--lowercase={lowercase}"]
    ours = json.loads(lockstep("score", *flags, "--json", text="\n".join(hypotheses) + "\n")[0])
    theirs = sacrebleu.BLEU(tokenize=tokenize, lowercase=lowercase)
    assert ours["bleu"] == pytest.approx(theirs.corpus_score(hypotheses, [references]).score, 1e-12)


@pytest.mark.parametrize(
    ("line", "chosen", "advice"),
    [
        ("今天早上我们去公园跑步。", "13a", "zh"),
        ("今天早上我们去公园跑步。", "none", "zh"),
        ("我们用 Lockstep 训练了一个模型。", "intl", "zh"),
        ("今朝、私たちは公園へ走りに行きました。", "zh", "char"),
        ("เช้านี้เราไปวิ่งที่สวนสาธารณะ", "13a", "char"),
        ("今天 早上 我们 去 公园 跑步 。", "none", None),
        ("오늘 아침 우리는 공원에 갔다.", "13a", None),
        ("The capital is called 北京 there.", "13a", None),
    ],
)
def test_warns_once_if_the_references_need_another_tokenizer(tmp_path, line, chosen, advice):
    (tmp_path / "ref").write_text(text := f"{line}\n" * 3)
    score = ["score", "--reference", tmp_path / "ref", "--tokenize"]
    if advice:
        (warning,) = lockstep(*score, chosen, text=text)[1].splitlines()
        assert warning.endswith(f"use --tokenize {advice}")
    assert lockstep(*score, advice or chosen, text=text) == ("BLEU 100.00\nchrF 100.00\n", "")


def test_validation_takes_a_tokenizer_and_warns_once(tmp_path):
    sources, targets = (lines_of(RELEASED / f"{side}.txt")[:3] for side in ["source", "target"])
    references = [f"{line[:9]}今天早上我们去公园跑步" for line in targets]
    (tmp_path / "en").write_text("\n".join(sources))
    (tmp_path / "zh").write_text("\n".join(references))
    flags = ["--valid-source", tmp_path / "en", "--valid-target", tmp_path / "zh"]
    flags += ["--max-updates", 2, "--valid-interval-updates", 1]
    messages = lockstep(*fine_tuning(tmp_path / "plain", *flags))[1]
    assert messages.count("use --valid-tokenize zh") == 1

    run = tmp_path / "run"
    assert "BLEU will" not in lockstep(*fine_tuning(run, *flags, "--tokenize", "char"))[1]
    translations = [event["translation"] for event in events(run, "sample")[-3:]]
    expected = sacrebleu.corpus_bleu(translations, [references], tokenize="char").score
    assert events(run, "validation")[-1]["bleu"] == pytest.approx(expected)
    assert expected > 0
