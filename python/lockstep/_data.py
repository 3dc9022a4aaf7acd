"""Cuts a dataset into batches of sample numbers, and loads such a batch."""

import hashlib
import pickle
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import torch

from lockstep import _core
from lockstep._errors import UsageError
from lockstep._job import Job
from lockstep._job.seeding import seed_all, seeded
from lockstep._options import require_count, wrong_value

# The fields of a `Job`. Their places are part of the batches' keys.
_DATASETS = ["dataset", "validation"]


@dataclass
class Samples:
    """A batch of `fit`, as it travels to a replica."""

    dataset: str
    numbers: Sequence[int]
    key: int

    def load(self, job: Job) -> Any:
        seed_all(self.key)
        dataset = getattr(job, self.dataset)
        fetch = getattr(dataset, "__getitems__", None)
        items = fetch(self.numbers) if fetch else [dataset[number] for number in self.numbers]
        return (job.collate_fn or torch.utils.data.default_collate)(items)


def batches_of(job: Job, name: str, options: Mapping[str, Any], seed: int) -> _core.DataSource:
    """Of the job's dataset of that name. Only the one for training is shuffled."""
    dataset, trains = getattr(job, name), name == "dataset"
    _require_map_style(name, dataset)
    naming = _core.Naming(
        lambda numbers, key: pickle.dumps(Samples(name, numbers, key)),
        seed,
        _DATASETS.index(name),
        early=job.num_workers > 0,
    )
    for flag in ["shuffle", "drop_last"]:
        if not isinstance(options.get(flag, True), bool):
            raise wrong_value(flag, options[flag])
    shuffle = seed if trains and options.get("shuffle", True) else None
    if "max_tokens" not in options and "lengths" not in options:
        size = require_count("batch_size", options.get("batch_size", 32), 1)
        drop_last = trains and options.get("drop_last", False)
        return _core.fixed_size_batches(naming, len(dataset), size, shuffle, drop_last)

    if "batch_size" in options or options.get("drop_last"):
        raise UsageError(
            "batch_size and drop_last do not go with max_tokens; give one or the other"
        )
    if "max_tokens" not in options or not callable(options.get("lengths")):
        raise UsageError(
            "batching by tokens needs both max_tokens and lengths, a function that gives an item's "
            "length, or the pair of its source's and its target's"
        )
    most = require_count("max_tokens", options["max_tokens"], 1)
    with seeded(seed):
        lengths = [_as_pair(options["lengths"](dataset[i])) for i in range(len(dataset))]
    return _core.token_batches(naming, lengths, most, shuffle)


def selection_of(dataset: Any) -> dict[str, str]:
    """For the experiment's settings, since `random_split` picks other items at each start."""
    picked = b"".join(numpy.asarray(each, "<i8").tobytes() for each in _indices_within(dataset))
    return {"dataset.indices": hashlib.sha256(picked).hexdigest()[:16]} if picked else {}


def _indices_within(dataset: Any) -> Iterator[Sequence[int]]:
    if isinstance(dataset, torch.utils.data.Subset):
        yield dataset.indices
        yield from _indices_within(dataset.dataset)
    elif isinstance(dataset, torch.utils.data.ConcatDataset):
        for part in dataset.datasets:
            yield from _indices_within(part)


def _as_pair(length: Any) -> tuple[int, int]:
    source, target = length if isinstance(length, tuple) and len(length) == 2 else (length, 0)
    return require_count("a length", source, 0), require_count("a length", target, 0)


def _require_map_style(name: str, dataset: Any) -> None:
    kind = type(dataset).__name__
    if isinstance(dataset, torch.utils.data.DataLoader):
        raise UsageError(f"{name} is a DataLoader; give its dataset, batch_size and collate_fn")
    if isinstance(dataset, Mapping) and 0 not in dataset:
        keys = ", ".join(map(repr, list(dataset)[:5]))
        raise UsageError(f"{name} is a {kind} with the keys {keys}, not a sequence of items")
    if isinstance(dataset, str | torch.utils.data.IterableDataset) or not (
        hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
    ):
        raise UsageError(f"{name} must be a map-style dataset, with len() and [], not this {kind}")
    if len(dataset) == 0:
        raise UsageError(f"{name} is empty")
