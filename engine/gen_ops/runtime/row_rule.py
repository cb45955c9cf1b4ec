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
from ..core.graph import Gradients, Node, recording
from ..core.tensor import Tensor
from ..core.trace import derive, wrap

# Called as `gen_ops.native.rows.RowKernel` is.
RowKernel: TypeAlias = Callable[
    [Sequence[Any], np.dtype[Any], Shape, Sequence[Shape | None]], Sequence[Any]
]
_NOTHING = np.zeros(())  # the value of a node that stands for several results


class _Heads(Tensor):
    """The gradients of a stage's results, which the walk carries and adds up as one."""

    def __init__(self, grads: dict[int, Tensor]) -> None:
        self._data, self.grads = _NOTHING, grads

    def __add__(self, other: Any) -> Tensor:
        # Each result is one node, which hands over its gradient once.
        return _Heads(self.grads | other.grads)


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
        self._operands, self._results = operands, results

    @functools.cached_property
    def kernel(self) -> RowKernel:
        return self._kernels(self._order)

    @functools.cached_property
    def _next(self) -> Stage:
        operands = self._operands + self._results
        moving = [*self._moving, *range(self._operands, operands)]
        return Stage(self._kernels, self._order + 1, moving, operands, len(self._moving))

    def __call__(
        self,
        operands: Sequence[object],
        arrays: Sequence[Any],
        shape: Shape,
        wanted: Sequence[Shape | None],
    ) -> list[Any]:
        """A Tensor for each wanted result. `arrays` are the values of `operands`."""
        results = self.kernel(arrays, arrays[0].dtype, shape, wanted)
        saved = (arrays, shape)
        if self._results == 1:
            return [derive(results[0], operands, self._rule, saved)]
        joint = [derive(_NOTHING, operands, self._rule, saved)]
        return [
            None if data is None else derive(data, joint, _hand_over, (i,))
            for i, data in enumerate(results)
        ]

    def _rule(self, grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        arrays, shape = node.saved
        grads = grad.grads if isinstance(grad, _Heads) else {0: grad}
        heads = [grads.get(i) for i in range(self._results)]
        dtype, parents = arrays[0].dtype, node.parents
        values = [
            *arrays,
            *(np.zeros((), dtype) if h is None else np.asarray(h._data) for h in heads),
        ]
        targets = [arrays[i].shape if parents[i] in wanted else None for i in self._moving]
        if recording.get():
            operands = [*map(wrap, arrays, parents), *heads]
            results = self._next(operands, values, shape, targets)
        else:
            data = self._next.kernel(values, dtype, shape, targets)
            results = [None if array is None else wrap(array) for array in data]
        shares: list[Tensor | None] = [None] * len(parents)
        for position, result in zip(self._moving, results, strict=True):
            shares[position] = result
        return shares


def _hand_over(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    return (_Heads({node.saved[0]: grad}),)
