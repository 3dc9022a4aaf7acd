"""Runs of 120 updates, held to recorded bits on each instruction set and number of threads.

A change that moves these fingerprints changes the model's arithmetic; see docs/portability.md.
"""

import hashlib
import json
import re

import pytest
from conftest import (
    RELEASED,
    events,
    fine_tuning,
    lockstep,
    training,
    training_on_six_pairs,
    weights,
)

FROM_TEXT = "8fc3ae9f22 d4eb6e0223 c25ebe2b38 8539acb1ef"
FINE_TUNED = "30e442b235 069ad03bc2 785729bfc0 4e1c1d71d3"
STUDENT = "30e442b235 577a7cbbd8 45ef116e59 5fc6ba602f"

# The other libraries' own caps, at their lowest and at AVX2.
OLDEST = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41"}
OLDEST |= {"MKL_ENABLE_INSTRUCTIONS": "SSE4_2"}
OLDEST |= {"GLIBC_TUNABLES": "glibc.cpu.hwcaps=-AVX2,-FMA,-FMA4,-AVX512F"}
MIDDLE = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2"}
MIDDLE |= {"MKL_ENABLE_INSTRUCTIONS": "AVX2"}

# Threads, replicas and caps.
SETTINGS = [(1, 2, {}), (2, 1, OLDEST), (3, 1, MIDDLE)]
FLAGS = ["--max-updates", 120, "--warmup-updates", 20, "--batches-per-update", 2, "--seed", 3]
FLAGS += ["--dropout", 0.1, "--attention-dropout", 0.1, "--activation-dropout", 0.1]
FLAGS += ["--lr", 0.002, "--valid-interval-updates", 60, "--valid-beam", 2]


@pytest.fixture(scope="module")
def instruction_sets():
    report = lockstep("doctor", "--devices", "cpu", "--all-reduce-mb", 1)[0]
    return re.search(r"^CPU ISAs +(.*)", report, re.M)[1].split(", ")


def fingerprint(run, source, machine):
    """Of the vocabulary, the weights, each validation, and translations with their scores."""
    validations = [
        {key: event[key] for key in ["loss", "bleu"]} for event in events(run, "validation")
    ]
    assert len(validations) >= 2
    translate = ["translate", "--model", run / "model", "--input", source, "--devices", "cpu"]
    translations = lockstep(*translate, "--n-best", 2, *machine)[0]
    parts = [(run / "model/source.spm").read_bytes(), weights(run)]
    parts += [json.dumps(validations).encode(), translations.encode()]
    return " ".join(hashlib.sha256(part).hexdigest()[:10] for part in parts)


def machine_flags(monkeypatch, isa, threads, replicas, caps):
    for name, value in caps.items():
        monkeypatch.setenv(name, value)
    return ["--cpu-isa", isa, "--threads", threads, "--replicas", replicas]


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda each: f"{each[0]} threads")
def test_a_run_from_raw_text(tmp_path, corpus, instruction_sets, monkeypatch, setting):
    """Without a fused multiply-add in hardware, `tiny` would take minutes."""
    for isa in [each for each in instruction_sets if each not in ["sse4", "scalar"]]:
        machine = machine_flags(monkeypatch, isa, *setting)
        flags = [*FLAGS, "--max-tokens", 40, "--lr-scheduler", "cosine", *machine]
        lockstep(*training(corpus, tmp_path / isa, *flags))
        assert fingerprint(tmp_path / isa, corpus / "valid.en", machine) == FROM_TEXT, isa


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda each: f"{each[0]} threads")
def test_a_small_model_on_every_set(tmp_path, instruction_sets, monkeypatch, setting):
    assert "scalar" in instruction_sets
    for isa in instruction_sets:
        machine = machine_flags(monkeypatch, isa, *setting)
        flags = [*FLAGS, "--lr-scheduler", "inverse_sqrt", *machine]
        lockstep(*fine_tuning(tmp_path / isa, *flags))
        assert fingerprint(tmp_path / isa, RELEASED / "source.txt", machine) == FINE_TUNED, isa


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda each: f"{each[0]} threads")
def test_a_student_with_every_option(tmp_path, instruction_sets, monkeypatch, setting):
    """Each setting takes another instruction set, and stops half way."""
    isa = instruction_sets[-SETTINGS.index(setting) % len(instruction_sets)]
    machine = machine_flags(monkeypatch, isa, *setting)
    run, model = tmp_path / "run", RELEASED / "model"
    flags = ["--norm", "pre", "--encoder-layers", 2, "--decoder-layers", 1, "--width", 16]
    flags += ["--ffn-width", 24, "--heads", 2, "--activation", "gelu", "--rdrop-alpha", 2]
    flags += ["--teacher", model, model, "--distill", "both", "--optimizer", "schedule_free"]
    flags += ["--subword-dropout", 0.2, "--upper-case", 0.1, "--title-case", 0.1, "--typos", 0.3]
    flags += ["--join-sentences", 0.3, "--stages", "{epochs: 2, weights: [3]}", "{weights: [9]}"]
    arguments = training_on_six_pairs(run, *FLAGS, *flags, *machine, "--max-tokens", 100)
    lockstep(*arguments, "--max-updates", 60)
    lockstep(*arguments)
    sampling = ["--sampling", "--top-p", 0.9, "--temperature", 0.8, *machine]
    assert fingerprint(run, RELEASED / "source.txt", sampling) == STUDENT
