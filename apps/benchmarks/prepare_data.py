"""Puts parallel text into a folder for the benchmark, with its vocabulary and its token ids.

The benchmark can then run on a machine that has PyTorch and nothing else.
"""

import gzip
import json
import shutil
import tempfile
from pathlib import Path

import sentencepiece

from runs import make_parser, output_of


def main() -> None:
    parser = make_parser(__doc__)
    for name in ["source", "target"]:
        parser.add_argument(name, type=Path)
    args = parser.parse_args()

    # The last of these is made first, and so marks the folder as this script's.
    names = ["vocabulary.spm", "source.txt", "target.txt", "tokens.json.gz"]
    taken = [args.data / name for name in names if (args.data / name).exists()]
    if taken and not (args.data / names[-1]).exists():
        parser.error(f"{taken[0]} would be replaced; give another --data")
    if any(path.samefile(given) for path in taken for given in [args.source, args.target]):
        parser.error(f"the text is in --data {args.data}, where it would be replaced")

    args.data.mkdir(parents=True, exist_ok=True)
    (args.data / names[-1]).touch()
    with tempfile.TemporaryDirectory() as run:
        command = [args.lockstep, "train", "--source", args.source, "--target", args.target]
        command += ["--out", run, "--vocab-size", "8000", "--devices", "cpu"]
        output_of([*command, "--max-updates", "1", "--batches-per-update", "1"])
        shutil.copyfile(Path(run) / "vocabulary.spm", args.data / "vocabulary.spm")

    pieces = sentencepiece.SentencePieceProcessor(model_file=str(args.data / "vocabulary.spm"))
    sides = []
    for path, name in [(args.source, "source.txt"), (args.target, "target.txt")]:
        shutil.copyfile(path, args.data / name)
        lines = path.read_bytes().decode().removesuffix("\n").split("\n")
        sides.append(pieces.encode(lines, add_eos=True))
    tokens = {"vocabulary": pieces.get_piece_size(), "pairs": list(zip(*sides, strict=True))}
    (args.data / "tokens.json.gz").write_bytes(gzip.compress(json.dumps(tokens).encode()))


if __name__ == "__main__":
    main()
