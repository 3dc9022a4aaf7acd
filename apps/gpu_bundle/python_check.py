"""Trains with the Python package on the GPU, or with --cpu rehearses that. It prints one line."""

import argparse
import os
import signal
import tempfile
from typing import Any

import torch
from torch import nn

import lockstep
import replay


class Tagger(nn.Module):
    """It has frozen weights, an RNN whose weights cuDNN wants to move, and buffers."""

    def __init__(self) -> None:
        super().__init__()
        self.frozen = nn.Linear(64, 512).requires_grad_(False)
        self.rnn = nn.LSTM(512, 512, batch_first=True)
        self.head = nn.Sequential(nn.BatchNorm1d(512), nn.Linear(512, 4))

    def forward(self, x: torch.Tensor) -> Any:
        self.rnn.flatten_parameters()
        return self.head(self.rnn(self.frozen(x))[0][:, -1])


def loss(model: nn.Module, batch: Any) -> tuple[torch.Tensor, int]:
    inputs, labels = batch
    return nn.functional.cross_entropy(model(inputs), labels, reduction="sum"), len(labels)


def on_a_stream_of_its_own() -> nn.Module:
    if torch.cuda.is_available():
        torch.cuda.set_stream(torch.cuda.Stream())
    return Tagger()


def late_loss(model: nn.Module, batch: Any) -> tuple[torch.Tensor, int]:
    """An engine that did not wait for the model's stream would read the gradient too soon."""
    if torch.cuda.is_available():
        torch.cuda._sleep(100_000_000)
    return loss(model, batch)


class Killer(lockstep.Callback):
    done = False

    def on_update(self, report: lockstep.UpdateReport) -> None:
        if report.update == 3 and not self.done:
            self.done = True
            os.kill(self.coordinator.replicas[-1].pid, signal.SIGKILL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cpu", action="store_true")
    cpu = parser.parse_args().cpu
    torch.manual_seed(1)
    inputs = torch.randn(400, 6, 64)
    experiment: dict[str, Any] = dict(
        make_model=Tagger,
        loss=loss,
        dataset=torch.utils.data.TensorDataset(inputs, inputs[:, -1, :4].argmax(1)),
        batch_size=16,
        batches_per_update=4,
        optimizer=lockstep.SGD(lr=0.01, momentum=0.9),
        max_updates=6,
        devices="cpu" if cpu else [0, 0],
        replicas=1,
    )
    recorded, reference = replay.record(experiment)
    plain = replay.plain_losses(experiment, recorded.initial_model, recorded.updates)
    gap = replay.largest_gap([update.loss for update in recorded.updates], plain)
    if not gap < 0.01:  # cuDNN computes an RNN in TF32.
        raise SystemExit(f"the losses differ from plain PyTorch's on the CPU by {gap:.1e}")

    variants: dict[str, dict[str, Any]] = {
        "another stream": dict(make_model=on_a_stream_of_its_own, loss=late_loss),
        "two replicas and a kill": dict(replicas=2, callbacks=[Killer()]),
    }
    for name, changes in variants.items():
        with tempfile.TemporaryDirectory() as out:
            if lockstep.fit(**experiment | changes, out=out).fingerprint != reference.fingerprint:
                raise SystemExit(f"other bits with {name}")
    print(
        f"the same bits with {', and with '.join(variants)}; losses within {gap:.0e} of PyTorch's"
    )


if __name__ == "__main__":
    main()
