"""Teaches a chat model to translate into German with PEFT's LoRA, and saves the adapter."""

import argparse
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer, DataCollatorForSeq2Seq

import lockstep
from t5 import lines_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Chats:
    """Each item is tokenized when it is loaded, which is on a replica."""

    def __init__(self, tokenizer: Any, folder: Path, name: str, limit: int | None = None) -> None:
        self.tokenizer = tokenizer
        sides = lines_of(folder / f"{name}.en"), lines_of(folder / f"{name}.de")
        self.pairs = list(zip(*sides, strict=True))[:limit]

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> dict[str, list[int]]:
        english, german = self.pairs[index]
        chat = [
            {"role": "system", "content": "Translate into German."},
            {"role": "user", "content": english},
        ]
        prompt = self.tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
        answer = self.tokenizer(german + self.tokenizer.eos_token)["input_ids"]
        return {"input_ids": prompt + answer, "labels": [-100] * len(prompt) + answer}


def make_model() -> torch.nn.Module:
    base = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    config = LoraConfig(r=16, lora_alpha=32, lora_dropout=0.05, target_modules=["q_proj", "v_proj"])
    model: torch.nn.Module = get_peft_model(base, config)
    return model


def loss(model: torch.nn.Module, batch: Any) -> tuple[torch.Tensor, int]:
    tokens = int((batch["labels"] != -100).sum())
    return model(**batch, use_cache=False).loss * tokens, tokens


def experiment(folder: Path, updates: int = 12) -> dict[str, Any]:
    """The arguments of `fit`."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    return dict(
        make_model=make_model,
        loss=loss,
        dataset=Chats(tokenizer, folder, "train"),
        validation=Chats(tokenizer, folder, "val", limit=128),
        collate_fn=DataCollatorForSeq2Seq(tokenizer),
        batch_size=4,
        batches_per_update=4,
        optimizer=lockstep.AdamW(lr=2e-3),
        schedule=lockstep.schedule.cosine(warmup=updates // 10, last=updates + 1),
        clip_norm=1.0,
        max_updates=updates,
        validate_first=True,
        log_interval=4,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with train.en, train.de, val.en, val.de")
    parser.add_argument("out", type=Path, help="the run's directory")
    parser.add_argument("--updates", type=int, default=12)
    args = parser.parse_args()
    result = lockstep.fit(**experiment(args.data, args.updates), out=args.out)
    adapted: Any = result.model
    adapted.save_pretrained(args.out / "adapter")
    print(result.fingerprint)
