"""The measure for an op with fixed shapes, which is taken over the norm of each result."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import autograd
from ..accuracy.measure import ROUNDINGS, tolerance
from ..core.tensor import Tensor
from ..symbolic.balls import ball
from ..symbolic.expr import INF, Expr, postorder
from ..symbolic.shapes import entries, entry_names, shape_of
from .row_reference import MaskedReference, RowReference

_NUDGE = 2.0**-20  # relative, to find how much an answer moves with each argument


class _Reference(RowReference):
    """Taken a little to one side of the point, so that it finds a limit there."""

    bits, step, aside = 6500, ball(2) ** -1300, ball(2) ** -1100


class _Masked(_Reference, MaskedReference):
    pass


class ShapedTruth:
    """The value and both backward passes, at one element.

    `arrays` are the variables, a head for each result, and a second head for each of the `inputs`.
    """

    def __init__(
        self,
        formulas: Sequence[Expr],
        shapes: Mapping[str, Sequence[int]],
        inputs: int,
        arrays: Sequence[Any],
    ) -> None:
        self._roots, self._flat = entries(*formulas), _flattened(arrays)
        self._kind = _Masked if INF in postorder(formulas) else _Reference
        names = [entry_names(*pair) for pair in shapes.items()]
        self._names = [name for each in names for name in each]
        of_inputs, results = list(map(len, names[:inputs])), list(map(shape_of, formulas))
        self._inputs = self._names[: sum(of_inputs)]
        of_results = list(map(math.prod, results))
        self._ends = np.cumsum([0, *of_results, *of_inputs, *of_inputs, *of_results])[:-1]
        self.exact = self._at(self._flat)
        # An entry that a mask leaves infinite must be so, and counts for nothing in a norm.
        is_value = np.arange(len(self.exact)) < len(self._roots)
        self.is_masked = np.isinf(self.exact) & is_value & (self._kind is _Masked)

    def _at(self, flat: Any, side: int = 1) -> Any:
        ends = np.cumsum([len(self._names), len(self._roots)])
        values, heads, second = map(list, np.split(flat, ends))
        row = dict(zip(self._names, values, strict=True))
        sides = {name: side * math.sqrt(k + 2) for k, name in enumerate(self._inputs)}
        reference = self._kind(self._roots, row, 1, sides)
        gradients = reference.gradients(self._inputs, heads)
        seconds = reference.second_gradients(self._inputs, heads, second)
        return _flattened([*reference.values(), *gradients, *seconds])

    def _norms(self, flat: Any) -> Any:
        return np.hypot.reduceat(np.where(self.is_masked, 0, np.abs(flat)), self._ends)

    @functools.cached_property
    def _conditioning(self) -> Any:
        """For each output, the sum of |x * d exact/dx| over the inputs and the heads."""
        moving = [*range(len(self._inputs)), *range(len(self._names), len(self._flat))]
        nudges = 1 + _NUDGE * np.eye(len(self._flat))[[k for k in moving if self._flat[k]]]
        moved = (self._norms(self._at(self._flat * nudge) - self.exact) for nudge in nudges)
        return sum(moved) / _NUDGE

    @functools.cached_property
    def _has_a_limit(self) -> Any:
        """For each output, whether another side of the point gives the same answer."""
        gap = self._norms(self._at(self._flat, -2) - self.exact)
        return gap <= _NUDGE * self._norms(self.exact)

    def roundings(self, outputs: Sequence[Any]) -> Any:
        """The error of each result, then of each gradient of either pass. `outputs` may stop early.

        It is NaN where the reference has no answer in range.
        """
        got, dtype = _flattened(outputs), np.result_type(*outputs).name
        with np.errstate(all="ignore"):
            padded = np.append(got, self.exact[len(got) :])
            errors = np.nan_to_num(self._norms(padded - self.exact), nan=np.inf, posinf=np.inf)
            is_lost = self.is_masked & (padded != self.exact)
            errors[np.logical_or.reduceat(is_lost, self._ends)] = np.inf
            sizes = self._norms(self.exact)
            is_known = sizes < np.finfo(dtype).max / 2
            if (errors > tolerance(sizes, dtype))[is_known].any():  # the conditioning is slow
                sizes, is_known = sizes + self._conditioning, is_known & self._has_a_limit
            found = np.where(is_known, ROUNDINGS * errors / tolerance(sizes, dtype), np.nan)
        return found[: len(outputs)]


def _flattened(arrays: Sequence[Any]) -> Any:
    return np.concatenate([np.ravel(array) for array in arrays], dtype=float)


def several(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def in_engine(
    op: Any, count: int, arguments: Any, heads: Any, second: Any, keywords: dict[str, Any]
) -> list[list[Any]]:
    """The results of an op with `count` inputs, and those of two backward passes."""
    xs, y_grads = [Tensor(x) for x in arguments[:count]], [Tensor(head) for head in heads]
    for tensor in xs + y_grads:
        tensor.attach_grad()
    with autograd.record():
        ys = several(op(*xs, *arguments[count:], **keywords))
        x_grads = autograd.grad(ys, xs, y_grads, create_graph=True, retain_graph=True)
    seconds = autograd.grad(x_grads, xs + y_grads, [Tensor(head) for head in second])
    return [[tensor.numpy() for tensor in order] for order in (ys, x_grads, seconds)]
