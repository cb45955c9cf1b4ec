"""The one gradient rule of every row-wise op, at every order.

Stage 0 is the op. Stage k + 1 takes the operands of stage k and a head gradient for each of its
results, and gives the gradients of those operands. So the rule of each stage is the next one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..core.arrays import Shape
from ..core.graph import Node, recording
from ..core.shapes import reshape
from ..core.tensor import Tensor, wrap
from ..core.trace import Gradients, derive, derive_after
from .joint import NOTHING, Heads, split

# Called as `gen_ops.native.rows.RowKernel` is.
RowKernel: TypeAlias = Callable[
    [Sequence[Any], np.dtype[Any], Shape, Sequence[Shape | None]], Sequence[Any]
]
_asarray = np.asarray


class Stage:
    def __init__(
        self,
        kernels: Callable[[int], RowKernel],
        order: int,
        moving: Sequence[int],
        operands: int,
        results: int,
    ) -> None:
        self._kernels, self._order = kernels, order
        self._moving = moving  # the positions of the operands that have a gradient
        self._places = list(enumerate(moving))
        self._operands, self._results = operands, results

    @functools.cached_property
    def kernel(self) -> RowKernel:
        return self._kernels(self._order)

    @functools.cached_property
    def _next(self) -> Stage:
        operands = self._operands + self._results
        moving = [*self._moving, *range(self._operands, operands)]
        return Stage(self._kernels, self._order + 1, moving, operands, len(self._moving))

    def apply(
        self,
        operands: Sequence[object],
        arrays: Sequence[Any],
        shape: Shape,
        wanted: Sequence[Shape | None],
    ) -> list[Any]:
        """A Tensor for each wanted result. `arrays` are the values of `operands`."""
        results = self.kernel(arrays, arrays[0].dtype, shape, wanted)
        if self._results == 1:
            return [derive(results[0], operands, self._rule, (arrays, shape))]
        return split(derive(NOTHING, operands, self._rule, (arrays, shape)), results)

    def one_a_row(self, operands: Sequence[object], arrays: Sequence[Any], shape: Shape) -> Tensor:
        """The only result, a number for each row, without the axis of length 1 that it had."""
        [data] = self.kernel(arrays, arrays[0].dtype, shape, (shape,))
        return derive(data.reshape(shape[:-1]), operands, self._one_a_row_rule, (arrays, shape))

    def _one_a_row_rule(self, grad: Tensor, node: Node, wanted: Container[Any]) -> Gradients:
        if grad._node or (grad._history == "given" and recording.get()):  # `reshape` must see it
            return self._rule(reshape(grad, (*node.shape, 1)), node, wanted)
        return self._rule(wrap(grad._data[..., None]), node, wanted)

    def _rule(self, grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        (arrays, shape), parents, after = node.saved, node.parents, self._next
        dtype, values = arrays[0].dtype, [*arrays]
        heads = grad.grads if isinstance(grad, Heads) else [grad]
        for head in heads:
            values.append(np.zeros((), dtype) if head is None else _asarray(head._data))
        targets = []
        for i in self._moving:
            targets.append(arrays[i].shape if parents[i] in wanted else None)
        results = after.kernel(values, dtype, shape, targets)

        shares: list[Tensor | None] = [None] * len(parents)
        if not recording.get():
            for i, position in self._places:
                shares[position] = None if results[i] is None else wrap(results[i])
        elif len(results) == 1:
            shares[0] = derive_after(results[0], parents, heads, after._rule, (values, shape))
        else:
            joint = derive_after(NOTHING, parents, heads, after._rule, (values, shape))
            tensors = split(joint, results)
            for i, position in self._places:
                shares[position] = tensors[i]
        return shares
