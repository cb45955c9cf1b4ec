"""Kinks, jumps, poles and limits, found along one input at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from gen_ops.accuracy.reference import Status, Truth
from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.domain import Interval
from gen_ops.symbolic.expr import Expr, call, postorder, value_only

from ..program import Partial, Result
from ..verify.boundaries import critical_conditions
from .floats import Floats, graph
from .lines import Line, number_text

_MOST_POINTS = 6
_MOST_TRIES = 16
_RUNGS = (20, 30, 40)  # a one-sided limit is read at these powers of two from the point
_BISECTIONS = 70


@dataclass(frozen=True)
class Landmark:
    where: str  # "x = 0", "x -> inf"
    what: str  # empty for a limit at infinity
    gives: str  # what the kernels return there


class Landmarks:
    def __init__(self, line: Line, result: Result, truth: Callable[[Row], Truth]) -> None:
        self._line, self._truth = line, truth
        self._partials = [p for p in result.partials if set(p.wrt) <= {line.position}]

    def __iter__(self) -> Iterator[Landmark]:
        line, domain = self._line, self._line.domain
        if not isinstance(domain, Interval):
            return
        found = [(x, what) for x in self._candidates(domain) if (what := self._trouble(x))]
        for x, what in sorted(found[:_MOST_POINTS]):
            on_it = self._truth(line.row(x)).awkward  # no float is exactly pi/2
            yield Landmark(f"{line.name} = {x:.9g}", what, self._gives(x) if on_it else "")
        if len(found) > _MOST_POINTS:
            yield Landmark("...", "and more further out", "")
        for end in filter(math.isinf, (domain.low, domain.high)):
            status = self._truth(line.row(end)).status
            if limits := [p for p in self._partials if status[p.wrt] == Status.KNOWN]:
                yield Landmark(f"{line.name} -> {number_text(end)}", "", self._gives(end, limits))

    def _candidates(self, domain: Interval) -> list[float]:
        """Where a branch, a divisor or an argument at the end of its domain changes sign."""
        formula = value_only(self._line.subject.formula)
        conditions = [*critical_conditions(formula), *_periodic_conditions(formula)]
        grid = [x for x in self._line.round_values("float64") if not x or 1e-5 <= abs(x) <= 1e5]
        grid = sorted({*grid, *(k / 16 for k in range(-128, 129) if k / 16 in domain)})
        crossings = [x for condition in conditions for x in self._crossings(condition, grid)]
        ends = filter(math.isfinite, (domain.low, domain.high))
        usual = (x for x in (0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, *self._line.base) if x in domain)
        awkward = (x for x in usual if self._truth(self._line.row(x)).awkward)
        return sorted({*ends, *awkward, *crossings}, key=lambda x: (abs(x), x))[:_MOST_TRIES]

    def _crossings(self, condition: Expr, grid: Sequence[float]) -> list[float]:
        def holds(values: Sequence[float]) -> np.ndarray:
            rows = [self._line.row(value) for value in values]
            return Floats(self._line.subject.names, rows, "float64")(condition)

        sides = holds(grid)
        flips = np.flatnonzero(sides[:-1] != sides[1:])
        low, high = np.array(grid)[flips], np.array(grid)[flips + 1]
        for _ in range(_BISECTIONS if flips.size else 0):
            middle = (low + high) / 2
            below = holds(middle.tolist()) == sides[flips]
            low, high = np.where(below, middle, low), np.where(below, high, middle)
        return [_snapped(x) for x in high.tolist()]

    def _trouble(self, x: float) -> str:
        """What is special at `x`, or nothing."""
        truth = self._truth(self._line.row(x))
        if truth.status[()] == Status.NO_LIMIT and not self._has_two_limits(x):
            return "the formula is undefined, and has no limit"
        for partial in self._partials:
            below, above = self._limit(x, -1, partial), self._limit(x, 1, partial)
            if below is None or above is None:
                side, limit = ("above", above) if below is None else ("below", below)
                if limit is not None and math.isinf(limit):
                    return f"an end of the domain: {partial.label} tends to {limit} from {side}"
            elif math.isinf(below) or math.isinf(above):
                limits = f"{below:.6g} from below and {above:.6g} from above"
                return f"{partial.label} tends to {below if below == above else limits}"
            elif not math.isclose(below, above, rel_tol=1e-6):
                kind = {0: "a jump: ", 1: "a kink: "}.get(len(partial.wrt), "")
                return f"{kind}{partial.label} goes from {below:.6g} to {above:.6g}"
        if not truth.awkward or truth.status[()] != Status.KNOWN:
            return ""
        if np.isnan(self._run(self._partials[0], x, naive=True)):
            return "the formula is undefined, so the op takes its limit"
        return "a branch point, but both sides agree" if None not in (below, above) else ""

    def _has_two_limits(self, x: float) -> bool:
        limits = [self._limit(x, side, self._partials[0]) for side in (-1, 1)]
        return all(limit is not None and math.isfinite(limit) for limit in limits)

    def _limit(self, x: float, side: int, partial: Partial) -> float | None:
        """From one side, or None if that side is outside the domain or shows no trend."""
        rows = self._line.rows(x + side * math.ldexp(abs(x) or 1, -k) for k in _RUNGS)
        estimates = [self._truth(row).known.get(partial.wrt) for row in rows]
        values = [float(estimate.value) for estimate in estimates if estimate]
        if len(values) < len(_RUNGS):
            return None
        far, near, nearest = values
        first, second = near - far, nearest - near
        if math.isinf(nearest):
            return nearest
        if abs(second) <= max(0.7 * abs(first), 1e-9 * abs(nearest)):
            return 0.0 if abs(nearest) <= 2 * abs(second) else nearest
        return math.copysign(math.inf, second) if second / (first or second) > 0 else None

    def _gives(self, x: float, partials: Sequence[Partial] = ()) -> str:
        values = ((p.label, self._run(p, x)) for p in partials or self._partials)
        return ", ".join(f"{label} {number_text(float(f'{v:.6g}'))}" for label, v in values)

    def _run(self, partial: Partial, x: float, naive: bool = False) -> float:
        names = self._line.subject.names
        point = Floats(names, [self._line.row(x)], "float64")
        return float((point(graph(partial.plain, names)) if naive else point.generated(partial))[0])


def _periodic_conditions(formula: Expr) -> Iterator[Expr]:
    """Conditions that flip at each pole of a tangent and each step of a rounding."""
    for node in postorder([formula]):
        if node.op == "tan" and node.variables:
            yield call("lt", call("cos", node.args[0]), 0)
        elif node.op in ("floor", "ceil", "trunc", "rint", "mod") and node.variables:
            whole = call("floor", call("div", *node.args)) if node.op == "mod" else node
            yield call("lt", call("mod", whole, 2), 1)


def _snapped(x: float) -> float:
    """The round number that a bisection has closed in on, if there is one."""
    short = round(x, 9) + 0.0
    return short if abs(short - x) <= 1e-14 * max(abs(x), 1) else x
