"""The peer in the speed benchmark: Lockstep's Transformer, trained by PyTorch DDP.

It is set up for speed. Batches are sorted by length and on the device before the clock starts,
attention and Adam are the fused ones, Q, K and V are one product, padding never reaches the output
layer, and the host never waits for a GPU. It prints the target tokens a second after the warm-up.
"""

import argparse
import gzip
import itertools
import json
import math
import random
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel

from shapes import SHAPES, Shape

PADDING = -1

Pair = tuple[list[int], list[int]]


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, cross: bool) -> None:
        super().__init__()
        self.heads = heads
        self.own = nn.Linear(width, width if cross else 3 * width)
        self.other = nn.Linear(width, 2 * width) if cross else None
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, memory: Tensor | None, mask: Tensor | None) -> Tensor:
        own = self.own(x)
        parts = (own, *self.other(memory).chunk(2, -1)) if self.other else own.chunk(3, -1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = functional.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
        return self.out(attended.transpose(1, 2).flatten(2))


class Layer(nn.Module):
    def __init__(self, shape: Shape, dropout: float, decoder: bool) -> None:
        super().__init__()
        _, width, inner, heads = shape
        self.self_attention = Attention(width, heads, cross=False)
        self.cross_attention = Attention(width, heads, cross=True) if decoder else None
        self.feed_forward = nn.Sequential(
            nn.Linear(width, inner), nn.ReLU(), nn.Linear(inner, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3 if decoder else 2))
        self.dropout = nn.Dropout(dropout)

    def forward(self, x: Tensor, memory: Tensor | None, source_mask: Tensor) -> Tensor:
        mask = None if self.cross_attention else source_mask
        x = self.norms[0](x + self.dropout(self.self_attention(x, None, mask)))
        if self.cross_attention:
            x = self.norms[1](x + self.dropout(self.cross_attention(x, memory, source_mask)))
        return self.norms[-1](x + self.dropout(self.feed_forward(x)))


class Transformer(nn.Module):
    def __init__(self, shape: Shape, vocabulary: int, dropout: float) -> None:
        super().__init__()
        layers, width = shape.layers, shape.width
        self.scale = math.sqrt(width)
        self.embedding = nn.Parameter(torch.randn(vocabulary, width) / self.scale)
        self.encoder = nn.ModuleList(Layer(shape, dropout, decoder=False) for _ in range(layers))
        self.decoder = nn.ModuleList(Layer(shape, dropout, decoder=True) for _ in range(layers))
        self.dropout = nn.Dropout(dropout)
        angles = torch.arange(1024)[:, None] / 10_000 ** (torch.arange(0, width, 2) / width)
        self.register_buffer("sinusoids", torch.cat([angles.sin(), angles.cos()], 1))

    def embed(self, tokens: Tensor) -> Tensor:
        embedded = functional.embedding(tokens.clamp(min=0), self.embedding) * self.scale
        return self.dropout(embedded + self.sinusoids[: tokens.size(1)])

    def forward(self, source: Tensor, target: Tensor, real: Tensor) -> Tensor:
        """The summed loss. `real` has the places of the target's tokens that are no padding."""
        source_mask = (source != PADDING)[:, None, None, :]
        memory = self.embed(source)
        for layer in self.encoder:
            memory = layer(memory, None, source_mask)
        x = self.embed(functional.pad(target[:, :-1], (1, 0)))
        for layer in self.decoder:
            x = layer(x, memory, source_mask)
        return self.loss(x, target, real)

    def loss(self, x: Tensor, target: Tensor, real: Tensor) -> Tensor:
        logits = functional.linear(x.flatten(0, 1).index_select(0, real), self.embedding)
        labels = target.flatten().index_select(0, real)
        return functional.cross_entropy(logits, labels, reduction="sum", label_smoothing=0.1)


def compile_model(model: Transformer, how: str) -> None:
    """The layers share their compiled code, so they compile far sooner than a whole model.

    With CUDA graphs, PyTorch records one for each shape of batch.
    """
    torch._dynamo.config.optimize_ddp = False
    torch._dynamo.config.recompile_limit = 64
    torch._dynamo.config.fail_on_recompile_limit_hit = True
    if how != "layers":
        # Or a first batch whose two sides are equally long would get code for that case alone.
        torch.fx.experimental._config.use_duck_shape = False
        model.compile(dynamic=True, mode="reduce-overhead" if how == "graphs" else None)
        return
    for layer in [*model.encoder, *model.decoder]:
        layer.compile(dynamic=True)
    for name in ["embed", "loss"]:
        setattr(model, name, torch.compile(getattr(model, name), dynamic=True))


def length_key(pair: Pair) -> tuple[int, int, int]:
    """The longer side comes first, which leaves under 4% of padding on Multi30k."""
    source, target = map(len, pair)
    return max(source, target), target, source


def sorted_batches(pairs: list[Pair], max_tokens: int) -> list[list[Pair]]:
    """As in Lockstep, the limit counts real tokens on either side."""
    batches: list[list[Pair]] = [[]]
    sources = targets = 0
    for source, target in sorted(pairs, key=length_key):
        if sources + len(source) > max_tokens or targets + len(target) > max_tokens:
            batches.append([])
            sources = targets = 0
        batches[-1].append((source, target))
        sources += len(source)
        targets += len(target)
    return batches


def padded(sentences: list[list[int]]) -> Tensor:
    tensors = [torch.tensor(sentence) for sentence in sentences]
    return nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=PADDING)


def arguments_of(batch: list[Pair]) -> list[Tensor]:
    source, target = (padded(list(side)) for side in zip(*batch, strict=True))
    return [source, target, (target.flatten() != PADDING).nonzero().flatten()]


def work_of(
    rank: int, pairs: list[Pair], args: argparse.Namespace
) -> list[tuple[list[Tensor], int]]:
    """For each update, the model's arguments on this rank, and the target tokens on all ranks."""
    batches = sorted_batches(pairs, args.max_tokens * args.threads)
    # Neighbours in length go into one update, so that no rank waits for a slower one.
    updates = [batches[i : i + args.ranks] for i in range(0, len(batches), args.ranks)]
    updates = [update for update in updates if len(update) == args.ranks]
    random.Random(1).shuffle(updates)
    work = []
    for update in itertools.islice(itertools.cycle(updates), args.max_updates):
        tensors = [tensor.cuda() if args.gpu else tensor for tensor in arguments_of(update[rank])]
        work.append((tensors, sum(len(pair[1]) for batch in update for pair in batch)))
    return work


def train(rank: int, args: argparse.Namespace, store: Path) -> None:
    torch.set_num_threads(args.threads)
    torch.manual_seed(rank)
    device = "cuda" if args.gpu else "cpu"
    if args.gpu:
        torch.cuda.set_device(rank)
        # cuDNN would build a plan for each new shape of batch.
        torch.backends.cuda.enable_cudnn_sdp(False)
    data = json.loads(gzip.decompress(args.tokens.read_bytes()))
    work = work_of(rank, data["pairs"], args)
    model = Transformer(SHAPES[args.arch], data["vocabulary"], args.dropout).to(device)
    del data
    if args.compile:
        compile_model(model, args.compile)
    if args.ranks > 1:
        backend = "nccl" if args.gpu else "gloo"
        dist.init_process_group(backend, store.as_uri(), rank=rank, world_size=args.ranks)
        model = DistributedDataParallel(
            model, broadcast_buffers=False, gradient_as_bucket_view=True
        )
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-4, betas=(0.9, 0.98), fused=True)

    def rate_over(updates: list[tuple[list[Tensor], int]]) -> float:
        started = time.perf_counter()
        for tensors, tokens in updates:
            with torch.autocast(device, torch.bfloat16, enabled=args.precision == "bf16"):
                loss = model(*tensors) * (args.ranks / tokens)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        if args.gpu:
            torch.cuda.synchronize()
        return sum(tokens for _, tokens in updates) / (time.perf_counter() - started)

    # Any new shape may need more compiling.
    rate_over(work if args.compile or args.on_request else work[: args.warm_up])
    if args.compile == "graphs":
        rate_over(work)  # A shape's first run is a trial, and its second is recorded.
    if args.on_request:
        if args.gpu:
            torch.cuda.empty_cache()  # For whatever runs before the first request.
        print("ready", flush=True)
    for _ in sys.stdin if args.on_request else [None]:
        rate = rate_over(work[args.warm_up :])
        if rank == 0:
            print(rate, flush=True)
    if args.ranks > 1:
        dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=Path, required=True, help="from prepare_data.py")
    parser.add_argument("--gpu", action="store_true")
    parser.add_argument("--arch", choices=SHAPES, required=True)
    parser.add_argument("--precision", choices=["fp32", "bf16"], required=True)
    parser.add_argument("--compile", choices=["layers", "whole", "graphs"])
    parser.add_argument("--on-request", action="store_true", help="time once for each input line")
    parser.add_argument("--batches", type=int, required=True, help="an update")
    parser.add_argument("--threads", type=int, required=True, help="a rank joins as many batches")
    for name in ["--max-tokens", "--max-updates", "--warm-up"]:
        parser.add_argument(name, type=int, required=True)
    parser.add_argument("--dropout", type=float, required=True)
    parser.add_argument(
        "--rank", type=int, help="run only this one, and meet the others in --store"
    )
    parser.add_argument("--store", type=Path)
    args = parser.parse_args()
    args.ranks = args.batches // args.threads
    if args.rank is not None:
        return train(args.rank, args, args.store)
    with tempfile.TemporaryDirectory() as folder:
        store = Path(folder) / "store"
        if args.ranks == 1:
            train(0, args, store)
        else:
            torch.multiprocessing.spawn(train, (args, store), nprocs=args.ranks)


if __name__ == "__main__":
    main()
