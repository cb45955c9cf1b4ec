"""The operators. Gradient rules are made of `+`, `-` and `*`, so those need no generated op."""

from __future__ import annotations

import functools
import math
from collections.abc import Container
from importlib import import_module
from typing import Any

import numpy as np

from .arrays import has_nan, quietly
from .graph import Gradients, Node, Rule, recording
from .tensor import Operand, Tensor
from .trace import derive, linear, number, saved_operand, to_save, wrap


def add(a: Operand, b: Operand) -> Tensor:
    return derive(quietly().run(np.add, number(a), number(b)), (a, b), _add_rule)


def _add_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    a, b = node.parents
    return grad if a in wanted else None, grad if b in wanted else None


def subtract(a: Operand, b: Operand) -> Tensor:
    return derive(quietly().run(np.subtract, number(a), number(b)), (a, b), _subtract_rule)


def _subtract_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    a, b = node.parents
    return grad if a in wanted else None, negative(grad) if b in wanted else None


def negative(x: Tensor) -> Tensor:
    return linear(-x._data, x, negative)


def multiply(a: Operand, b: Operand) -> Tensor:
    x, y = number(a), number(b)
    return _product(quietly().run(np.multiply, x, y), a, x, b, y, _multiply_rule)


def scale(grad: Tensor, slope: Tensor) -> Tensor:
    """`grad * slope`, which is 0 where `grad` is, even if the slope is infinite or NaN."""
    x, y = grad._data, slope._data
    data = quietly().run(np.multiply, x, y)
    if not (type(y) is float and math.isfinite(y)) and has_nan(data):
        data = np.where(x == 0, 0, data)
    return _product(data, grad, x, slope, y, _scale_rule) if recording.get() else wrap(data)


def merge(a: Tensor, b: Tensor) -> Tensor:
    """The product of two gradients, which is 0 where either is."""
    x, y = a._data, b._data
    data = quietly().run(np.multiply, x, y)
    if has_nan(data):
        data = np.where((x == 0) | (y == 0), 0, data)
    return _product(data, a, x, b, y, _merge_rule)


def _product(data: Any, a: Operand, x: Any, b: Operand, y: Any, rule: Rule) -> Tensor:
    result = derive(data, (a, b), rule)
    if node := result._node:
        # Each factor is needed only for the gradient of the other.
        node.saved = node.parents[1] and to_save(a, x), node.parents[0] and to_save(b, y)
    return result


def _product_rule(by_first: Any, by_second: Any) -> Rule:
    def rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        a, b = node.parents
        return (
            by_second(grad, saved_operand(node, 1)) if a in wanted else None,
            by_first(grad, saved_operand(node, 0)) if b in wanted else None,
        )

    return rule


_multiply_rule = _product_rule(scale, scale)
_scale_rule = _product_rule(merge, scale)
_merge_rule = _product_rule(merge, merge)


def divide(a: Operand, b: Operand) -> Tensor:
    if isinstance(a, Tensor) and _is_ordinary_divisor(b, a):
        return linear(quietly().run(np.divide, a._data, b), a, lambda grad: divide(grad, b))
    return standard("divide", a, b)


def _is_ordinary_divisor(b: Any, a: Tensor) -> bool:
    """A Python number that is neither 0, infinite nor NaN in the dtype of `a`."""
    return type(b) in (float, int) and 0 < abs(quietly().run(a.dtype.type, b)) < math.inf


def power(a: Operand, b: Operand) -> Tensor:
    if type(b) in (float, int) and b == 2:
        return standard("square", a)
    return standard("power", a, b)


def standard(name: str, *operands: Operand) -> Tensor:
    """Apply an op of `gen_ops.ops` to operands of which one at least is a Tensor."""
    result: Tensor = _standard_op(name)(*operands)
    return result


@functools.cache
def _standard_op(name: str) -> Any:
    return getattr(import_module("gen_ops.ops"), name)
