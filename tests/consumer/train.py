"""A user's script, for scripts/test-python to run and to check against the package's types."""

import sys
from typing import Any

import torch
from torch.nn.functional import mse_loss

import lockstep


def loss(model: torch.nn.Module, batch: Any) -> tuple[torch.Tensor, int]:
    x, y = batch
    return mse_loss(model(x), y, reduction="sum"), len(x)


x = torch.linspace(-1, 1, 256)[:, None]
result = lockstep.fit(
    lambda: torch.nn.Linear(1, 1),
    loss,
    torch.utils.data.TensorDataset(x, 3 * x - 2),
    out=sys.argv[1],
    optimizer=lockstep.SGD(lr=0.5),
    max_updates=40,
    log_interval=0,
)
torch.testing.assert_close(result.model(x), 3 * x - 2, atol=1e-4, rtol=0)
assert result.model.in_features == 1  # Its type is that of make_model's result.
print(result.fingerprint)

# With --strict, mypy also fails on an ignored error that is not there.
if len(sys.argv) > 2:
    lockstep.AdamW(learning_rate=1)  # type: ignore[call-arg]
    lockstep.fit(torch.nn.ReLU, loss, [], out="", precision="half")  # type: ignore[arg-type]
