"""One side of python_modules.py. It writes down the samples a second after the warm-up.

`plan` writes down the batches that `fit` makes, and `ddp` trains on those under torchrun. Both
sides load their data as they go, and save a checkpoint at the end.
"""

import argparse
import importlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import lockstep

sys.path.append(str(Path(__file__).parents[1] / "examples/python"))
import replay

REPLICAS = 2


def experiment_of(args: argparse.Namespace) -> dict[str, Any]:
    """The example's, with one of its batches for each replica in an update."""
    example = importlib.import_module(args.example)
    experiment = replay.without_validation(
        example.experiment(args.folder, args.warm_up + args.updates)
    )

    def compiled_model() -> torch.nn.Module:
        model: torch.nn.Module = example.make_model()
        model.compile()
        return model

    if args.compile:
        experiment["make_model"] = compiled_model
    machine = {"replicas": REPLICAS, "devices": "cpu", "precision": args.precision}
    return experiment | machine | {"batches_per_update": REPLICAS}


class Stopwatch(lockstep.Callback):
    """Of wall time, so that all that happens between the updates counts too."""

    def __init__(self) -> None:
        self.marks: list[tuple[float, int]] = [(time.perf_counter(), 0)]

    def on_update(self, report: lockstep.UpdateReport) -> None:
        self.mark(report.batches.sample_size)

    def mark(self, samples: int) -> None:
        self.marks.append((time.perf_counter(), samples))

    def rate_after(self, updates: int) -> float:
        samples = sum(count for _, count in self.marks[updates + 1 :])
        return samples / (self.marks[-1][0] - self.marks[updates][0])


def train_with_ddp(experiment: dict[str, Any], args: argparse.Namespace, out: Path) -> None:
    dist.init_process_group("gloo")
    plan = json.loads(args.plan.read_text())
    loader = torch.utils.data.DataLoader(
        experiment["dataset"],
        batch_sampler=[batches[dist.get_rank()] for batches in plan],
        collate_fn=experiment.get("collate_fn"),
        num_workers=int(args.workers),
    )
    model = DistributedDataParallel(
        experiment["make_model"]().train(),
        broadcast_buffers=False,
        gradient_as_bucket_view=True,
        static_graph=args.static,
    )
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = replay.torch_optimizer(experiment["optimizer"], trainable, fused=True)
    stopwatch = Stopwatch()
    for batch in loader:
        with torch.autocast("cpu", torch.bfloat16, enabled=args.precision == "bf16"):
            loss, samples, *_ = experiment["loss"](model, batch)
        (loss / samples).backward()
        if "clip_norm" in experiment:
            torch.nn.utils.clip_grad_norm_(trainable, experiment["clip_norm"])
        optimizer.step()
        optimizer.zero_grad()
        stopwatch.mark(samples)
    if dist.get_rank() == 0:
        torch.save([trainable, optimizer.state_dict()], out / "checkpoint.pt")
    rate = torch.tensor(stopwatch.rate_after(args.warm_up))
    dist.all_reduce(rate)
    if dist.get_rank() == 0:
        args.rate.write_text(str(rate.item()))
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("role", choices=["plan", "lockstep", "ddp"])
    parser.add_argument("example")
    parser.add_argument("folder", type=Path)
    parser.add_argument("plan", type=Path)
    parser.add_argument("rate", type=Path)
    parser.add_argument("--warm-up", type=int, required=True)
    parser.add_argument("--updates", type=int, required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    for name in ["--compile", "--static", "--workers"]:
        parser.add_argument(name, action="store_true")
    args = parser.parse_args()
    experiment = experiment_of(args)

    if args.role == "plan":
        # The batches do not depend on the model.
        quick = {"make_model": lambda: torch.nn.PReLU(), "loss": lambda m, _: (m.weight.sum(), 1)}
        updates = replay.record(experiment | quick)[0].updates
        plan = [[batch.samples for batch in update.batches] for update in updates]
        args.plan.write_text(json.dumps(plan))
        return
    with tempfile.TemporaryDirectory() as out:
        if args.role == "ddp":
            train_with_ddp(experiment, args, Path(out))
        else:
            stopwatch = Stopwatch()
            experiment["callbacks"] = [stopwatch]
            lockstep.fit(**experiment, out=out)
            args.rate.write_text(str(stopwatch.rate_after(args.warm_up)))


if __name__ == "__main__":
    main()
