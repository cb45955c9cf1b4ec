"""Find the ties of a formula's branches at which it is smooth all the same.

`sign(x)*log1p(abs(x))` has one at 0, and so has `1 if x == 0 else sin(x)/x`. The rules for a
kink give such a point the wrong slopes, and either side of it has the right ones.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.balls import Ball, ball, precision
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.domain import Interval
from gen_ops.symbolic.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    ZERO,
    Expr,
    fold,
    is_exact,
    postorder,
    substitute,
)

from ..graph.entries import addends, in_standard_form
from ..graph.machine import to_machine
from ..verify.ball_program import BallProgram
from ..verify.simulate import Simulator
from .poles import is_never_negative

Scalars: TypeAlias = Callable[[Expr], Sequence[Expr]]  # a value's entries, in a subject's variables
STEP, BITS = 2.0**-80, 1024
_POINTS = 8
_AGREEMENT = 2.0**-30


class Tie(NamedTuple):
    gap: Expr  # which is 0 there
    # At some of its points, for each order that both sides agree on: the derivative of each entry
    # along `direction`.
    limits: Mapping[Row, Sequence[Sequence[float]]]


def alone(root: Expr) -> list[Expr]:
    """The `Scalars` of an elementwise formula."""
    return [root]


def gap_of(node: Expr) -> Expr | None:
    """What decides the branch, if `node` has two."""
    if node.op in ("abs", "sign"):
        return node.args[0]
    if node.op not in (*COMPARISONS, "min", "max"):
        return None
    a, b = node.args
    return a - b if a.variables else b - a


def direction(subject: Subject) -> list[float]:
    """Along no line of interest, and in the inputs alone."""
    return [math.sqrt(2 + i) * (name in subject.inputs) for i, name in enumerate(subject.names)]


def moved(point: Sequence[Ball | float], subject: Subject, step: float) -> list[Ball]:
    return [ball(x) + ball(step) * d for x, d in zip(point, direction(subject), strict=True)]


def smooth_ties(
    roots: Sequence[Expr], subject: Subject, scalars: Scalars, kinks: Sequence[Expr]
) -> Iterator[Tie]:
    """Of the `kinks` in `roots`, those across which the value and the slope are continuous."""
    if not all(map(is_exact, roots)):  # its derivatives are not those of its value
        return
    gaps = dict.fromkeys(filter(None, map(gap_of, kinks)))
    if not (found := {gap: rows for gap in gaps if (rows := _zeros(scalars(gap)[0], subject))}):
        return
    typed = BallProgram([x for root in roots for x in scalars(root)], subject.names)
    for gap, points in found.items():
        limits = {point: _limits(typed, point, subject) for point in points}
        real = {point: orders for point, orders in limits.items() if orders is not None}
        if (agreed := min(map(len, real.values()), default=0)) > 1:
            yield Tie(gap, {point: orders[:agreed] for point, orders in real.items()})


def without_patches(subject: Subject) -> Expr:
    """Its formula without the branches that only fill in a limit, where the other is 0/0."""
    formula = subject.formula
    for test in (node for node in postorder([formula]) if _is_thin(node)):
        bare = substitute(formula, {test: FALSE if test.op in ("eq", "le") else TRUE})
        ties = smooth_ties([formula], subject, alone, [test])
        formula = bare if any(has_a_hole([bare], tie, subject) for tie in ties) else formula
    return formula


def has_a_hole(entries: Sequence[Expr], tie: Tie, subject: Subject) -> bool:
    return not all(np.isfinite(_values(x, subject, [*tie.limits])).all() for x in entries)


def is_tied(gap: Ball) -> bool:
    """At `BITS`, where two equal logarithms still differ by their radii."""
    return bool(abs(gap) < 2.0 ** (100 - BITS))


def _is_thin(test: Expr) -> bool:
    """Whether it is an equation, as `norm(x) > 0` is in effect."""
    if test.op not in ("lt", "le"):
        return test.op in ("eq", "ne")
    size, zero = test.args if test.op == "le" else test.args[::-1]
    return zero is ZERO and is_never_negative(size)


def _values(form: Expr, subject: Subject, points: Sequence[Row] | Array) -> Array:
    return Simulator(subject.names, points, "float64").value(to_machine(form))


def _lines(gap: Expr) -> list[Expr]:
    """What must all be 0 for `gap` to be: the entries of a norm, say."""
    is_a_power = gap.op == "pow" and gap.args[1].value > 0
    if is_a_power or gap.op in ("sqrt", "abs", "div"):
        return _lines(gap.args[0])
    terms = addends(gap) if gap.op == "add" else gap.args if gap.op == "max" else ()
    is_a_size = terms and all(map(is_never_negative, terms))
    return [line for term in terms for line in _lines(term)] if is_a_size else [gap]


def _zeros(gap: Expr, subject: Subject) -> list[Row]:
    """Ordinary points, moved onto each line by a step of Newton's method, or else to its origin,
    or else to where its variables are equal."""
    if not (moving := gap.variables & {*subject.inputs}):
        return []
    sampler, arrays = Sampler(subject, "float32", "ties"), len(subject.names) - len(subject.params)
    points = [sampler.near_one()[:arrays] + sampler.ordinary()[arrays:] for _ in range(_POINTS)]
    table, is_moving = np.array(points), [name in moving for name in subject.names]
    fractions, exponents = np.frexp(table)  # dividing by a power of two is exact
    tables = [table, np.where(is_moving, np.ldexp(np.sign(fractions), exponents - 1), table)]
    origins, is_read = np.where(is_moving, 0, table), [n in gap.variables for n in subject.names]
    # As for `log(x) - log(y)`, which no single step brings to 0.
    is_read[arrays:] = [False] * len(subject.params)
    equal = np.where(is_read, abs(table[:, [is_read.index(True)]]), table)
    for rows, line in itertools.product(tables, _lines(fold(gap, in_standard_form))):
        if name := next((name for name in subject.inputs if name in line.variables), None):
            steps = _values(line / differentiate(line, name), subject, rows)
            rows[:, subject.names.index(name)] -= np.where(np.isfinite(steps), steps, 0)
    size = BallProgram([gap], subject.names)

    def is_on(point: Row) -> bool:
        domains = zip(map(subject.domain, subject.names), point, strict=True)
        is_inside = all(d.low <= x <= d.high for d, x in domains if isinstance(d, Interval))
        with precision(BITS):
            return is_inside and is_tied(size(moved(point, subject, 0))[0])

    found = (list(filter(is_on, map(tuple, rows.tolist()))) for rows in (*tables, origins, equal))
    return next(filter(None, found), [])


def differences(
    program: BallProgram, start: Sequence[Ball | float], subject: Subject, steps: Sequence[int]
) -> list[Array]:
    """The derivatives of each order along `direction`, over so many times `STEP`."""
    with precision(BITS):
        found = np.array([program(moved(start, subject, k * STEP)) for k in steps])
        return [np.diff(found, k, axis=0)[0] / STEP**k for k in range(len(steps))]


def _limits(typed: BallProgram, point: Row, subject: Subject) -> list[list[float]] | None:
    """The derivatives up to the subject's order, as far as they exist. None if it has no value."""

    def agree(first: Array, second: Array) -> bool:
        pairs = zip(first, second, strict=True)
        return all(abs(a - b) < (1 + abs(a)) * _AGREEMENT for a, b in pairs)

    with precision(BITS):
        [values] = differences(typed, point, subject, [0])
        steps = range(1, subject.order + 2)
        right = differences(typed, point, subject, steps)
        has_a_value = all(x.is_finite() for x in values)
        values = values if has_a_value else right[0]  # an op may fill in the limit of a 0/0
        left = differences(typed, point, subject, range(-len(steps), 0))
        # `abs(x)*hypot(x, y)` is a parabola along each line through 0, but not along one beside it.
        across = [(-1) ** i * d * STEP / 3 for i, d in enumerate(direction(subject))]
        beside = [ball(x) + d for x, d in zip(point, across, strict=True)]
        aside = differences(typed, beside, subject, range(-1, subject.order))
        same = [agree(values, right[0]) and agree(values, left[0])]
        same += (agree(right[k], left[k]) and agree(right[k], aside[k]) for k in steps[:-1])
        orders = right[: [*same, False].index(False)]
        return [[*map(float, order)] for order in orders] if has_a_value or orders[1:] else None
