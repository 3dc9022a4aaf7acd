"""Translates with Transformers or CTranslate2, and prints the seconds and the text as JSON.

They compute in fp32, except for CTranslate2-int8. Lines are sorted by length. Loading the model and
a first batch are not timed.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ctranslate2
import torch
import transformers

Translate = Callable[[list[str]], list[str]]


def with_transformers(args: argparse.Namespace) -> Translate:
    torch.set_num_threads(args.threads)
    tokenizer = transformers.MarianTokenizer.from_pretrained(args.model)
    model = transformers.MarianMTModel.from_pretrained(args.model)

    def translate(lines: list[str]) -> list[str]:
        batch = tokenizer(lines, padding=True, return_tensors="pt")
        most = 2 * batch["input_ids"].size(1) + 10
        with torch.inference_mode():
            ids = model.generate(**batch, num_beams=args.beam, max_length=most, early_stopping=True)
        return list(tokenizer.batch_decode(ids, skip_special_tokens=True))

    return translate


def with_ctranslate2(args: argparse.Namespace) -> Translate:
    tokenizer = transformers.MarianTokenizer.from_pretrained(args.model)
    with tempfile.TemporaryDirectory() as folder:
        ctranslate2.converters.TransformersConverter(str(args.model)).convert(folder, force=True)
        kind = "int8" if args.tool.endswith("int8") else "float32"
        translator = ctranslate2.Translator(folder, intra_threads=args.threads, compute_type=kind)

    def translate(lines: list[str]) -> list[str]:
        pieces = [[*tokenizer.tokenize(line), tokenizer.eos_token] for line in lines]
        most = 2 * max(map(len, pieces)) + 10
        found = translator.translate_batch(pieces, beam_size=args.beam, max_decoding_length=most)
        return [tokenizer.convert_tokens_to_string(each.hypotheses[0]) for each in found]

    return translate


def main() -> None:
    tools = {"Transformers": with_transformers, "CTranslate2": with_ctranslate2}
    tools["CTranslate2-int8"] = with_ctranslate2
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tool", choices=tools)
    for name in ["--model", "--text"]:
        parser.add_argument(name, type=Path, required=True)
    for name in ["--beam", "--batch", "--threads", "--part", "--parts"]:
        parser.add_argument(name, type=int, required=True)
    args = parser.parse_args()

    lines = args.text.read_text(encoding="utf-8").splitlines()
    order = sorted(range(len(lines)), key=lambda i: len(lines[i]))[args.part :: args.parts]
    translate = tools[args.tool](args)
    translate(lines[: args.batch])
    start = time.perf_counter()
    found: dict[int, str] = {}
    for first in range(0, len(order), args.batch):
        places = order[first : first + args.batch]
        found.update(zip(places, translate([lines[i] for i in places]), strict=True))
    print(json.dumps({"seconds": time.perf_counter() - start, "lines": list(found.items())}))


if __name__ == "__main__":
    main()
