"""Records which samples and seeds a run of `fit` uses, and repeats that run in plain PyTorch."""

import dataclasses
import random
import tempfile
from typing import Any

import numpy
import torch

import lockstep


@dataclasses.dataclass
class Batch:
    samples: list[int]
    loading_seed: int
    model_seed: int


@dataclasses.dataclass
class Update:
    batches: list[Batch]
    loss: float
    sample_size: int
    lr: float


class Numbered:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[int, Any]:
        return index, self.dataset[index]


class Recorder(lockstep.Callback):
    def __init__(self) -> None:
        self.updates: list[Update] = []

    def on_training_start(self) -> None:
        self.initial_model = self.coordinator.model()

    def on_update(self, report: lockstep.UpdateReport) -> None:
        lists = {name: iter(map(int, each)) for name, each in report.batches.gathered.items()}

        def seed() -> int:
            return next(lists["seeds"]) << 32 | next(lists["seeds"])

        batches = [
            Batch([next(lists["samples"]) for _ in range(size)], seed(), seed())
            for size in lists["sizes"]
        ]
        total = report.batches
        self.updates.append(Update(batches, total.mean_loss, total.sample_size, report.lr))


def record(experiment: dict[str, Any]) -> tuple[Recorder, lockstep.Result[torch.nn.Module]]:
    """Runs `fit`, with a loss that reports its batch's samples and seeds as metrics."""
    collate = experiment.get("collate_fn", torch.utils.data.default_collate)
    loss, lengths = experiment["loss"], experiment.get("lengths")

    def collate_numbered(items: list[tuple[int, Any]]) -> tuple[list[int], int, Any]:
        return [i for i, _ in items], torch.initial_seed(), collate([item for _, item in items])

    def telling_loss(model: torch.nn.Module, batch: Any) -> tuple[Any, ...]:
        samples, loading_seed, inner = batch
        # A metric is a double, which holds only half of a seed.
        seeds = [*divmod(loading_seed, 1 << 32), *divmod(torch.initial_seed(), 1 << 32)]
        return *loss(model, inner)[:2], {
            "samples": samples,
            "sizes": [len(samples)],
            "seeds": seeds,
        }

    recorder = Recorder()
    changes: dict[str, Any] = dict(
        dataset=Numbered(experiment["dataset"]),
        collate_fn=collate_numbered,
        loss=telling_loss,
        lengths=lengths and (lambda item: lengths(item[1])),
        callbacks=[recorder],
    )
    with tempfile.TemporaryDirectory() as out:
        return recorder, lockstep.fit(**without_validation(experiment) | changes, out=out)


def without_validation(experiment: dict[str, Any]) -> dict[str, Any]:
    return experiment | dict(validation=None, validate_first=None, callbacks=None, log_interval=0)


def seed_all(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    numpy.random.seed(divmod(seed, 1 << 32))


def torch_optimizer(rule: Any, parameters: Any, **more: Any) -> torch.optim.Optimizer:
    """Lockstep's optimizers have the names and the arguments of PyTorch's."""
    names = [name for name in dir(rule) if not name.startswith("_")]
    kind = getattr(torch.optim, type(rule).__name__)
    optimizer: torch.optim.Optimizer = kind(
        parameters, **{k: getattr(rule, k) for k in names}, **more
    )
    return optimizer


def plain_losses(
    experiment: dict[str, Any], model: torch.nn.Module, updates: list[Update]
) -> list[float]:
    """Trains `model` with gradient accumulation and `torch.optim`. Returns each update's loss."""
    collate = experiment.get("collate_fn", torch.utils.data.default_collate)
    trainable = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
    optimizer = torch_optimizer(experiment["optimizer"], trainable)
    losses = []
    for update in updates:
        optimizer.zero_grad()
        total = 0.0
        for batch in update.batches:
            seed_all(batch.loading_seed)
            inputs = collate([experiment["dataset"][index] for index in batch.samples])
            seed_all(batch.model_seed)
            loss = experiment["loss"](model, inputs)[0] / update.sample_size
            loss.backward()
            total += loss.item()
        if "clip_norm" in experiment:
            torch.nn.utils.clip_grad_norm_(trainable, experiment["clip_norm"])
        optimizer.param_groups[0]["lr"] = update.lr
        optimizer.step()
        losses.append(total)
    return losses


def largest_gap(losses: list[float], reference: list[float]) -> float:
    return float(numpy.abs(numpy.array(losses) / reference - 1).max())
