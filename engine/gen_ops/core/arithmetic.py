"""The operators. Gradient rules are made of `+`, `-` and `*`, so those need no generated op."""

from __future__ import annotations

import functools
from collections.abc import Container
from importlib import import_module
from typing import Any

import numpy as np

from .arrays import PYTHON_NUMBERS, has_nan, quietly
from .graph import Node, recording
from .tensor import Operand, Tensor, wrap
from .trace import Gradients, Rule, derive, linear, number, to_save

_HALF_MIN, _HALF_MAX = 6.2e-5, 65504.0  # the normal range of float16
# `np.name` is looked up slowly, since the module has a `__getattr__`.
_add, _subtract, _multiply, _divide, _array = np.add, np.subtract, np.multiply, np.divide, np.array
_count_nonzero, _SMALL = np.count_nonzero, 256


def add(a: Operand, b: Operand) -> Tensor:
    return derive(quietly().run(_add, number(a), number(b)), (a, b), _add_rule)


def _add_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    a, b = node.parents
    return grad if a in wanted else None, grad if b in wanted else None


def subtract(a: Operand, b: Operand) -> Tensor:
    return derive(quietly().run(_subtract, number(a), number(b)), (a, b), _subtract_rule)


def _subtract_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    a, b = node.parents
    if b not in wanted:
        return grad, None
    return grad if a in wanted else None, negative(grad) if recording.get() else wrap(-grad._data)


def negative(x: Tensor) -> Tensor:
    return linear(-x._data, x, negative)


def multiply(a: Operand, b: Operand) -> Tensor:
    if type(a) is Tensor and type(b) is Tensor and a._node and b._node:
        x, y = a._data, b._data
        return derive(quietly().run(_multiply, x, y), (a, b), _multiply_rule, (x, y))
    if isinstance(a, Tensor) and _is_ordinary(b):
        return rescale(a, _multiply, _array(b, a._data.dtype))
    x, y = number(a), number(b)
    return _product(quietly().run(_multiply, x, y), a, x, b, y, _multiply_rule)


def merge(a: Tensor, b: Tensor) -> Tensor:
    """The product of two gradients, which is 0 where either is."""
    x, y = a._data, b._data
    data = quietly().run(_multiply, x, y)
    if has_nan(data):
        data = np.where((x == 0) | (y == 0), 0, data)
    return _product(data, a, x, b, y, _merge_rule)


def _scale(grad: Tensor, slope: Any, source: Node | None) -> Tensor:
    """`grad * slope`, which is 0 where `grad` is, even if the slope is infinite or NaN."""
    head = grad._data
    data = quietly().run(_multiply, head, slope)
    if has_nan(data):
        data = np.where(head == 0, 0, data)
    if not recording.get():
        return wrap(data)
    return _product(data, grad, head, wrap(slope, source), slope, _scale_rule)


def _product(data: Any, a: Operand, x: Any, b: Operand, y: Any, rule: Rule) -> Tensor:
    result = derive(data, (a, b), rule)
    if node := result._node:
        # Each factor is needed only for the gradient of the other.
        node.saved = node.parents[1] and to_save(a, x), node.parents[0] and to_save(b, y)
    return result


def _multiply_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    (a, b), (x, y), head = node.parents, node.saved, grad._data
    # On a small array, one look for zeros costs less than two for NaN.
    both = a in wanted and b in wanted and not recording.get()
    if both and head.size < _SMALL and _count_nonzero(head) == head.size:
        run = quietly().run
        return wrap(run(_multiply, head, y)), wrap(run(_multiply, head, x))
    return _scale(grad, y, b) if a in wanted else None, _scale(grad, x, a) if b in wanted else None


def _scale_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    (a, b), (x, y) = node.parents, node.saved
    return (
        _scale(grad, y, b) if a in wanted else None,
        merge(grad, wrap(x, a)) if b in wanted else None,
    )


def _merge_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    (a, b), (x, y) = node.parents, node.saved
    return (
        merge(grad, wrap(y, b)) if a in wanted else None,
        merge(grad, wrap(x, a)) if b in wanted else None,
    )


def divide(a: Operand, b: Operand) -> Tensor:
    if isinstance(a, Tensor) and _is_ordinary(b):
        return rescale(a, _divide, _array(b, a._data.dtype))
    quotient: Tensor = _standard_op("divide")(a, b)
    return quotient


def rescale(x: Tensor, operation: np.ufunc, by: Any) -> Tensor:
    """Multiply or divide by a finite constant other than 0, which is its own gradient rule."""
    return derive(quietly().run(operation, x._data, by), (x,), _rescale_rule, (operation, by))


def _rescale_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    operation, by = node.saved
    if recording.get():
        return (rescale(grad, operation, by),)
    return (wrap(quietly().run(operation, grad._data, by)),)


def _is_ordinary(value: Any) -> bool:
    """Whether it is a Python number that no dtype rounds to 0 or to infinity."""
    return type(value) in PYTHON_NUMBERS and _HALF_MIN < abs(value) < _HALF_MAX


def power(a: Operand, b: Operand) -> Tensor:
    if type(b) in PYTHON_NUMBERS and b == 2:
        return standard("square", a)
    return standard("power", a, b)


def standard(name: str, *operands: Operand) -> Tensor:
    """Apply an op of `gen_ops.ops` to operands of which one at least is a Tensor."""
    result: Tensor = _standard_op(name)(*operands)
    return result


@functools.cache
def _standard_op(name: str) -> Any:
    return getattr(import_module("gen_ops.ops"), name).__call__  # a method is called sooner
