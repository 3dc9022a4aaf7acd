"""The backward pass, with the gradients in the engine's memory."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from lockstep import _core


class Backward:
    def __init__(self, parameters: list[torch.Tensor], hand_over: Callable[[], None]) -> None:
        self._parameters = parameters
        self._hand_over = hand_over
        self._unused: set[int] = set()
        self._announce: Callable[[int], None] | None = None
        for index, parameter in enumerate(parameters):
            parameter.register_post_accumulate_grad_hook(functools.partial(self._note, index))

    def run(
        self, loss: torch.Tensor, gradients: _core.Gradients, views: list[torch.Tensor]
    ) -> None:
        """Adds the gradient to `views`. Call `withdraw` afterwards, whatever happens."""
        self._unused = set(range(len(views)))
        for index, (parameter, view) in enumerate(zip(self._parameters, views, strict=True)):
            if parameter.grad is not None:  # The loss function has run a backward pass itself.
                view.add_(parameter.grad, alpha=gradients.loss_scale)
                self._unused.discard(index)
            parameter.grad = view
        if loss.requires_grad:
            self._announce = gradients.announce if _accumulates_once(loss) else None
            (loss * gradients.loss_scale).backward()
        for index in self._unused:
            gradients.mark_unused(index)

    def withdraw(self) -> None:
        """Between passes the engine keeps the sum over the replicas in that memory."""
        self._announce = None
        for parameter in self._parameters:
            parameter.grad = None

    def _note(self, index: int, _parameter: torch.Tensor) -> None:
        self._unused.discard(index)
        if self._announce:
            self._hand_over()
            self._announce(index)


def _accumulates_once(loss: torch.Tensor) -> bool:
    """Whether a gradient is final the first time that it is written, so that it can be sent early.

    A function in Python may run a backward pass of its own, as reentrant checkpointing does.
    """
    seen: set[Any] = set()
    nodes: list[Any] = [loss.grad_fn]
    while nodes:
        node = nodes.pop()
        if node is None or node in seen:
            continue
        if isinstance(node, torch.autograd.function.BackwardCFunction):
            return False
        seen.add(node)
        nodes += [following for following, _ in node.next_functions]
    return True
