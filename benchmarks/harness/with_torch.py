"""PyTorch's contenders."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .cells import ROW, Cell, Step, problem


def _focal(f: Tensor, y: Tensor) -> Tensor:
    """PyTorch has none, so this is built on its cross-entropy, as libraries build it."""
    p = torch.sigmoid(f)
    miss = 1 - (p * y + (1 - p) * (1 - y))
    entropy = functional.binary_cross_entropy_with_logits(f, y, reduction="none")
    return (0.25 * y + 0.75 * (1 - y)) * miss**2 * entropy


def _typed_focal(f: Tensor, y: Tensor) -> Tensor:
    p = 1 / (1 + torch.exp(-f))
    pt = y * p + (1 - y) * (1 - p)
    return -(0.25 * y + 0.75 * (1 - y)) * (1 - pt) ** 2 * torch.log(pt)


BUILT_IN: dict[str, Callable[..., Tensor]] = {
    "log": torch.log,
    "sin": torch.sin,
    "sinh": torch.sinh,
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "softplus": functional.softplus,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "mish": functional.mish,
    "logaddexp": torch.logaddexp,
    "focal": _focal,
    "softmax": partial(torch.softmax, dim=-1),
    "softmax_cross_entropy": partial(functional.cross_entropy, reduction="none"),
    "layer_norm": lambda x, weight, bias: functional.layer_norm(x, (ROW,), weight, bias),
}
TYPED: dict[str, Callable[..., Tensor]] = {
    "mish": lambda x: x * torch.tanh(torch.log(1 + torch.exp(x))),
    "focal": _typed_focal,
}


def eager(cell: Cell, package: str) -> Step:
    op = BUILT_IN[cell.op]
    inputs, data, y_grad, grad_grads = problem(cell).converted(torch.from_numpy)
    for x in inputs:
        x.requires_grad_()

    def step() -> list[Any]:
        y = op(*inputs, *data)
        grads = torch.autograd.grad(y, inputs, y_grad, create_graph=True)
        return [y, *grads, *torch.autograd.grad(grads, inputs, grad_grads, materialize_grads=True)]

    return step


def compiled(cell: Cell, package: str) -> Step:
    """Compiled autograd has no double backward, so each of the three calls is its own function."""
    op = BUILT_IN[cell.op]
    inputs, data, y_grad, grad_grads = problem(cell).converted(torch.from_numpy)

    def value(inputs: Any, data: Any) -> Any:
        return op(*inputs, *data)

    def backward(inputs: Any, data: Any, y_grad: Any) -> Any:
        return torch.func.vjp(lambda *xs: op(*xs, *data), *inputs)[1](y_grad)

    def double_backward(inputs: Any, data: Any, y_grad: Any, grad_grads: Any) -> Any:
        return torch.func.vjp(lambda *xs: backward(xs, data, y_grad), *inputs)[1](grad_grads)

    torch.compiler.reset()  # or each call would try the guards of earlier cells
    first, second, third = map(_compile, (value, backward, double_backward))
    heads = tuple(grad_grads)
    return lambda: [
        first(inputs, data),
        *second(inputs, data, y_grad),
        *third(inputs, data, y_grad, heads),
    ]


def bare_pass(cell: Cell, package: str) -> Step:
    """One `g*x` on all cores into memory that is already there. A cell needs three passes."""
    inputs, _, _, heads = problem(cell).converted(torch.from_numpy)
    x, g, out = inputs[0], heads[0], torch.empty_like(inputs[0])
    return lambda: [torch.mul(g, x, out=out)]


def binding(cell: Cell, package: str) -> Step:
    return _training(getattr(import_module(f"{package}.torch_ops"), cell.op), cell)


def typed(cell: Cell, package: str) -> Step:
    return _training(TYPED[cell.op], cell)


def typed_compiled(cell: Cell, package: str) -> Step:
    torch.compiler.reset()
    return _training(_compile(TYPED[cell.op]), cell)


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, fullgraph=True, dynamic=False)


def _training(op: Callable[..., Tensor], cell: Cell) -> Step:
    """Forward plus backward."""
    inputs, data, y_grad, _ = problem(cell).converted(torch.from_numpy)
    for x in inputs:
        x.requires_grad_()

    def step() -> list[Any]:
        y = op(*inputs, *data)
        return [y, *torch.autograd.grad(y, inputs, y_grad)]

    return step
