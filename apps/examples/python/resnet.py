"""Trains a small ResNet on Fashion-MNIST, with random crops and flips."""

import argparse
import gzip
import random
from pathlib import Path
from typing import Any

import numpy
import torch
from torch import nn
from torch.nn import functional

import lockstep


class Images:
    def __init__(self, folder: Path, name: str, augment: bool) -> None:
        def read(kind: str, header: int) -> torch.Tensor:
            data = gzip.decompress((folder / f"{name}-{kind}-ubyte.gz").read_bytes())
            return torch.tensor(numpy.frombuffer(data, numpy.uint8, offset=header))

        self.images = read("images-idx3", 16).view(-1, 1, 28, 28)
        self.labels = read("labels-idx1", 8).long()
        self.augment = augment

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, torch.Tensor]:
        image = self.images[index]
        if self.augment:  # Lockstep seeds all three generators for each batch.
            top, left = numpy.random.randint(0, 5, size=2)
            image = functional.pad(image, [2] * 4)[:, top : top + 28, left : left + 28]
            image = image.flip(2) if random.random() < 0.5 else image
            image = image * (0.9 + 0.2 * torch.rand(()))
        return image / 255, self.labels[index]


def convolution(before: int, after: int, size: int, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(before, after, size, stride, size // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(after))


class Block(nn.Module):
    def __init__(self, before: int, after: int, stride: int) -> None:
        super().__init__()
        self.first = convolution(before, after, 3, stride)
        self.second = convolution(after, after, 3)
        self.shortcut = nn.Identity() if stride == 1 else convolution(before, after, 1, stride)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.second(functional.relu(self.first(x))) + self.shortcut(x))


def make_model() -> nn.Module:
    blocks = Block(16, 16, 1), Block(16, 32, 2), Block(32, 64, 2)
    head = nn.AvgPool2d(7), nn.Flatten(), nn.Linear(64, 10)
    return nn.Sequential(convolution(1, 16, 3), nn.ReLU(), *blocks, *head)


def loss(model: nn.Module, batch: Any) -> tuple[torch.Tensor, int, dict[str, torch.Tensor]]:
    images, labels = batch
    logits = model(images)
    accuracy = (logits.argmax(1) == labels).float().mean()
    summed = functional.cross_entropy(logits, labels, reduction="sum")
    return summed, len(labels), {"accuracy": accuracy}


def experiment(folder: Path, updates: int = 938) -> dict[str, Any]:
    """The arguments of `fit`."""
    return dict(
        make_model=make_model,
        loss=loss,
        dataset=Images(folder, "train", augment=True),
        validation=Images(folder, "t10k", augment=False),
        reducers={"accuracy": "mean"},
        batch_size=32,
        batches_per_update=4,
        optimizer=lockstep.SGD(lr=0.1, momentum=0.9, nesterov=True, weight_decay=5e-4),
        schedule=lockstep.schedule.cosine(warmup=updates // 10, last=updates + 1),
        max_updates=updates,
        valid_interval_epochs=0,
        log_interval=200,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with the four files of Fashion-MNIST")
    parser.add_argument("out", type=Path, help="the run's directory")
    parser.add_argument("--updates", type=int, default=938)
    args = parser.parse_args()
    result = lockstep.fit(**experiment(args.data, args.updates), out=args.out)
    print(result.fingerprint)
