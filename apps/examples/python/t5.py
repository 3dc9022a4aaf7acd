"""Fine-tunes T5 to translate English into German, and prints its BLEU before and after."""

import argparse
from pathlib import Path
from typing import Any

import sacrebleu
import torch
from datasets import Dataset
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, DataCollatorForSeq2Seq

import lockstep

MODEL = "google-t5/t5-small"
PREFIX = "translate English to German: "


def lines_of(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8-sig").removesuffix("\n").split("\n")


def make_model() -> torch.nn.Module:
    model: torch.nn.Module = AutoModelForSeq2SeqLM.from_pretrained(MODEL)
    return model


def loss(model: torch.nn.Module, batch: Any) -> tuple[torch.Tensor, int]:
    tokens = int((batch["labels"] != -100).sum())
    return model(**batch, use_cache=False).loss * tokens, tokens  # The model's own is a mean.


def translate(model: Any, batch: Any) -> Any:
    return model.generate(**batch, max_new_tokens=80)


class Bleu(lockstep.Callback):
    """Has the replicas translate the validation set, each a share of it."""

    def __init__(self, tokenizer: Any, folder: Path) -> None:
        self.tokenizer = tokenizer
        sources = [PREFIX + line for line in lines_of(folder / "val.en")]
        self.references = lines_of(folder / "val.de")
        self.batches = [
            tokenizer(sources[i : i + 64], padding=True, return_tensors="pt")
            for i in range(0, len(sources), 64)
        ]

    def on_validation_metrics(self, update: int, metrics: dict[str, float]) -> None:
        outputs = [row for rows in self.coordinator.map(translate, self.batches) for row in rows]
        translations = self.tokenizer.batch_decode(outputs, skip_special_tokens=True)
        metrics["bleu"] = sacrebleu.corpus_bleu(translations, [self.references]).score


def experiment(folder: Path, updates: int = 12) -> dict[str, Any]:
    """The arguments of `fit`."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)

    def pairs(name: str) -> Dataset:
        sources = [PREFIX + line for line in lines_of(folder / f"{name}.en")]
        return Dataset.from_dict(
            tokenizer(sources, text_target=lines_of(folder / f"{name}.de")).data
        )

    return dict(
        make_model=make_model,
        loss=loss,
        dataset=pairs("train"),
        validation=pairs("val"),
        collate_fn=DataCollatorForSeq2Seq(tokenizer),
        max_tokens=512,
        lengths=lambda pair: (len(pair["input_ids"]), len(pair["labels"])),
        batches_per_update=4,
        optimizer=lockstep.AdamW(lr=5e-4),
        schedule=lockstep.schedule.cosine(warmup=updates // 10, last=updates + 1),
        clip_norm=1.0,
        max_updates=updates,
        validate_first=True,
        callbacks=[Bleu(tokenizer, folder)],
        log_interval=4,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.en, train.de, val.en, val.de")
    parser.add_argument("out", type=Path, help="the run's directory")
    parser.add_argument("--updates", type=int, default=12)
    args = parser.parse_args()
    result = lockstep.fit(**experiment(args.data, args.updates), out=args.out)
    print(result.fingerprint)
