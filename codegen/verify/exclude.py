"""Find a `domain` that leaves every warned region out, and keeps the most ordinary data."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.caveat import NO_LIMIT, SLIGHT, Bound, Caveat
from gen_ops.symbolic.domain import FiniteSet, Interval

from ..graph.machine import to_machine
from .bounds import within
from .simulate import Simulator

Box = dict[str, tuple[float, float]]
_REACHES = (
    2,
    5,
    10,
    20,
    50,
    100,
    *(float(f"1e{k}") for k in (3, 4, 5, 6, 9, 12, 15, 18, 24, 30, 36)),
)
_ENDS = [
    sign * x
    for reach in (1, *_REACHES)
    for x in (reach, float(f"{1 / reach:.1g}"))
    for sign in (1, -1)
]
_STARTS, _ORDINARY_POINTS = 3, 200
_USEFUL = 0.3  # the share of ordinary points that a domain must keep to be worth suggesting
_BESIDE_ZERO = 2.0**-1022


def with_domain(subject: Subject, caveats: Sequence[Caveat]) -> tuple[Caveat, ...]:
    """`caveats`, each with narrower intervals, if any exclude it and those of its kind."""
    kinds = (
        [c for c in caveats if (c.cause == SLIGHT) == is_slight] for is_slight in (False, True)
    )
    return tuple(caveat for kind in kinds if kind for caveat in _with_one_domain(subject, kind))


def _with_one_domain(subject: Subject, caveats: Sequence[Caveat]) -> tuple[Caveat, ...]:
    sampler, boxes = Sampler(subject, "float32", "domain"), _Boxes(subject, caveats)
    rows = [sampler.ordinary() for _ in range(_ORDINARY_POINTS)]
    # Positive values count twice, so that of two like halves the positive one is kept.
    rows = [row for row in map(tuple, np.abs(rows[::2]).tolist()) if sampler.admits(row)] + rows
    points = [dict(zip(subject.names, row, strict=True)) for row in rows]
    starts = itertools.islice(filter(boxes.is_clear, map(boxes.around, points)), _STARTS)
    grown = (box for box in map(boxes.grown, starts) if all(a < b for a, b in box.values()))

    def kept(box: Box, among: Sequence[Mapping[str, float]] = points) -> int:
        return sum(all(low <= p[n] <= high for n, (low, high) in box.items()) for p in among)

    # A quantity may dip between a box's corners.
    warned = list(itertools.compress(points, boxes.covered(rows)))
    useful = (b for b in grown if kept(b) > _USEFUL * len(points) and not kept(b, warned))
    best = max(useful, key=kept, default={})
    narrowed = tuple((n, boxes.interval(n, *ends)) for n, ends in best.items())
    narrowed = tuple(pair for pair in narrowed if pair[1] != subject.domain(pair[0]))
    return tuple(replace(caveat, domain=narrowed) for caveat in caveats)


class _Boxes:
    def __init__(self, subject: Subject, caveats: Sequence[Caveat]) -> None:
        self.subject = subject
        # A point with no limit may be an open end. At any other open end, the limit is promised.
        self._regions = [r for c in caveats if c.fault != NO_LIMIT for r in c.regions]
        self._gaps = [r for c in caveats if c.fault == NO_LIMIT for r in c.regions]
        self._regions = list(dict.fromkeys(self._regions))
        bounds = [bound for region in self._regions + self._gaps for bound in region]
        used = {name for bound in bounds for name in bound.quantity.variables}
        domains = ((name, subject.domain(name)) for name in subject.names if name in used)
        self.domains = {name: domain for name, domain in domains if isinstance(domain, Interval)}
        self._open = {end for region in self._gaps for b in region for end in (b.low, b.high)}
        self._ends = sorted({0.0, *_ENDS, *self._open, *subject.params.values()})
        self._span = functools.cache(self._span_of)

    def covered(self, rows: Sequence[Row]) -> Array:
        return Simulator(self.subject.names, rows, "float64").value(within(self._regions))

    def is_clear(self, box: Box) -> bool:
        def meets(bound: Bound, strictly: bool) -> bool:
            ends = tuple(box.get(name) for name in sorted(bound.quantity.variables))
            low, high = self._span(bound, ends)
            is_touching = strictly and (high == bound.low or low == bound.high)
            return low <= bound.high and high >= bound.low and not is_touching

        regions = [*((r, False) for r in self._regions), *((r, True) for r in self._gaps)]
        return not any(all(meets(b, strictly) for b in region) for region, strictly in regions)

    def grown(self, box: Box) -> Box:
        """Every side moves out in turn, so that no variable takes the room that another needs."""
        for reach, sign, name in itertools.product((*_REACHES, math.inf), (-1, 1), list(box)):
            (low, high), domain = box[name], self.domains[name]
            now, limit = (high, domain.high) if sign > 0 else (-low, -domain.low)
            near = (e for e in (*self._ends, sign * limit) if not e or 1 / reach <= abs(e) <= reach)
            ends = sorted(sign * end for end in near if now < sign * end <= limit)
            wider = [box | {name: (low, end) if sign > 0 else (-end, high)} for end in ends]
            count = bisect.bisect_left(wider, True, key=lambda each: not self.is_clear(each))
            box = wider[count - 1] if count else box
        return box

    def around(self, point: Mapping[str, float]) -> Box:
        """A box of one point: the nearest round one, with the params at their defaults."""

        def nearest(name: str) -> float:
            ends = (end for end in self._ends if end in self.domains[name])
            return min(ends, key=lambda end: abs(end - point[name]), default=point[name])

        values = {name: self.subject.params.get(name, nearest(name)) for name in self.domains}
        return {name: (value, value) for name, value in values.items()}

    def interval(self, name: str, low: float, high: float) -> Interval:
        old = self.domains[name]
        closed = (
            end not in self._open and (included or end != old_end)
            for end, old_end, included in (
                (low, old.low, old.includes_low),
                (high, old.high, old.includes_high),
            )
        )
        return Interval(low + 0.0, high + 0.0, *closed)

    def _span_of(
        self, bound: Bound, ends: Sequence[tuple[float, float] | None]
    ) -> tuple[float, float]:
        """The least and the most of its quantity, which are at corners of the box or beside 0."""
        names, choices = sorted(bound.quantity.variables), []
        for name, pair in zip(names, ends, strict=True):
            domain = self.subject.domain(name)
            low, high = pair or (0, 0)
            inner = (x for x in (-_BESIDE_ZERO, 0.0, _BESIDE_ZERO, -1.0, 1.0) if low < x < high)
            choices.append(domain.values if isinstance(domain, FiniteSet) else (low, high, *inner))
        corners = np.stack(np.meshgrid(*choices), -1).reshape(-1, len(names))
        values = Simulator(names, corners, "float64").value(to_machine(bound.quantity))
        low, high = (float(f.reduce(values)) for f in (np.fmin, np.fmax))
        if bound.magnitude:
            low, high = max(low, -high, 0), max(high, -low)
        return (low, high) if low <= high else (-math.inf, math.inf)
