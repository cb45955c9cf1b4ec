"""Describe where a form fails in a few bounds, wide enough to hold the failures between samples.

With several variables, each region is a rule: the few bounds on a variable, an inner expression
or a ratio that hold the most failing points and the fewest sound ones.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import NamedTuple

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.caveat import NEARLY_ALL, Bound
from gen_ops.symbolic.expr import (
    Expr,
    dumps,
    postorder,
    value_only,
    variable,
)
from gen_ops.symbolic.text import to_text

from ..graph.machine import to_machine
from .bounds import ORDINARY, Region, distinct, tidied
from .simulate import Simulator
from .symptoms import edges

DOUBTFUL = 0.5  # of the tolerance; a neighbour of such a point may well fail
_SHORTEST_GAP = 12  # passing points between two failures that keep their ranges apart
_MOST_REGIONS, _MOST_BOUNDS, _MOST_INNER, _MOST_PAIRED = 4, 3, 10, 4
_LONGEST_NAME = 32
_FIRST_CUTS = 3  # that are followed up, since the best one alone can mislead
# What a sound point inside a region costs, beside a failing one. Less gives fewer, wider regions.
_PRICES = (0.5, 0.12, 0.03, 0.008)
_ORDINARY_PRICE = 12  # times that, where no variable is far from 1, or extreme if all failures are
_WORTH_A_BOUND = 1.3  # times the score without it
_WORTH = {"variable": 1.0, "inner": 1.1, "pair": 1.3}  # likewise, beside a bound on a variable
_TINY, _FAR = 2.0**-1000, 1e6
_CLOSE = 0.25  # the most that `|a/b - 1|` says anything at
_MARGIN, _WIDEST_MARGIN = 2.0, 2.0**24
# An error grows smoothly with a param, whose default should stay outside, and towards an edge at 1.
_CLOSE_MARGIN = 1.1
_SMOOTH = {"add", "sub", "mul", "div", "neg", "abs", "pow", "sqrt", "exp", "log", "log1p", "max"}


class Sizes(NamedTuple):
    """Further quantities, which a region may say are small."""

    names: Mapping[Expr, str]
    value: Callable[[Expr], Array]  # at each point


class _Quantity(NamedTuple):
    bound: Bound  # with no ends yet
    values: Array
    order: Array  # of the points at which it is not NaN
    worth: float
    margin: float  # the least that its bound is moved outwards, as a factor
    signs: tuple[int, ...] = (1, -1)  # of the cuts on it


class _Cut(NamedTuple):
    score: float  # of the region, with the cuts before this one
    quantity: _Quantity
    sign: int  # 1 for a bound from above, and -1 for one from below
    end: float


def failing_regions(
    subject: Subject,
    rows: Sequence[Row],
    excess: Array,
    sizes: Sizes | None = None,
    unusual_price: float = 1,
) -> tuple[Region, ...]:
    """A few regions that hold every point whose `excess` is over 1. NaN counts for nothing.

    `unusual_price` is that of a sound point inside a region, if it is not an ordinary one.
    """
    points = Simulator(subject.names, rows, "float64")
    names = [name for name in subject.names if name in subject.formula.variables]
    failing, doubtful = excess > 1, excess > DOUBTFUL
    if len(names) < 2:
        runs = (_runs(name, points.columns[name], failing, doubtful) for name in names)
        return tuple((bound,) for run in runs for bound in run) or ((),)
    quantities = [*(_sizes(sizes) if sizes else ()), *_quantities(subject, names, points)]
    table = np.abs([points.columns[name] for name in names])
    ordinary = ((table == 0) | ((table > ORDINARY[0]) & (table < ORDINARY[1]))).all(axis=0)
    sound = excess <= DOUBTFUL
    if (failing & ordinary).sum() > NEARLY_ALL * ((failing | sound) & ordinary).sum():
        return ((),)
    moderate = ((table == 0) | ((table > 1 / _FAR) & (table < _FAR))).all(axis=0)
    spared = ordinary
    if not (failing & moderate).any():  # near misses would draw the regions over ordinary inputs
        spared, doubtful = moderate, failing
    weights = sound * np.where(spared, _ORDINARY_PRICE, unusual_price)
    for price in _PRICES:
        regions: list[Region] = []
        left = doubtful
        while (left & failing).any() and (len(regions) <= _MOST_REGIONS or price == _PRICES[-1]):
            region, inside = _region(quantities, left, failing & left, weights * price)
            regions.append(tidied(region, subject))
            left = left & ~inside
        if len(regions) <= _MOST_REGIONS:
            break
    return distinct(regions)


def has_a_short_name(node: Expr) -> bool:
    return node.size < _LONGEST_NAME and len(to_text(node)) <= _LONGEST_NAME


def _order(values: Array) -> Array:
    return np.argsort(values, kind="stable")[: (values == values).sum()]


def _sizes(sizes: Sizes) -> Iterator[_Quantity]:
    for node, name in sizes.names.items():
        bound = Bound(name, magnitude=True, formula=dumps(node))
        values = np.abs(sizes.value(to_machine(node)))
        yield _Quantity(bound, values, _order(values), _WORTH["inner"], _MARGIN, signs=(1,))


def _quantities(subject: Subject, names: Sequence[str], points: Simulator) -> Iterator[_Quantity]:
    inner = [
        node
        for node in postorder([value_only(subject.formula)])[:-1]
        if len(node.variables) > 1
        and node.op not in ("neg", "abs", "pow", "sqrt", "exp")  # their arguments say as much
        and has_a_short_name(node)
        and all(n.op in _SMOOTH or not n.args for n in postorder([node]))
    ]
    paired = [variable(name) for name in names if name in subject.free][:_MOST_PAIRED]
    ending = {x for x, end in edges(postorder([value_only(subject.formula)])) if end and x.args}
    kinds = dict.fromkeys(map(variable, names), "variable")
    kinds |= dict.fromkeys(inner[:_MOST_INNER], "inner")

    def quantity(node: Expr, values: Array, magnitude: bool) -> _Quantity:
        bound = Bound(to_text(node), magnitude=magnitude, formula="" if node.name else dumps(node))
        margin = _CLOSE_MARGIN if node.name in subject.params or node in ending else _MARGIN
        return _Quantity(bound, values, _order(values), _WORTH[kinds.get(node, "pair")], margin)

    for node in kinds:
        values = points.value(to_machine(node))
        yield from [quantity(node, np.abs(values), True)] * bool((values < 0).any())
        yield quantity(node, values, False)
    for a, b in itertools.combinations(paired, 2):
        gap, ratio, closeness = (points.value(node) for node in (a - b, a / b, a / b - 1))
        # Of two variables, only their order, their ratio and a near tie are worth naming.
        yield quantity(a - b, np.where(np.abs(gap) > 0, np.copysign(_TINY, gap), gap), False)
        yield quantity(a / b, np.abs(ratio), True)
        yield quantity(
            a / b - 1, np.where(np.abs(closeness) < _CLOSE, np.abs(closeness), np.nan), True
        )


def _region(
    quantities: Sequence[_Quantity], wanted: Array, failing: Array, costs: Array
) -> tuple[list[Bound], Array]:
    """The region that holds most of what is `wanted`, and at least one point that is `failing`."""

    def options(cuts: Sequence[_Cut]) -> list[_Cut]:
        """The next cut on each quantity and side, the best first."""
        inside = _inside(cuts, len(wanted))
        worth = math.prod(cut.quantity.worth * _WORTH_A_BOUND for cut in cuts)
        found = []
        for quantity, sign in ((q, sign) for q in quantities for sign in q.signs):
            order = quantity.order[inside[quantity.order]][::sign]
            values, caught = quantity.values[order], np.cumsum(wanted[order])
            scores = caught * caught / np.maximum(caught + np.cumsum(costs[order]), 1)
            scores *= np.append(values[1:] != values[:-1], False) & (np.cumsum(failing[order]) > 0)
            if scores.any():
                score = scores.max() / (worth * quantity.worth)
                found.append(_Cut(score, quantity, sign, float(values[scores.argmax()])))
        return sorted(found, key=lambda cut: -cut.score)

    rules = [[cut] for cut in options([])[:_FIRST_CUTS]]
    for rule in rules:
        while (
            len(rule) < _MOST_BOUNDS
            and (best := options(rule)[:1])
            and best[0].score > rule[-1].score
        ):
            rule += best
    cuts = max(rules, key=lambda rule: rule[-1].score, default=[])
    bounds: dict[Bound, Bound] = {}
    for k, (_, quantity, sign, end) in enumerate(cuts):
        values = sign * quantity.values
        sound = _inside(cuts[:k] + cuts[k + 1 :], len(wanted)) & (costs > 0) & (values > sign * end)
        end = sign * _moved_up(sign * end, values[sound], quantity.margin) + 0.0
        bound = bounds.get(quantity.bound, quantity.bound)
        bounds[quantity.bound] = replace(bound, high=end) if sign > 0 else replace(bound, low=end)
        cuts[k] = cuts[k]._replace(end=end)
    return list(bounds.values()), _inside(cuts, len(wanted))


def _inside(cuts: Sequence[_Cut], count: int) -> Array:
    sides = (cut.sign * cut.quantity.values <= cut.sign * cut.end for cut in cuts)
    inside: Array = np.all([np.ones(count, bool), *sides], axis=0)
    return inside


def _moved_up(end: float, sound: Array, margin: float) -> float:
    """A short decimal past `end`: as far as the second `sound` value, within the margins."""
    nearest = float(np.sort(sound)[:2].max()) if sound.size else math.inf
    if math.isinf(end) or not end:
        return end if end or not _TINY < nearest < 2.0**-20 else _short(nearest, ROUND_CEILING, 1)
    least, most = (end * factor if end > 0 else end / factor for factor in (margin, _WIDEST_MARGIN))
    if end < 0 <= nearest and end > -1:  # only the sign matters
        return 0.0
    return _short(min(max(nearest, least), most), ROUND_CEILING, 1)


def _runs(name: str, values: Array, failing: Array, doubtful: Array) -> list[Bound]:
    order = np.argsort(values, kind="stable")
    values, positions = values[order], np.flatnonzero(doubtful[order])
    gaps = np.diff(positions)
    cuts = sorted(np.argsort(-gaps, kind="stable")[: _MOST_REGIONS - 1])
    runs = np.split(positions, [cut + 1 for cut in cuts if gaps[cut] > _SHORTEST_GAP])
    ends = [_widened(values, values[r[0]], values[r[-1]]) for r in runs if failing[order][r].any()]
    bounds = [Bound(name, low, high) for low, high in ends]
    (low, left), (right, high) = (ends[0], ends[-1]) if ends else ((0, 0), (0, 0))
    if (low, high) == (-math.inf, math.inf) and min(-left, right) > _FAR:  # both tails
        return [Bound(name, min(-left, right), magnitude=True), *bounds[1:-1]]
    return bounds


def _widened(ordered: Array, low: float, high: float) -> tuple[float, float]:
    """Out to the neighbouring points that pass, then to a short decimal."""
    if low == high and (math.isinf(low) or (abs(low) < 8 and low == round(low * 4) / 4)):
        return float(low), float(high)
    finite = ordered[np.isfinite(ordered)]
    below, above = finite[finite < low][-2:], finite[finite > high][:2]
    outer_low = float(below[0]) if below.size == 2 else -math.inf
    outer_high = float(above[-1]) if above.size == 2 else math.inf
    width, size = outer_high - outer_low, max(abs(outer_low), abs(outer_high))
    shared = Decimal(size).adjusted() - Decimal(width).adjusted() if 0 < width < math.inf else 0
    digits = min(2 + max(0, shared), 9)
    return _short(outer_low, ROUND_FLOOR, digits), _short(outer_high, ROUND_CEILING, digits)


def _short(value: float, rounding: str, digits: int) -> float:
    return float(Context(digits, rounding).create_decimal(value))
