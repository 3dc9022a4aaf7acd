import gzip
import json
import subprocess
import unicodedata

from conftest import RELEASED, command, events, lines_of, lockstep, make_corpus, training, weights


def messy(lines):
    """The same sentences, saved in every odd way at once."""
    gaps = ["\t", "\r", "\u2028", "\x85", "\0", "  ", "\xa0"]
    odd = [f"\ufeff {line.replace(' ', gaps[i % 7])} " for i, line in enumerate(lines)]
    return gzip.compress(unicodedata.normalize("NFD", "\r\n".join(odd)).encode("utf-16"))


def test_train_gives_the_same_weights_however_the_text_was_saved(corpus, tmp_path):
    for name in ["train.en", "train.de", "valid.en", "valid.de"]:
        (tmp_path / name).write_bytes(messy(lines_of(corpus / name)))
    brief = ["--max-updates", 2, "--batches-per-update", 2, "--replicas", 1]
    lockstep(*training(corpus, tmp_path / "clean", *brief))
    piped = (tmp_path / "train.de").read_bytes()
    lockstep(*training(tmp_path, tmp_path / "messy", *brief, "--target", "-"), text=piped)
    for name in ["model/model.safetensors", "cache/train.tokens", "cache/valid.tokens"]:
        assert (tmp_path / "messy" / name).read_bytes() == (tmp_path / "clean" / name).read_bytes()


def test_tab_separated_pairs_and_several_corpora_train_as_one_pair_of_files(corpus, tmp_path):
    sides = [lines_of(corpus / f"train.{language}") for language in ["en", "de"]]
    for language, lines in zip(["en", "de"], sides, strict=True):
        (tmp_path / f"a.{language}").write_text("\n".join(lines[:20]))
        (tmp_path / f"b.{language}").write_text("\n".join(lines[20:50]))
    table = "".join(f"{en}\t{de}\t\r\n" for en, de in zip(*sides, strict=True)).splitlines(True)
    brief = ["--spm-model", RELEASED / "model/source.spm", "--max-updates", 2, "--replicas", 1]
    brief += ["--batches-per-update", 1, "--max-tokens", 200]
    parts = ["--source", tmp_path / "a.en", tmp_path / "b.en", "--tsv", "-"]
    parts += ["--target", tmp_path / "a.de", "--target", tmp_path / "b.de"]
    lockstep(*training(corpus, tmp_path / "whole", *brief))
    lockstep(*training(corpus, tmp_path / "parts", *brief, *parts), text="".join(table[50:]) + "\n")
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    assert events(tmp_path / "parts", "data") == [{"event": "data", "pairs": 90, "skipped": 1}]


def test_weights_say_how_often_an_epoch_takes_each_corpus(tmp_path):
    table = tmp_path / "pairs.tsv"
    table.write_text("The dog\tDer Hund\n" * 8)
    flags = ["--init-from", RELEASED / "model", "--tsv", table, table, "--valid-tsv", table]
    flags = ["train", *flags, "--devices", "cpu", "--out", tmp_path, "--max-epochs", 1]
    summary = lockstep(*flags, "--weights", 3, 0.25)[1]
    assert "weight 3, for 92.3% of an epoch" in summary
    assert "weight 0.25, for 7.69% of an epoch" in summary
    assert sum(event["sentences"] for event in events(tmp_path, "update")) == 26
    assert events(tmp_path, "validation")[0]["sentences"] == 8
    assert "corpora.2.weight was '0.25'" in lockstep(*flags, "--weights", 3, 0.5, code=2)[1]


def test_a_released_model_translates_as_it_did_however_the_text_was_saved():
    lines = lines_of(RELEASED / "source.txt")
    for text in ["\n".join(lines), messy(lines)]:
        output = lockstep("translate", "--model", RELEASED / "model", text=text)[0]
        assert output.splitlines() == lines_of(RELEASED / "target.txt")


def test_score_reads_both_sides_however_they_were_saved(corpus, tmp_path):
    lines = lines_of(corpus / "train.de")
    (tmp_path / "messy").write_bytes(messy(lines))
    for reference, text in [
        (tmp_path / "messy", "\n".join(lines)),
        (corpus / "train.de", messy(lines)),
    ]:
        scores = json.loads(lockstep("score", "--json", "--reference", reference, text=text)[0])
        assert [round(score, 9) for score in scores.values()] == [100, 100]


def test_three_sentences_train_on_four_replicas_and_validation_counts_each_sentence(tmp_path):
    corpus = make_corpus(tmp_path, pairs=3, held_out=1014)
    for language in ["en", "de"]:
        with (corpus / f"valid.{language}").open("a") as file:
            file.write("Anna " * 1100 + "\n")
    validations = []
    for replicas in [4, 1]:
        run = tmp_path / str(replicas)
        flags = ["--max-tokens", 1024, "--max-epochs", 1, "--replicas", replicas]
        messages = lockstep(*training(corpus, run, *flags))[1]
        assert messages.index("the first at line 1,015 of") < messages.index("replicas:")
        assert events(run, "update")[0]["sentences"] == 3
        validations += events(run, "validation")
    assert validations[0]["sentences"] == 1014
    assert validations[0] == validations[1]


def test_a_line_without_end_is_refused(tmp_path):
    with subprocess.Popen("yes | tr -d '\\n'", shell=True, stdout=subprocess.PIPE) as endless:
        arguments = command("train", "--source", "-", "--target", "/dev/null", "--out", tmp_path)
        done = subprocess.run(arguments, stdin=endless.stdout, capture_output=True, timeout=60)
    assert done.returncode == 2
    assert b"line 1 of the standard input is over the limit" in done.stderr
