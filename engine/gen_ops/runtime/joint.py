"""One node for several results, so that one kernel can take all their gradients at once."""

from __future__ import annotations

from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from ..core.graph import Node
from ..core.tensor import Tensor
from ..core.trace import Gradients, derive, derive_after

NOTHING = np.zeros(())  # the value of such a node
_new = object.__new__


class Heads(Tensor):
    """The gradients of the results, None where there is none. The walk adds them up as one."""

    __slots__ = ("grads", "position")
    grads: list[Tensor | None]
    position: int  # of the one that it started with

    def __add__(self, other: Any) -> Tensor:
        # Each result is one node, which hands over its gradient once.
        self.grads[other.position] = other.grads[other.position]
        return self


def split(joint: Tensor, results: Sequence[Any]) -> list[Tensor | None]:
    """A Tensor for each of the arrays that `joint` stands for. Its rule will get `Heads`."""
    node = joint._node
    tensors: list[Tensor | None] = []
    for data in results:
        if data is None:
            tensors.append(None)
        elif node is None:
            tensors.append(derive(data, (joint,), _hand_over))
        else:
            saved = len(tensors), len(results), node.rule, node.saved
            tensors.append(derive_after(data, (node,), (), _hand_over, saved))
    return tensors


def _hand_over(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    position, count, rule, saved = node.saved
    joint: Any = node.parents[0]
    joint.rule, joint.saved = rule, saved  # a walk through another result may have freed it
    heads = _new(Heads)
    heads._data, heads.position, heads.grads = NOTHING, position, [None] * count
    heads.grads[position] = grad
    return (heads,)
