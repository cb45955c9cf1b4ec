"""Reading and replacing elements, with any index that NumPy takes."""

from __future__ import annotations

import copy
from collections.abc import Container
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from .arrays import Shape, quietly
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
    else:
        quietly().run(np.add.at, data, key, x._data)
    return linear(data, x, lambda grad: gather(grad, key))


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
