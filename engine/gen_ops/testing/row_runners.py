"""Take gradients of a generated row-wise op through each target's own backward graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import pytest

from ..native.compiler import Compiler, Unavailable
from .shaped_reference import in_engine, several

# From arguments, heads, second heads and keywords to the results of each order.
Runner = Callable[[Sequence[Any], Sequence[Any], Sequence[Any], dict[str, Any]], Any]


def runner(package: str, name: str, count: int, implementation: str, device: str = "cpu") -> Runner:
    """For the op `name` with `count` inputs. Skips the test if `implementation` cannot be had."""
    if implementation in ("torch", "jax"):
        pytest.importorskip(implementation)
        op = getattr(import_module(f"{package}.{implementation}_ops"), name)
        run = _in_torch if implementation == "torch" else _in_jax
        return functools.partial(run, op, count, device)
    if implementation == "numpy_ops":
        op = getattr(import_module(f"{package}.numpy_ops"), name)
        return lambda arguments, heads, second, keywords: [several(op(*arguments, **keywords))]
    if implementation == "c":
        try:
            Compiler.find()
        except Unavailable as reason:
            pytest.skip(str(reason))
    op = getattr(import_module(package), name).on_backend(implementation)
    return functools.partial(in_engine, op, count)


def _in_torch(
    op: Any, count: int, device: str, arguments: Any, heads: Any, second: Any, keywords: Any
) -> list[list[Any]]:
    torch = import_module("torch")
    tensor = functools.partial(torch.tensor, device=device)

    def grad(outputs: Any, inputs: Any, grads: Any) -> Any:
        # The zero term keeps a constant output, or an unused input, in the graph.
        total = sum((y * g).sum() for y, g in zip(outputs, grads, strict=True))
        total = total + sum(0 * x.sum() for x in inputs)
        return torch.autograd.grad(total, inputs, create_graph=True)

    xs = [tensor(x, requires_grad=True) for x in arguments[:count]]
    y_grads = [tensor(head, requires_grad=True) for head in heads]
    ys = several(op(*xs, *map(tensor, arguments[count:]), **keywords))
    x_grads = grad(ys, xs, y_grads)
    seconds = grad(x_grads, xs + y_grads, map(tensor, second))
    return [[x.numpy(force=True) for x in order] for order in (ys, x_grads, seconds)]


def _in_jax(
    op: Any, count: int, device: str, arguments: Any, heads: Any, second: Any, keywords: Any
) -> list[list[Any]]:
    jax = import_module("jax")

    def value(*xs: Any) -> list[Any]:
        return several(op(*xs, *arguments[count:], **keywords))

    def backward(*operands: Any) -> tuple[Any, Any]:
        ys, pull_back = jax.vjp(value, *operands[:count])
        return list(pull_back(list(operands[count:]))), ys

    def orders(*operands: Any) -> list[list[Any]]:
        x_grads, pull_back, ys = jax.vjp(backward, *operands, has_aux=True)
        return [ys, x_grads, list(pull_back(list(second)))]

    with jax.enable_x64(True), jax.default_device(jax.devices(device)[0]):
        return list(jax.jit(orders)(*arguments[:count], *heads))
