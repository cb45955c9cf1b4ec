"""Reading and replacing elements, with any index that NumPy takes."""

from __future__ import annotations

import copy
from collections.abc import Container
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from .arrays import FLOAT32, SHORT_SUM, Shape, quietly
from .graph import Node
from .shapes import where
from .tensor import Operand, Tensor, is_differentiated
from .trace import Gradients, derive, linear, number

_BASIC = (slice, int, np.integer, EllipsisType, NoneType)


def _is_basic(key: Any) -> bool:
    """Whether `key` is immutable and names no element twice."""
    return all(isinstance(part, _BASIC) for part in (key if isinstance(key, tuple) else (key,)))


def _frozen(key: Any) -> Any:
    return key if _is_basic(key) else copy.deepcopy(key)


def gather(x: Tensor, key: Any) -> Tensor:
    shape = x.shape
    if is_differentiated(x):
        key = _frozen(key)
    return linear(x._data[key], x, lambda grad: _scatter(grad, key, shape))


def _scatter(x: Tensor, key: Any, shape: Shape) -> Tensor:
    """The transpose of `gather`: zeros, with `x` added in at `key`."""
    data = np.zeros(shape, x.dtype)
    if _is_basic(key):
        data[key] = x._data
    elif x.size <= SHORT_SUM or _most_repeats(key) <= SHORT_SUM:
        quietly().run(np.add.at, data, key, x._data)
    else:
        quietly().run(_add_in_pairs, data, key, x._data)
    return linear(data, x, lambda grad: gather(grad, key))


def _most_repeats(key: Any) -> int:
    """About how many times at most `key` names one element."""
    parts = map(np.asarray, key if isinstance(key, tuple) else (key,))
    indices = np.broadcast_arrays(*(part for part in parts if part.dtype.kind in "iu"))
    return min((np.unique_counts(index).counts.max() for index in indices), default=1)


def _add_in_pairs(zeros: Any, key: Any, terms: Any) -> None:
    """`np.add.at`, without its running totals, whose error grows with their length."""
    indices = (np.broadcast_to(i, zeros.shape)[key] for i in np.indices(zeros.shape, sparse=True))
    places = np.ravel_multi_index(tuple(indices), zeros.shape).ravel()
    order = places.argsort(kind="stable")
    starts = np.flatnonzero(np.diff(places[order], prepend=-1))
    wide = np.promote_types(terms.dtype, FLOAT32)
    zeros.flat[places[order[starts]]] = np.add.reduceat(terms.ravel()[order], starts, dtype=wide)


def replace(x: Tensor, key: Any, value: Operand) -> Tensor:
    """What `x` is after `x[key] = value`."""
    key = _frozen(key)
    data = np.array(x._data)
    quietly().run(data.__setitem__, key, number(value))

    def rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        old, new = node.parents
        return (
            replace(grad, key, 0) if old in wanted else None,
            where(_survivors(key, node.shape), gather(grad, key), 0) if new in wanted else None,
        )

    return derive(data, (x, value), rule)


def _survivors(key: Any, shape: Shape) -> Any:
    """Which of the values assigned at `key` stay there: a repeated index keeps only one."""
    if _is_basic(key):
        return True
    slots = np.zeros(shape, np.intp)
    tickets = np.arange(slots[key].size).reshape(slots[key].shape)
    slots[key] = tickets
    return slots[key] == tickets
