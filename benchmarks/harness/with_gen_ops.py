"""gen-ops, through its engine."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from gen_ops import Tensor, autograd

from .cells import Cell, Step, problem


def engine(cell: Cell, package: str) -> Step:
    op = getattr(import_module(package), cell.op)
    inputs, data, y_grad, grad_grads = problem(cell).converted(_tensor)
    for x in inputs:
        x.attach_grad()

    def step() -> list[Tensor]:
        with autograd.record():
            y = op(*inputs, *data)
        grads = autograd.grad(y, inputs, y_grad, create_graph=True)
        return [y, *grads, *autograd.grad(grads, inputs, grad_grads)]

    return step


def _tensor(array: Any) -> Any:
    """Labels stay integers, which a Tensor cannot hold."""
    return Tensor(array, copy=False) if array.dtype.kind == "f" else array
