"""Small models and data. The replicas import this module, so it loads nothing that is slow."""

import json
import os
import random
import signal

import numpy
import torch
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.checkpoint import checkpoint

import lockstep


class Noisy:
    """Each item draws from all three generators."""

    def __init__(self, size=50):
        self.inputs = torch.randn(size, 3, 8, generator=torch.Generator().manual_seed(size))

    def __len__(self):
        return len(self.inputs)

    def __getitem__(self, index):
        noise = torch.randn(3, 8) + random.gauss(0, 1) + float(numpy.random.normal())
        label = int(self.inputs[index].sum() > 0)
        return {"input": self.inputs[index] + 0.1 * noise, "label": label}


class Zoo(nn.Module):
    """All that data parallelism tends to get wrong, in one module."""

    def __init__(self):
        super().__init__()
        self.frozen = nn.Linear(8, 8, dtype=torch.float64).requires_grad_(False)
        self.rnn = nn.LSTM(8, 8, batch_first=True)
        self.norm = nn.BatchNorm1d(8)
        self.first, self.tied = nn.Linear(8, 8), nn.Linear(8, 8)
        self.tied.weight = self.first.weight
        self.dropout = nn.Dropout(0.2)
        self.table = nn.Embedding(2, 8)
        self.rare = nn.Parameter(torch.ones(8))
        self.unused = nn.Parameter(torch.ones(3))
        self.head = nn.Linear(8, 2)
        self.register_buffer("level", torch.zeros(()))
        self.register_buffer("turn", torch.tensor(1j), persistent=False)

    def forward(self, x):
        self.rnn.flatten_parameters()
        x = self.norm(self.rnn(self.frozen(x.double()).float())[0][:, -1])
        if self.training:
            self.level = 0.5 * self.level + x.detach().abs().mean()
        x = checkpoint(lambda y: self.dropout(self.first(y)), x, use_reentrant=False)
        # In this form, the tied weight gets its gradient in two backward passes.
        x = (
            checkpoint(self.tied, x, use_reentrant=True)
            if self.training and x[0, 0] > 0
            else self.tied(x)
        )
        x = x + self.table((x[:, 0] > 0).long())
        return self.head(x * self.rare if x[0, 1] > 0.5 else x)


def small():
    return nn.Sequential(nn.Flatten(), nn.Linear(24, 16), nn.Dropout(0.1), nn.Linear(16, 2))


def loss(model, batch):
    logits = model(batch["input"])
    accuracy = (logits.argmax(1) == batch["label"]).float().mean()
    return (
        cross_entropy(logits, batch["label"], reduction="sum"),
        len(logits),
        {"accuracy": accuracy},
    )


def experiment(**changes):
    """Arguments for `fit`. An epoch is three updates."""
    usual = dict(make_model=small, loss=loss, dataset=Noisy(), batch_size=6, batches_per_update=3)
    usual |= dict(optimizer=lockstep.AdamW(lr=0.01), max_updates=6, replicas=1, devices="cpu")
    return usual | changes


def plain():
    return nn.Sequential(nn.Flatten(), nn.Linear(24, 8), nn.Tanh(), nn.Linear(8, 2))


def plain_loss(model, batch):
    return cross_entropy(model(batch["input"]), batch["label"], reduction="sum"), len(
        batch["label"]
    )


def batches(update, count=3):
    generator = torch.Generator().manual_seed(update)
    inputs = torch.randn(count * 4, 3, 8, generator=generator)
    return [{"input": part, "label": (part.sum((1, 2)) > 0).long()} for part in inputs.chunk(count)]


def events(run, kind):
    lines = (run / "metrics.jsonl").read_text().splitlines()
    return [event for event in map(json.loads, lines) if event["event"] == kind]


class After(lockstep.Callback):
    """Calls a function with itself, once, after an update."""

    def __init__(self, update, action):
        self.actions = {update: action}

    def on_update(self, report):
        self.actions.pop(report.update, lambda _: None)(self)


def kill_a_replica(callback):
    os.kill(callback.coordinator.replicas[-1].pid, signal.SIGKILL)
