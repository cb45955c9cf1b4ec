"""How an op's result joins the graph."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

import numpy as np

from .arrays import PYTHON_NUMBERS, real_array
from .graph import Node, recording, serials
from .tensor import History, Operand, Tensor, wrap

Gradients: TypeAlias = Sequence[Tensor | None]
# From the gradient of a node's value to those of its parents, None for any that is not wanted.
# A gradient may keep the shape and dtype of the value: the walk sums and casts it.
Rule: TypeAlias = Callable[[Tensor, Node, Container[Node | None]], Gradients]
_new = object.__new__


def as_tensor(operand: Operand) -> Tensor:
    return operand if isinstance(operand, Tensor) else Tensor(operand)


def number(operand: Operand) -> Any:
    """The values of an operand. A Python number stays one, so that it follows the arrays' dtype."""
    if isinstance(operand, Tensor):
        return operand._data
    return operand if type(operand) in PYTHON_NUMBERS else real_array(operand)


def to_save(operand: object, data: Any) -> Any:
    """`data`, the values of `operand`, copied if their owner could change them."""
    return data.copy() if type(data) is np.ndarray and not isinstance(operand, Tensor) else data


def derive(data: Any, operands: Sequence[object], rule: Rule, saved: Sequence[Any] = ()) -> Tensor:
    """The Tensor for `data`, which was computed from `operands` and whose gradient is `rule`."""
    is_recording, is_constant = recording.get(), True
    parents: list[Node | None] = []
    for operand in operands:
        if not isinstance(operand, Tensor):
            parents.append(None)
            continue
        parents.append(operand._node)
        if operand._node is not None:
            is_constant = False
        elif is_recording and operand._history == "given":
            operand._history = "read"
    if is_constant or not is_recording:
        return wrap(data, None, _history(operands) if is_constant else "cut")
    # `wrap(data, Node(data, parents, rule, saved))`, spelt out: the calls were a fifth of an op.
    result = _new(Tensor)
    result._data, result._history = data, "given"
    result._node = node = _new(Node)
    node.shape, node.dtype = data.shape, data.dtype
    node.parents, node.rule, node.saved = parents, rule, saved
    node.serial, node.attachment = next(serials), None
    return result


def derive_after(
    data: Any,
    parents: Sequence[Node | None],
    heads: Sequence[Tensor | None],
    rule: Rule,
    saved: Sequence[Any],
) -> Tensor:
    """`derive` for a recorded gradient, whose operands are a node's `parents` and then `heads`."""
    parents = [*parents]
    for head in heads:
        parents.append(None if head is None else head._node)
        if head is not None and head._node is None and head._history == "given":
            head._history = "read"
    result = _new(Tensor)  # spelt out, as in `derive`
    result._data, result._history = data, "given"
    result._node = node = _new(Node)
    node.shape, node.dtype = data.shape, data.dtype
    node.parents, node.rule, node.saved = parents, rule, saved
    node.serial, node.attachment = next(serials), None
    return result


def _history(constants: Sequence[object]) -> History:
    for operand in constants:
        if isinstance(operand, Tensor) and operand._history == "cut":
            return "cut"
    return "recorded" if recording.get() else "given"


def linear(data: Any, operand: Tensor, transpose: Callable[[Tensor], Tensor]) -> Tensor:
    """`derive` for a linear function of one operand, whose gradient is its transpose."""
    return derive(data, (operand,), lambda grad, node, wanted: (transpose(grad),))


def saved_operand(node: Node, position: int) -> Tensor:
    """An operand as it was when `node` was recorded."""
    return wrap(node.saved[position], node.parents[position])
