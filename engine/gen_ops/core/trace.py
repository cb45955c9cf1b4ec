"""How an op's result joins the graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .arrays import real_array
from .graph import Node, Rule, recording
from .tensor import History, Operand, Tensor

_new = object.__new__


def wrap(data: Any, node: Node | None = None, history: History = "given") -> Tensor:
    """A Tensor around an array that nobody will write to."""
    tensor = _new(Tensor)
    tensor._data = data
    tensor._node = node
    tensor._history = history
    return tensor


def values(operand: object) -> Any:
    return operand._data if isinstance(operand, Tensor) else operand


def as_tensor(operand: Operand) -> Tensor:
    return operand if isinstance(operand, Tensor) else Tensor(operand)


def number(operand: Operand) -> Any:
    """The values of an operand. A Python number stays one, so that it follows the arrays' dtype."""
    if isinstance(operand, Tensor):
        return operand._data
    return operand if type(operand) in (float, int, bool) else real_array(operand)


def to_save(operand: object, data: Any) -> Any:
    """`data`, the values of `operand`, copied if their owner could change them."""
    return data.copy() if type(data) is np.ndarray and not isinstance(operand, Tensor) else data


def is_differentiated(operand: object) -> bool:
    return isinstance(operand, Tensor) and operand._node is not None and recording.get()


def derive(data: Any, operands: Sequence[object], rule: Rule, saved: Sequence[Any] = ()) -> Tensor:
    """The Tensor for `data`, which was computed from `operands` and whose gradient is `rule`."""
    is_recording = recording.get()
    history: History = "recorded" if is_recording else "given"
    parents: list[Node | None] = []
    for operand in operands:
        node = None
        if isinstance(operand, Tensor):
            node = operand._node
            if node is not None or operand._history == "cut":
                history = "cut"
            elif is_recording and operand._history == "given":
                operand._history = "read"
        parents.append(node)
    if is_recording and any(parents):
        return wrap(data, Node(data, parents, rule, saved))
    return wrap(data, None, history)


def linear(data: Any, operand: Tensor, transpose: Callable[[Tensor], Tensor]) -> Tensor:
    """`derive` for a linear function of one operand, whose gradient is its transpose."""
    return derive(data, (operand,), lambda grad, node, wanted: (transpose(grad),))


def saved_operand(node: Node, position: int) -> Tensor:
    """An operand as it was when `node` was recorded."""
    return wrap(node.saved[position], node.parents[position])
