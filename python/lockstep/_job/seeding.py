"""Seeds the global generators that users' code draws from."""

import contextlib
import random
from collections.abc import Iterator
from typing import Any

import numpy
import torch


def global_generator(index: int) -> object:
    """One of the three. A function such as `random.choice` is a method of one."""
    methods: list[Any] = [random.random, numpy.random.rand, torch.default_generator.seed]
    return methods[index].__self__


def seed_all(key: int, gpu: int | None = None) -> None:
    # torch.manual_seed would also queue a call, with its traceback, for each kind of device.
    torch.default_generator.manual_seed(key)
    if gpu is not None:
        torch.cuda.default_generators[gpu].manual_seed(key)
    random.seed(key)
    numpy.random.seed(divmod(key, 1 << 32))


@contextlib.contextmanager
def seeded(key: int) -> Iterator[None]:
    """For the user's own process, whose generators go on afterwards from where they were."""
    before = torch.get_rng_state(), random.getstate(), numpy.random.get_state()
    seed_all(key)
    try:
        yield
    finally:
        torch.set_rng_state(before[0])
        random.setstate(before[1])
        numpy.random.set_state(before[2])
