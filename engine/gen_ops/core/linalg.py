"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Container
from typing import Any

import numpy as np

from .arrays import has_nan, quietly
from .graph import Node
from .shapes import reshape, transpose
from .tensor import Operand, Tensor
from .trace import Gradients, as_tensor, derive, saved_operand


def matmul(a: Operand, b: Operand) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    if not (left.ndim and right.ndim and left.shape[-1] == right.shape[-min(right.ndim, 2)]):
        raise ValueError(f"matmul: shapes {left.shape} and {right.shape} do not fit")
    if right.ndim == 1:
        column = matmul(left, reshape(right, (right.size, 1)))
        return reshape(column, column.shape[:-1])
    if left.ndim == 1:
        row = matmul(reshape(left, (1, left.size)), right)
        return reshape(row, (*row.shape[:-2], row.shape[-1]))
    return _matmul(left, right, False, False)


def _matmul(a: Tensor, b: Tensor, a_is_gradient: bool, b_is_gradient: bool) -> Tensor:
    """A zero in a gradient cancels even an infinity or a NaN in the other factor."""
    x, y = _for_blas(a._data), _for_blas(b._data)
    data = quietly().run(np.matmul, x, y)
    if (a_is_gradient or b_is_gradient) and has_nan(data):
        data = quietly().run(_sum_of_live_terms, x, y, a_is_gradient, b_is_gradient)

    def rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        left, right = node.parents
        return (
            _matmul(grad, _saved_transpose(node, 1), True, b_is_gradient)
            if left in wanted
            else None,
            _matmul(_saved_transpose(node, 0), grad, a_is_gradient, True)
            if right in wanted
            else None,
        )

    return derive(data, (a, b), rule, (b._node and a._data, a._node and b._data))


def _saved_transpose(node: Node, position: int) -> Tensor:
    x = saved_operand(node, position)
    return transpose(x, [*range(x.ndim - 2), -1, -2])


def _for_blas(x: Any) -> Any:
    """A broadcast matrix would take NumPy's slow loop."""
    return np.ascontiguousarray(x) if 0 in x.strides[-2:] else x


def _sum_of_live_terms(x: Any, y: Any, x_is_gradient: bool, y_is_gradient: bool) -> Any:
    """`x @ y`, with the terms that are not finite added one inner index at a time."""
    x_finite, y_finite = np.isfinite(x), np.isfinite(y)
    data = np.where(x_finite, x, 0) @ np.where(y_finite, y, 0)
    for k in range(x.shape[-1]):
        if not (x_finite[..., k].all() and y_finite[..., k, :].all()):
            column, row = x[..., k, None], y[..., k, None, :]
            counted = x_finite[..., k, None] & y_finite[..., k, None, :]
            cancelled = (x_is_gradient & (column == 0)) | (y_is_gradient & (row == 0))
            data += np.where(counted | cancelled, 0, column * row)
    return data


def dot(a: Operand, b: Operand) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    if not (left.ndim and right.ndim):
        return left * right
    return tensordot(left, right, ([-1], [-min(right.ndim, 2)]))


def outer(a: Operand, b: Operand) -> Tensor:
    return as_tensor(a).ravel()[:, None] * as_tensor(b).ravel()


def tensordot(a: Operand, b: Operand, axes: Any = 2) -> Tensor:
    left, right = as_tensor(a), as_tensor(b)
    left_axes, right_axes = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    rows, left_inner, left_outer = _as_matrix(left, left_axes)
    columns, right_inner, right_outer = _as_matrix(right, right_axes)
    if left_inner != right_inner:
        raise ValueError(f"shapes {left.shape} and {right.shape} differ along the summed axes")
    return reshape(matmul(rows.T, columns), left_outer + right_outer)


def _as_matrix(x: Tensor, axes: Any) -> tuple[Tensor, tuple[int, ...], tuple[int, ...]]:
    """`x` with `axes` as its rows, and the shapes that its rows and its columns stand for."""
    summed = np.lib.array_utils.normalize_axis_tuple(axes, x.ndim)
    moved = transpose(x, [*summed, *(i for i in range(x.ndim) if i not in summed)])
    inner, outer = moved.shape[: len(summed)], moved.shape[len(summed) :]
    return reshape(moved, (math.prod(inner), math.prod(outer))), inner, outer
