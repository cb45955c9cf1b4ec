"""Name the ranges in which a form still fails."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.caveat import Bound
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import Expr, dumps, postorder, value_only
from gen_ops.symbolic.text import to_text

Region = tuple[Bound, ...]
_SHORTEST_GAP = 12  # passing points between two failures that keep their ranges apart
_MOST_REGIONS = 4
_ARITHMETIC = ("add", "sub", "mul", "div", "neg", "number", "variable", "pi")


def failing_regions(subject: Subject, rows: Sequence[Row], excess: Array) -> tuple[Region, ...]:
    """A few boxes that hold every point whose `excess` is over 1, with a margin."""
    table = np.array(rows)
    columns = {
        n: table[:, i] for i, n in enumerate(subject.names) if n in subject.formula.variables
    }
    failing, doubtful = excess > 1, excess > 0.7
    if len(columns) == 1:
        [(name, values)] = columns.items()
        return tuple((bound,) for bound in _runs(name, values, failing, doubtful))
    formulas = {to_text(node, one_line=True): node for node in _inner_arguments(subject.formula)}
    columns |= {name: evaluate(node, columns) for name, node in formulas.items()}
    regions: list[Region] = []
    while failing.any():
        group = _tightest_group(columns, failing) if len(regions) < _MOST_REGIONS - 1 else failing
        bounds, inside = _box(columns, group)
        named = (
            replace(b, formula=dumps(formulas[b.name])) if b.name in formulas else b for b in bounds
        )
        regions.append(tuple(named))
        failing = failing & ~inside
    return tuple(regions) if all(regions) else ((),)


def _inner_arguments(formula: Expr) -> list[Expr]:
    """Short products and differences that go into a function, as alpha*x does into sin."""
    calls = [node for node in postorder([value_only(formula)]) if node.op not in _ARITHMETIC]
    mixed = [arg for node in calls for arg in node.args if len(arg.variables) > 1 and arg.size < 8]
    simple = [arg for arg in mixed if all(n.op in _ARITHMETIC for n in postorder([arg]))]
    return list(dict.fromkeys(simple))[:4]


def _box(columns: dict[str, Array], group: Array) -> tuple[list[Bound], Array]:
    """The few bounds that say most about `group`, and the points within them."""
    options = []
    for name, values in columns.items():
        if not np.isnan(values[group]).any() and (bound := _bound(name, values, group)):
            sizes = np.abs(values) if bound.magnitude else values
            options.append((bound, (bound.low <= sizes) & (sizes <= bound.high)))
    bounds, inside = [], np.ones(len(group), bool)
    for bound, within in sorted(options, key=lambda option: option[1].sum()):
        if (inside & within).sum() < 0.6 * inside.sum():
            bounds.append(bound)
            inside &= within
    return bounds, inside


def _runs(name: str, values: Array, failing: Array, doubtful: Array) -> list[Bound]:
    order = np.argsort(values, kind="stable")
    values, positions = values[order], np.flatnonzero(doubtful[order])
    gaps = np.diff(positions)
    cuts = sorted(np.argsort(-gaps, kind="stable")[: _MOST_REGIONS - 1])
    runs = np.split(positions, [cut + 1 for cut in cuts if gaps[cut] > _SHORTEST_GAP])
    ends = [_widened(values, values[r[0]], values[r[-1]]) for r in runs if failing[order][r].any()]
    return [Bound(name, low, high) for low, high in ends]


def _widened(ordered: Array, low: float, high: float) -> tuple[float, float]:
    """Out to the neighbouring points that pass, then to a short decimal."""
    if low == high and (math.isinf(low) or (abs(low) < 8 and low == round(low * 4) / 4)):
        return float(low), float(high)
    finite = ordered[np.isfinite(ordered)]
    below, above = finite[finite < low][-2:], finite[finite > high][:2]
    outer_low = float(below[0]) if below.size == 2 else -math.inf
    outer_high = float(above[-1]) if above.size == 2 else math.inf
    width = outer_high - outer_low
    size = max(abs(outer_low), abs(outer_high))
    digits = 2 + (
        max(0, Decimal(size).adjusted() - Decimal(width).adjusted()) if 0 < width < math.inf else 0
    )
    floor, ceiling = (
        Context(min(digits, 9), rounding) for rounding in (ROUND_FLOOR, ROUND_CEILING)
    )
    return float(floor.create_decimal(outer_low)), float(ceiling.create_decimal(outer_high))


def _tightest_group(columns: dict[str, Array], failing: Array) -> Array:
    """The failing points that share the most telling trait: one variable's being large or small."""
    best, best_score = failing, 0.0
    for values in columns.values():
        sizes = np.abs(values)
        for cut in (
            0.0,
            2.0**-400,
            2.0**-100,
            2.0**-24,
            2.0**-6,
            2.0**6,
            2.0**24,
            2.0**100,
            2.0**400,
        ):
            trait = sizes <= cut if cut < 1 else sizes >= cut
            caught = int((trait & failing).sum())
            score = caught * caught / max(int(trait.sum()), 1)
            if score > best_score:
                best, best_score = trait & failing, score
    whole = int(failing.sum()) ** 2 / len(failing)
    return best if best_score > whole else failing


def _bound(name: str, values: Array, group: Array) -> Bound | None:
    """Bounds on one variable, if they rule out a fair share of the points."""
    signed = bool((values[group] > 0).all() or (values[group] < 0).all()) and group.sum() > 5
    signed |= bool((values >= 0).all())
    sizes = values if signed else np.abs(values)
    low, high = float(sizes[group].min()), float(sizes[group].max())
    if low == high and (sizes == low).sum() > 3 and (not low or math.isinf(low) or group.sum() > 5):
        return Bound(name, low, high, not signed and low != 0)
    narrow = signed and low * high > 0 and 1 / 8 < high / low < 8 and 2.0**-20 < abs(low) < 2.0**20
    # Few points sample several variables thinly, so the margin is wide.
    margin = 1.5 if narrow else 4
    low, high = (
        low / margin if low > 0 else low * margin,
        high * margin if high > 0 else high / margin,
    )
    low, high = _widened(np.unique(sizes), low, high)
    if not narrow:
        low = low if (sizes < low).mean() > 0.45 else -math.inf
        high = high if (sizes > high).mean() > 0.45 else math.inf
    return None if (low, high) == (-math.inf, math.inf) else Bound(name, low, high, not signed)
