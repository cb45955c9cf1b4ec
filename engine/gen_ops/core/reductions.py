"""Sums, means, extremes and products over axes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .arithmetic import merge, rescale
from .arrays import FLOAT32, FLOAT64, Shape, quietly, summed
from .shapes import broadcast_to, concatenate, reshape, transpose
from .tensor import Axes, Tensor, wrap
from .trace import linear


def _axes(x: Tensor, axis: Any) -> Shape:
    return tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)


def _reduced(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    return tuple(1 if i in axes else n for i, n in enumerate(shape) if keepdims or i not in axes)


def _widened(x: Tensor) -> Tensor:
    """A running total in float16 stops growing at 2048."""
    return x.astype(FLOAT32) if x.dtype.itemsize < FLOAT32.itemsize else x


def _narrowed(x: Tensor, like: Tensor) -> Tensor:
    return x if x.dtype == like.dtype else x.astype(like.dtype)


def total(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    shape, axes, wide = x.shape, _axes(x, axis), _widened(x)
    data = summed(wide._data, axes).reshape(_reduced(shape, axes, keepdims))[()]

    def spread(grad: Tensor) -> Tensor:
        return broadcast_to(reshape(grad, _reduced(shape, axes, True)), shape)

    return _narrowed(linear(data, wide, spread), x)


def sum_to(x: Tensor, shape: Shape) -> Tensor:
    """The transpose of broadcasting from `shape`."""
    sizes = enumerate(reversed(x.shape), 1)
    axes = [-i for i, n in sizes if n != 1 and (i > len(shape) or shape[-i] == 1)]
    return reshape(total(x, axes) if axes else x, shape)


def mean(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    count = math.prod(x.shape[i] for i in _axes(x, axis))
    whole = total(_widened(x), axis, keepdims=keepdims)
    return _narrowed(rescale(whole, np.divide, count), x)


def largest(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _extreme(np.maximum, x, _axes(x, axis), keepdims)


def smallest(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    return _extreme(np.minimum, x, _axes(x, axis), keepdims)


def _extreme(choose: np.ufunc, x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    data = x._data
    best = quietly().run(choose.reduce, data, axes, keepdims=True)

    def share(grad: Tensor) -> Tensor:
        """Ties split the gradient equally. A NaN has no winner, so its shares are 0/0."""
        winners = data == best
        shares = quietly().run(np.divide, winners, winners.sum(axes, keepdims=True))
        return merge(reshape(grad, best.shape), wrap(shares.astype(data.dtype, copy=False)))

    return linear(best.reshape(_reduced(x.shape, axes, keepdims)), x, share)


def prod(x: Tensor, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """A tree of products: with no division, zeros are right at every order."""
    axes = _axes(x, axis)
    count = math.prod(x.shape[i] for i in axes)
    if not count:
        return total(x, axes, keepdims=keepdims) + 1
    others = [i for i in range(x.ndim) if i not in axes]
    factors = reshape(transpose(_widened(x), [*axes, *others]), (count, x.size // count))
    while half := len(factors) // 2:
        pairs = factors[:half] * factors[half : 2 * half]
        factors = concatenate([pairs, factors[-1:]]) if len(factors) % 2 else pairs
    return _narrowed(reshape(factors, _reduced(x.shape, axes, keepdims)), x)


def cumsum(x: Tensor, axis: int | None = None) -> Tensor:
    if axis is None:
        return cumsum(x.ravel(), 0)
    backwards = (*[slice(None)] * _axes(x, axis)[0], slice(None, None, -1))
    running = quietly().run(np.cumsum, x._data, axis, FLOAT64)  # a narrow total would drift
    data = quietly().run(running.astype, x.dtype, copy=False)
    return linear(data, x, lambda grad: cumsum(grad[backwards], axis)[backwards])
