"""What a standalone file knows about one row-wise op."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from .layout import _broadcast, _Layout, _RangeError, _Shape
from .rule import _Arrays, _engine, _Function, _is_float32, _Rule

_FAR = 2.0**20  # as for the compiled kernels


class _RowRule(_Rule):
    """A kernel takes the row's length, a one-hot row for each label, then operands whose last axis
    is the row."""

    def __init__(
        self,
        name: str,
        arrays: _Arrays,
        kernels: Sequence[_Function],
        spread_by: Sequence[Sequence[int]],
        labels: Sequence[str] = (),
        stable: Sequence[str] = (),
        **rest: Any,
    ) -> None:
        super().__init__(name, arrays, **rest)
        self.kernels = kernels  # the value, its backward pass, the backward pass of that, ...
        self.spread_by = spread_by  # for each result, what it reads outside any reduction
        self.stable = stable  # each result, in the form that may be differentiated
        self.labels = [self.variables.index(label) for label in labels]
        # For each variable and then each result, whether a kernel has it as one number a row.
        self.per_row = [
            i in self.labels or i >= self.first_param for i in range(len(self.variables))
        ]
        self.per_row += [not reads for reads in spread_by]

    def lay_out(
        self, shapes: Sequence[_Shape], axes: Sequence[int], broadcast: _Function = _broadcast
    ) -> _Layout:
        roles = self.labels, self.first_param, self.spread_by
        return _Layout(self.name, self.variables, shapes, axes, *roles, broadcast)

    def run(self, order: int, operands: Sequence[Any], length: int, per_row: Sequence[bool]) -> Any:
        """A kernel's results, yet to be broadcast. `per_row` flags operands that are no row."""
        arrays, like, values = self.arrays, operands[0], list(operands)
        for i, operand in enumerate(operands):
            if i in self.labels:
                values[i] = arrays.astype(operand, like.dtype)
            elif not per_row[i]:
                values[i] = arrays.xp.broadcast_to(operand, (*operand.shape[:-1], length))
        marks = [arrays.places(operands[i], length) == operands[i] for i in self.labels]
        return self.kernels[order](arrays.constant(like, length), *marks, *values)

    def rescued(self, order: int, operands: Sequence[Any], *rest: Any) -> Any:
        """As `run`, on arrays whose values can be read. A float32 row of finite operands is
        computed in float64 if its results are not finite, or if an entry is far from 1."""
        arrays, xp, results = self.arrays, self.arrays.xp, self.run(order, operands, *rest)
        if not _is_float32(operands[0]):
            return results
        is_lost, is_given = False, True
        for i, x in enumerate([*operands, *results]):
            if i not in self.labels and hasattr(x, "dtype"):
                peak = arrays.row_max(size := xp.abs(xp.atleast_1d(x)))
                is_lost = is_lost | ~(peak < (_FAR if i < len(operands) else math.inf))
                is_given = is_given & ((peak < math.inf) | (i >= len(operands)))
                if i < self.first_param:
                    is_lost = is_lost | (arrays.row_max(xp.where(size < 1 / _FAR, size, 0)) > 0)
        if not xp.any(is_lost := is_lost & is_given):
            return results
        wide = [x if i in self.labels else arrays.widen(x) for i, x in enumerate(operands)]
        return [
            xp.where(is_lost, arrays.astype(again, y.dtype), y) if hasattr(y, "dtype") else y
            for y, again in zip(results, self.run(order, wide, *rest), strict=True)
        ]

    def graphs(self, formulas: Sequence[str]) -> Any:
        pairs = zip(self.variables, self.per_row, strict=False)
        return _engine()[1].stored(formulas, {name for name, one in pairs if one})

    @functools.cached_property
    def _readings(self) -> dict[int, Any]:
        graphs = self.graphs([result.formula for result in self.results])
        return {i: graphs.reading(self.variables[i]) for i in self.labels}

    def misses(self, position: int, operand: Callable[[int], Any], length: int) -> Any:
        """Where a label is out of range, and the formula takes a branch that indexes by it."""
        label, reading = operand(position), self._readings[position]
        outside = (label < 0) | (label >= length)
        if reading is None:
            return outside

        def named(name: str) -> Any:
            return operand(self.variables.index(name))

        return outside & (reading.evaluate(named, label, length, self.arrays)[0] != 0)

    def check_labels(self, operand: Callable[[int], Any], length: int) -> None:
        """`operand` gives each variable, lined up."""
        for position in self.labels:
            label = operand(position)
            if 0 in label.shape or (int(label.min()) >= 0 and int(label.max()) < length):
                continue
            if (misses := self.misses(position, operand, length)).any():
                first = int(self.arrays.xp.broadcast_to(label, misses.shape)[misses][0])
                name = f"{self.name}: {self.variables[position]}"
                raise _RangeError(f"{name} = {first} is out of range for rows of length {length}")
