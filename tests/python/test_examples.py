"""The example that needs no download, with its check."""

import gzip
import random
import subprocess
import sys

import replay


def test_the_resnet_keeps_its_bits_and_follows_a_plain_loop(tmp_path):
    generator = random.Random(1)
    for name in ["train", "t10k"]:
        images = bytes(16) + generator.randbytes(200 * 28 * 28)
        labels = bytes(8) + bytes(generator.randrange(10) for _ in range(200))
        (tmp_path / f"{name}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (tmp_path / f"{name}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    check = replay.__file__.replace("replay.py", "check.py")
    command = [sys.executable, check, "resnet", tmp_path, "--updates", "4", "--control"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "plain loop in 4 losses" in done.stdout
