"""A row-wise formula as typed, and its differences, in ball arithmetic.

Nothing here passes through the derivation. A derivative is a difference along a path of points a
tiny step apart. Branches and `stop_grad` keep what they were at the start of the path, and a
declared slope moves its value at each step.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..symbolic import balls
from ..symbolic.expr import COMPARISONS, Expr, postorder
from ..symbolic.primitives import LOGARITHMS
from ..symbolic.rows import LENGTH

Point: TypeAlias = Mapping[str, Any]  # an array of balls for each variable
Values: TypeAlias = Mapping[Expr, Any]

_LOGIC = {"and": np.logical_and, "or": np.logical_or, "not": np.logical_not}
_TIGHT = 2.0**-60
_VAST = 2.0**150  # which leaves a second difference enough bits
_to_balls = np.frompyfunc(balls.ball, 1, 1)


class RowReference:
    """The derivatives of `formulas` for one row of each variable."""

    bits, step, aside = 512, 2.0**-100, 0.0

    def __init__(
        self, formulas: Sequence[Expr], row: Mapping[str, Any], length: int, side: Any = None
    ) -> None:
        self._formulas, self._nodes, self._length = formulas, postorder(formulas), length
        given = {name: _exact(value) for name, value in row.items()}
        with balls.precision(self.bits):
            self._start = _moved(given, side or {}, self.aside)
            self._base = self._evaluate(self._start, None)

    def values(self) -> list[Any]:
        return [_rounded(self._base[formula]) for formula in self._formulas]

    def gradients(self, inputs: Sequence[str], heads: Sequence[Any]) -> list[Any]:
        with balls.precision(self.bits):
            moved = self._nudges(inputs)
            return [_rounded([self._rise(self._base, v, heads) for _, v in row]) for row in moved]

    def second_gradients(
        self, inputs: Sequence[str], heads: Sequence[Any], second_heads: Sequence[Any]
    ) -> list[Any]:
        """The gradients of the inputs, then of `heads`, given those of `gradients`."""
        direction = dict(zip(inputs, second_heads, strict=True))

        def slope(point: Point, values: Values) -> Any:
            return self._rise(
                values, self._evaluate(_moved(point, direction, self.step), values), heads
            )

        with balls.precision(self.bits):
            at_start = slope(self._start, self._base)
            of_inputs = [
                _rounded([(slope(*nudge) - at_start) / self.step for nudge in row])
                for row in self._nudges(inputs)
            ]
            ahead = self._evaluate(_moved(self._start, direction, self.step), self._base)
            return of_inputs + [
                _rounded((ahead[f] - self._base[f]) / self.step) for f in self._formulas
            ]

    def _nudges(self, inputs: Sequence[str]) -> list[list[tuple[Point, Values]]]:
        points = [
            [_moved(self._start, {x: unit}, self.step) for unit in np.eye(self._length)]
            for x in inputs
        ]
        return [[(point, self._evaluate(point, self._base)) for point in row] for row in points]

    def _rise(self, before: Values, after: Values, heads: Sequence[Any]) -> Any:
        pairs = zip(self._formulas, heads, strict=True)
        return sum(np.sum((after[f] - before[f]) * _exact(head)) for f, head in pairs) / self.step

    def _evaluate(self, point: Point, previous: Values | None) -> Values:
        values: dict[Expr, Any] = {}
        for node in self._nodes:
            args = [values[arg] for arg in node.args]
            if previous and (node.op in (*COMPARISONS, "stop_grad") or not node.variables):
                values[node] = previous[node]
            elif previous and node.op == "declared":
                pairs = zip(node.args[1::2], node.args[2::2], strict=True)
                steps = (previous[slope] * (values[x] - previous[x]) for x, slope in pairs)
                values[node] = sum(steps, previous[node])
            elif node.op == "variable":
                values[node] = _exact(self._length) if node is LENGTH else point[node.name]
            else:
                values[node] = self._step(node, args)
        return values

    def _step(self, node: Expr, args: Sequence[Any]) -> Any:
        match node.op:
            case "number":
                return np.array([balls.from_fraction(node.value)])
            case "stop_grad" | "declared":
                return args[0]
            case "select":
                return np.where(*args)
            case "row_sum" | "row_max":
                combine = operator.add if node.op == "row_sum" else _larger
                return np.array([functools.reduce(combine, self._row(args[0]))])
            case "pick":
                return self._row(args[0])[[int(float(args[1][0]))]]
            case "one_hot":
                return _exact(np.arange(self._length) == float(args[0][0]))
            case op if op in COMPARISONS:
                return COMPARISONS[op](*map(_middles, args))
            case op if op in _LOGIC:
                return _LOGIC[op](*args)
            case op:
                return np.atleast_1d(np.frompyfunc(balls.FUNCTIONS[op], len(args), 1)(*args))

    def _row(self, array: Any) -> Any:
        return np.broadcast_to(array, self._length)


class MaskedReference(RowReference):
    """For a formula that leaves entries out by a `-inf` or a weight of 0. A vast number stands
    for an infinity, so that differences pass over it."""

    def values(self) -> list[Any]:
        return [np.where(abs(x) > _VAST**0.75, np.copysign(np.inf, x), x) for x in super().values()]

    def _step(self, node: Expr, args: Sequence[Any]) -> Any:
        found = _exact(_VAST) if node.op == "inf" else super()._step(node, args)
        if node.op in LOGARITHMS:
            return np.where(args[0] == (-1 if node.op == "log1p" else 0), _exact(-_VAST), found)
        is_masked = (args[0] == 0) | (args[1] == 0) if node.op == "mul" else False
        return np.where(is_masked, _exact(0), found)


def _larger(a: Any, b: Any) -> Any:
    return a if a.mid() >= b.mid() or a.is_nan() else b


def _exact(value: Any) -> Any:
    return _to_balls(np.array(value, float, ndmin=1))


def _middles(array: Any) -> Any:
    return np.array([float(ball) for ball in array])


def _rounded(array: Any) -> Any:
    """NaN where the formula has cancelled so many bits that a ball's middle means nothing."""
    is_wide = [ball.rad() > abs(ball.mid()) * _TIGHT + _TIGHT**2 for ball in array]
    is_noise = [ball.rad() > abs(ball.mid()) for ball in array]
    return np.select([is_wide, is_noise], [np.nan, 0], _middles(array))


def _moved(point: Point, direction: Mapping[str, Any], step: float) -> Point:
    return {**point, **{x: point[x] + _exact(part) * step for x, part in direction.items()}}
