"""One node for several results, so that one kernel can take all their gradients at once."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from ..core.graph import Gradients, Node
from ..core.tensor import Tensor
from ..core.trace import derive, wrap

NOTHING = np.zeros(())  # the value of such a node


class Heads(Tensor):
    """The gradients of the results, None where there is none. The walk adds them up as one."""

    def __init__(self, grads: list[Tensor | None]) -> None:
        self._data, self.grads = NOTHING, grads

    def __add__(self, other: Any) -> Tensor:
        # Each result is one node, which hands over its gradient once.
        for position, grad in enumerate(other.grads):
            if grad is not None:
                self.grads[position] = grad
        return self


def split(joint: Tensor, results: Sequence[Any]) -> list[Tensor | None]:
    """A Tensor for each of the arrays that `joint` stands for. Its rule will get `Heads`."""
    node, tensors = joint._node, list[Tensor | None]()
    for data in results:
        if data is None:
            tensors.append(None)
        elif node is None:
            tensors.append(derive(data, (joint,), _hand_over))
        else:
            saved = len(tensors), len(results), node.rule, node.saved
            tensors.append(wrap(data, Node(data, (node,), _hand_over, saved)))
    return tensors


def _hand_over(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    position, count, rule, saved = node.saved
    joint: Any = node.parents[0]
    joint.rule, joint.saved = rule, saved  # a walk through another result may have freed it
    grads: list[Tensor | None] = [None] * count
    grads[position] = grad
    return (Heads(grads),)
