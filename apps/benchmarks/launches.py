"""Counts what Lockstep and eager PyTorch ask of a GPU, on a machine that needs none.

Both run their real host code over a null CUDA runtime, for `base` in bf16 on one batch of 4,096
tokens. A launch is a kernel, a matrix product or a memset. The last line has the figures as JSON.
"""

import ctypes
import json
import os
import random
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import runs
from runs import print_heading, print_row
from shapes import SHAPES

VOCABULARY = 8000
TOKENS = 4096
# In the order of the fields of `CudaCalls`.
CALLS = ["kernels", "products", "memsets", "copies", "waits", "nccl_groups"]

Cost = dict[str, float]


def make_batch() -> dict[str, Any]:
    """Random tokens, in sentences that are about as long as Multi30k's."""
    draw = random.Random(1)
    pairs: list[list[list[int]]] = []
    left = TOKENS
    while left > 0:
        length = min(round(draw.lognormvariate(2.65, 0.3)), left)
        pairs.append([[draw.randrange(VOCABULARY) for _ in range(length)] for _ in range(2)])
        left -= length
    return {"vocabulary": VOCABULARY, "pairs": pairs}


def cost_of(work: Callable[[], None]) -> Cost:
    def so_far() -> list[int]:
        counts = (ctypes.c_int64 * len(CALLS))()
        ctypes.CDLL(None).count_cuda_calls(counts)
        return list(counts)

    before, start = so_far(), time.perf_counter()
    work()
    seconds = time.perf_counter() - start
    calls = {name: now - then for name, now, then in zip(CALLS, so_far(), before, strict=True)}
    return {**calls, "seconds": seconds}


def eager_costs(batch: dict[str, Any]) -> list[Cost]:
    """Of the model that the speed benchmarks train. The null runtime must be preloaded."""
    import torch

    import ddp_peer

    torch.backends.cuda.enable_cudnn_sdp(False)
    model = ddp_peer.Transformer(SHAPES["base"], VOCABULARY, 0.1).cuda()
    tensors = [tensor.cuda() for tensor in ddp_peer.arguments_of(batch["pairs"])]

    def one_batch() -> None:
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(*tensors)
        loss.backward()
        model.zero_grad()

    return [cost_of(one_batch) for _ in range(24)][3:]


def summary(costs: list[Cost]) -> Cost:
    """The most calls in any round, and the median time."""
    return {
        "launches": max(cost["kernels"] + cost["products"] + cost["memsets"] for cost in costs),
        **{name: max(cost[name] for cost in costs) for name in CALLS},
        "host_ms": round(1e3 * statistics.median(cost["seconds"] for cost in costs), 2),
    }


def main() -> None:
    parser = runs.make_parser(__doc__)
    parser.add_argument("--eager", action="store_true", help="print only PyTorch's rounds")
    args = parser.parse_args()
    if args.eager:
        print(json.dumps(eager_costs(json.load(sys.stdin))))
        return

    programs = args.lockstep.resolve().parent
    null = {"LD_PRELOAD": os.fspath(programs / "libnull_cuda.so")}
    batch = json.dumps(make_batch())
    ours = json.loads(runs.output_of([programs / "gpu_update", "count"], null, batch))
    eager = json.loads(runs.output_of(runs.script("launches.py", "--eager"), null, batch))
    parts = {name: summary(costs) for name, costs in [*ours.items(), ("eager", eager)]}

    columns = ["launches", "kernels", "products", "memsets", "copies", "waits", "host_ms"]
    print_heading("Work", *columns)
    for name, title in [
        ("batch", "A batch, forward and backward"),
        ("eager", "The same in eager PyTorch"),
        ("optimizer", "The optimizer"),
        ("search_step", "A step of beam search"),
    ]:
        print_row(title, *(parts[name][column] for column in columns))
    groups = parts.pop("update")["nccl_groups"]
    print(f"\nAn update on eight replicas makes {groups} NCCL groups.\n")
    for part in parts.values():
        del part["nccl_groups"]
    print(json.dumps({**parts.pop("batch"), "nccl_groups": groups, **parts}))


if __name__ == "__main__":
    main()
