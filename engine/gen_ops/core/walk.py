"""The backward walk. It is iterative, so a graph may be as deep as memory allows."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from operator import attrgetter

import numpy as np

from .arrays import quietly
from .graph import Node, recording
from .reductions import sum_to
from .tensor import Tensor, wrap

_FREED = (
    "this part of the graph was freed by an earlier backward() or grad(): pass retain_graph=True "
    "to that call, or record the computation again"
)
_add, _serial = np.add, attrgetter("serial")


def ancestry(heads: Collection[Node], oldest: float = -1) -> tuple[list[Node], set[Node]]:
    """The heads and the steps behind them, oldest first, and those with their leaves as a set.

    It leaves out the node whose serial is `oldest`, and all before it.
    """
    nodes, found = [*heads], {*heads}
    for node in nodes:
        for parent in node.parents:
            if parent is not None and parent.serial > oldest and parent not in found:
                found.add(parent)
                if parent.parents:
                    nodes.append(parent)
    if len(nodes) > 1:
        nodes.sort(key=_serial)
    return nodes, found


def walk(
    nodes: Iterable[Node], grads: dict[Node, Tensor], targets: Collection[Node], retain: bool
) -> None:
    """Carry `grads` from the heads back through their ancestry, leaving those of `targets`."""
    wanted = {*targets}
    path = []
    for node in nodes:
        if not wanted.isdisjoint(node.parents):
            wanted.add(node)
            path.append(node)

    while path:
        node = path.pop()
        grad = grads.get(node) if node in targets else grads.pop(node, None)
        if grad is None:
            continue
        if node.rule is None:
            raise RuntimeError(_FREED)
        position = 0  # `zip` or `enumerate` would add a tenth to the walk
        for grad in node.rule(grad, node, wanted):  # noqa: B020
            parent = node.parents[position]
            position += 1  # noqa: SIM113
            if grad is not None and parent is not None:
                if grad._data.shape != parent.shape or grad._data.dtype is not parent.dtype:
                    grad = _fitted(grad, parent)
                if parent not in grads:
                    grads[parent] = grad
                elif type(grad) is not Tensor or recording.get():  # a subclass has its own `+`
                    grads[parent] = grads[parent] + grad
                else:
                    grads[parent] = wrap(quietly().run(_add, grads[parent]._data, grad._data))
        if not retain:
            node.rule, node.saved = None, ()


def _fitted(grad: Tensor, node: Node) -> Tensor:
    """Undo broadcasting and promotion here, so that no rule has to."""
    if grad.shape != node.shape:
        grad = sum_to(grad, node.shape)
    return grad if grad.dtype == node.dtype else grad.astype(node.dtype)
