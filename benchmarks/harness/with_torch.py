"""PyTorch's contenders."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import cpu_layers as layers
from .cells import ROW, Cell, Step, problem


def _focal(f: Tensor, y: Tensor) -> Tensor:
    """PyTorch has none, so this is built on its cross-entropy, as libraries build it."""
    p = torch.sigmoid(f)
    miss = 1 - (p * y + (1 - p) * (1 - y))
    entropy = functional.binary_cross_entropy_with_logits(f, y, reduction="none")
    return (0.25 * y + 0.75 * (1 - y)) * miss**2 * entropy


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


def _rope(x: Tensor, c: Tensor, s: Tensor) -> Tensor:
    a, b = x.chunk(2, -1)
    return torch.cat([a * c - b * s, b * c + a * s], -1)


def _swiglu(a: Tensor, b: Tensor) -> Tensor:
    return functional.silu(a) * b


def _layer_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias)


_cross_entropy = BUILT_IN["softmax_cross_entropy"]
LAYERS: dict[str, Callable[..., Tensor]] = {
    "mish": functional.mish,
    "swiglu": _swiglu,
    "swiglu_of_halves": lambda x: _swiglu(*x.chunk(2, -1)),
    "dyt": lambda x, alpha, weight: weight * torch.tanh(alpha * x),
    "rope": _rope,
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight, 1e-6),
    "layer_norm": _layer_norm,
    "layer_norm_on_axis_1": lambda x, w, b: _layer_norm(x.movedim(1, -1), w, b).movedim(-1, 1),
    "cross_entropy": _cross_entropy,
    "capped_cross_entropy": lambda z, label: _cross_entropy(30 * torch.tanh(z / 30), label),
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
    """One `g*x` on all cores into memory that is already there."""
    g, x, out = torch.ones(3, 2**cell.power, dtype=getattr(torch, cell.dtype))
    return lambda: [torch.mul(g, x, out=out)]


def _compile(function: Callable[..., Any]) -> Callable[..., Any]:
    return torch.compile(function, fullgraph=True, dynamic=False)


def _layer(cell: Cell, package: str, is_generated: bool, is_compiled: bool) -> Step:
    def tensor(array: Any) -> Tensor:
        x = torch.from_numpy(array)
        return x.to(getattr(torch, cell.dtype), copy=True) if x.is_floating_point() else x

    op = LAYERS[cell.op]
    if is_generated:
        op = layers.generated(cell.op, import_module(f"{package}.torch_ops"), torch)
    inputs, data, y_grad, _ = layers.problem(cell).converted(tensor)
    torch.compiler.reset()

    def slope(y_grad: Tensor, x: Tensor, *rest: Tensor) -> tuple[Tensor, Tensor]:
        y, pull_back = torch.func.vjp(lambda x: op(x, *rest, *data), x)
        return pull_back(y_grad)[0], y

    def transformed(*leaves: Tensor) -> list[Tensor]:
        x_grad, pull_back, y = torch.func.vjp(slope, *leaves, has_aux=True)
        return [y, *pull_back(x_grad)]

    if is_compiled and cell.work == "penalty":  # compiled autograd has no double backward
        return partial(_compile(transformed), y_grad, *inputs)
    run = _compile(lambda *a: op(*a)) if is_compiled else op
    for x in inputs + [y_grad] * (cell.work == "penalty"):
        x.requires_grad_()

    def step() -> list[Any]:
        y = run(*inputs, *data)
        return [y, *torch.autograd.grad(y, inputs, y_grad)]

    def penalty() -> list[Any]:
        y = run(*inputs, *data)
        [x_grad] = torch.autograd.grad(y, inputs[0], y_grad, create_graph=True)
        leaves = [y_grad, *inputs]
        return [y, *torch.autograd.grad(x_grad, leaves, x_grad.detach(), materialize_grads=True)]

    return step if cell.work == "step" else penalty


layer = partial(_layer, is_generated=False, is_compiled=False)
compiled_layer = partial(_layer, is_generated=False, is_compiled=True)
our_layer = partial(_layer, is_generated=True, is_compiled=False)
our_compiled_layer = partial(_layer, is_generated=True, is_compiled=True)
