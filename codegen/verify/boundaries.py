"""Find points on and beside the places where a condition changes: kinks, zeros and thresholds."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.expr import COMPARISONS, Expr, call, postorder, value_only

from ..graph.machine import to_machine
from .simulate import Simulator

_SECTIONS = 16  # tried at once, since a call costs more than a point
_MOST_CONDITIONS = 24


def kink_conditions(formula: Expr) -> list[Expr]:
    """Conditions that flip where the formula branches."""
    tests = []
    for node in postorder([formula]):
        if node.op in (*COMPARISONS, "min", "max"):
            tests.append(call("lt", *node.args))
        elif node.op in ("abs", "sign"):
            tests.append(call("lt", node.args[0], 0))
    return _computed(tests)


def critical_conditions(formula: Expr) -> list[Expr]:
    """Those of the kinks, and those that flip where the formula cancels or may be singular."""
    zeros = []
    for node in postorder([formula]):
        if node.op in ("add", "sub"):
            zeros.append(call("lt", node, 0))
        elif node.op in ("log", "asin", "acos", "atanh", "acosh", "erfinv"):
            zeros.append(call("lt", abs(node.args[0]), 1))
        elif node.op in ("div", "sin", "cos"):
            zeros.append(call("lt", node.args[-1] if node.op == "div" else node, 0))
    return [*dict.fromkeys(kink_conditions(formula) + _computed(zeros))][:_MOST_CONDITIONS]


def _computed(tests: Iterable[Expr]) -> list[Expr]:
    return [test for test in (to_machine(value_only(each)) for each in tests) if test.variables]


def comparisons(forms: Iterable[Expr]) -> list[Expr]:
    return [node for node in postorder(forms) if node.op in ("lt", "le") and node.variables]


def boundary_rows(
    condition: Expr, rows: Sequence[Row], holds: Array, sampler: Sampler, pairs: int
) -> list[Row]:
    """Neighbouring floats on the two sides of `condition`, which at `rows` is `holds`."""
    names = sampler.subject.names
    sides = np.flatnonzero(holds).tolist(), np.flatnonzero(~holds).tolist()
    movable = [names.index(name) for name in sampler.free if name in condition.variables]
    if not (sides[0] and sides[1] and movable):
        return []

    def test(points: Array) -> Array:
        flat = Simulator(names, points.reshape(-1, len(names)), sampler.dtype).value(condition)
        return flat.reshape(points.shape[:-1])

    inside, outside = (np.array([rows[sampler.choice(s)] for _ in range(4 * pairs)]) for s in sides)
    inside, outside = (
        np.clip(table, -sampler.largest, sampler.largest) for table in (inside, outside)
    )
    columns = np.array([sampler.choice(movable) for _ in inside])
    across = inside.copy()
    np.put_along_axis(across, columns[:, None], np.take_along_axis(outside, columns[:, None], 1), 1)
    kept = np.flatnonzero(test(inside) & ~test(across))[:pairs]
    if not kept.size:
        return []
    base, columns, every = inside[kept], columns[kept], np.arange(kept.size)
    low, high = (_rank(table[kept, columns], sampler.dtype) for table in (inside, across))
    while max(abs(a - b) for a, b in zip(low, high, strict=True)) > 1:
        ranks = [
            [a + (b - a) * k // _SECTIONS for k in range(_SECTIONS + 1)]
            for a, b in zip(low, high, strict=True)
        ]
        points = np.repeat(base[:, None], _SECTIONS + 1, axis=1)
        points[every, :, columns] = _unrank(ranks, sampler.dtype)
        first = np.argmin(test(points), axis=1)
        low, high = (
            [row[k + step] for row, k in zip(ranks, first, strict=True)] for step in (-1, 0)
        )
    found = []
    for ranks_of_side in (low, high):
        base[every, columns] = _flushed(_unrank([ranks_of_side], sampler.dtype)[0], sampler.tiny)
        found += list(map(tuple, base.tolist()))
    return [row for row in dict.fromkeys(found) if sampler.admits(row)]


def _flushed(values: Array, tiny: float) -> Array:
    return np.where(np.abs(values) < tiny, 0.0, values)


def _spare_bits(dtype: str) -> int:
    return 52 - int(np.finfo(dtype).nmant)


def _rank(values: Array, dtype: str) -> list[int]:
    """Whole numbers in the order of the floats, one apart for neighbours in `dtype`."""
    ranks = np.abs(values).view(np.int64) >> _spare_bits(dtype)
    return [int(rank) for rank in np.where(values < 0, -ranks, ranks)]


def _unrank(ranks: list[list[int]], dtype: str) -> Array:
    table = np.array(ranks, np.int64)
    return np.copysign((np.abs(table) << _spare_bits(dtype)).view(np.float64), table)
