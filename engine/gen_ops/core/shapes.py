"""Ops that move or cast values and compute nothing."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .arrays import float_dtype, quietly
from .graph import Node
from .tensor import Operand, Tensor, values
from .trace import Gradients, as_tensor, derive, linear, number

if TYPE_CHECKING:
    from numpy.typing import DTypeLike


def _unchanged(grad: Tensor) -> Tensor:
    """The walk sums a gradient back to its operand's shape and casts it."""
    return grad


def astype(x: Tensor, dtype: DTypeLike) -> Tensor:
    if np.dtype(dtype).kind != "f":
        raise TypeError(f"a Tensor holds floats; for {np.dtype(dtype)} use .numpy().astype(...)")
    data = quietly().run(x._data.astype, float_dtype(np.dtype(dtype)), copy=False)
    return linear(data, x, _unchanged)


def broadcast_to(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    return linear(np.broadcast_to(x._data, shape), x, _unchanged)


def reshape(x: Tensor, shape: int | Sequence[int]) -> Tensor:
    return derive(x._data.reshape(shape), (x,), _reshape_rule, x._data.shape)


def _reshape_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    return (reshape(grad, node.saved),)


def transpose(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    data = x._data.transpose(axes)
    inverse = None if axes is None else np.argsort([axis % x.ndim for axis in axes]).tolist()
    return linear(data, x, lambda grad: transpose(grad, inverse))


def concatenate(arrays: Iterable[Operand], axis: int | None = 0) -> Tensor:
    parts = [as_tensor(part) for part in arrays]
    if axis is None:
        return concatenate([part.ravel() for part in parts])
    data = np.concatenate([part._data for part in parts], axis)
    before = (slice(None),) * (axis % data.ndim)
    ends = np.cumsum([0, *(part.shape[axis] for part in parts)])

    def rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        return [
            grad[*before, ends[i] : ends[i + 1]] if parent in wanted else None
            for i, parent in enumerate(node.parents)
        ]

    return derive(data, parts, rule)


def stack(arrays: Iterable[Operand], axis: int = 0) -> Tensor:
    parts = list(arrays)
    data = np.stack(_promoted(parts), axis)
    before = (slice(None),) * (axis % data.ndim)

    def rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        return [grad[*before, i] if p in wanted else None for i, p in enumerate(node.parents)]

    return derive(data, parts, rule)


def _promoted(operands: Sequence[Operand]) -> list[Any]:
    """The operands' values in one float dtype, which Python numbers do not decide."""
    numbers = [number(operand) for operand in operands]
    dtype = float_dtype(np.result_type(*numbers))
    return [quietly().run(np.asarray, value, dtype) for value in numbers]


def where(condition: Operand, a: Operand, b: Operand) -> Tensor:
    mask = np.array(values(condition), dtype=bool)

    def rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        chosen, other = node.parents
        return (
            where(mask, grad, 0) if chosen in wanted else None,
            where(mask, 0, grad) if other in wanted else None,
        )

    return derive(np.where(mask, *_promoted((a, b))), (a, b), rule)
