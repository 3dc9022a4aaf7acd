"""Translating with a shortlist, against Transformers with the other tokens suppressed."""

import collections

import pytest
import torch
from conftest import RELEASED, SOURCES, TARGETS, lockstep
from peers import load

MODEL = RELEASED / "model"
TEXT = "\n".join(SOURCES)


def translate(*flags, text=TEXT, code=0):
    return lockstep("translate", "--model", MODEL, *flags, text=text, code=code)


@pytest.mark.parametrize("size", [0, 6])
def test_a_search_finds_what_transformers_does_among_the_most_frequent_pieces(size, tmp_path):
    (tmp_path / "a").write_text("\n".join(TARGETS[:2]))
    (tmp_path / "b").write_text(TARGETS[2])
    flags = ["--shortlist", tmp_path / "a", tmp_path / "b", "--shortlist-size", size]
    output, log = translate(*flags, "--beam", 1, "--n-best", 1, "--max-length", 10)
    ours = [line.split("\t") for line in output.splitlines()]

    tokenizer, model = load(MODEL)
    lines = tokenizer(text_target=TARGETS[:3], add_special_tokens=False).input_ids
    counts = collections.Counter(sorted(token for line in lines for token in line))
    kept = {token for token, _ in counts.most_common(size or None)} | {tokenizer.eos_token_id}
    assert f"the shortlist has {len(kept) - 1} of the model's 60 pieces" in log
    for source, (_, _, log_probability, text) in zip(SOURCES, ours, strict=True):
        theirs = model.generate(
            **tokenizer(source, return_tensors="pt"),
            num_beams=1,
            max_new_tokens=10,
            forced_eos_token_id=None,
            suppress_tokens=sorted(set(range(model.config.vocab_size)) - kept),
            output_scores=True,
            return_dict_in_generate=True,
        )
        assert (
            text.split() == tokenizer.decode(theirs.sequences[0], skip_special_tokens=True).split()
        )
        expected = torch.cat(theirs.scores).log_softmax(1).max(1).values.sum().item()
        assert float(log_probability) == pytest.approx(expected, abs=1e-4)
    assert ours[3][3] != TARGETS[3]


def test_a_sample_keeps_to_the_shortlist_and_to_the_least_length(tmp_path):
    (tmp_path / "text").write_text("The is")  # Each of these words is one piece.
    flags = ["--shortlist", tmp_path / "text", "--sampling", "--temperature", 1000]
    output = translate(*flags, "--min-length", 3, "--n-best", 20, "--replicas", 2)[0]
    samples = [line.split("\t")[3].split() for line in output.splitlines()]
    assert {word for sample in samples for word in sample} == {"The", "is"}
    assert min(map(len, samples)) == 3


def test_a_long_job_does_not_go_on_with_another_shortlist(tmp_path):
    flags = ["--output", tmp_path / "out", "--buffer-size", 2, "--shortlist", tmp_path / "text"]
    (tmp_path / "text").write_text("\n".join(TARGETS))
    assert "line 7" in translate(*flags, text=TEXT.encode() + b"\n\xff", code=2)[1]
    (tmp_path / "text").write_text(TARGETS[0])
    assert "another model or shortlist" in translate(*flags, code=2)[1]
    (tmp_path / "text").write_text("\r\n".join(TARGETS[::-1]))
    assert "resuming after line" in translate(*flags)[1]
    assert (tmp_path / "out").read_text().splitlines() == TARGETS


def test_a_shortlist_that_cannot_work_is_refused(tmp_path):
    (tmp_path / "blank").write_text("\n \n")
    for flags, message in [
        (["--shortlist", tmp_path / "blank"], "has no text"),
        (["--shortlist", tmp_path / "absent"], "absent"),
        (["--shortlist", "-"], "cannot both be the standard input"),
        (["--shortlist", "/dev/stdin"], "cannot both be the standard input"),
        (["--shortlist-size", 5], "no effect without --shortlist"),
        (["--shortlist", "a", "--score-reference", "b"], "no effect with --score-reference"),
    ]:
        assert message in translate(*flags, code=2)[1]
