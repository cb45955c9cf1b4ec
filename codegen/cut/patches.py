"""Find the patches of a formula: branches that only fill in a limit.

`1 if x == 0 else sin(x)/x` has one. Its value is right, but its slopes are not the formula's, so
those must come from the other branch.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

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
    postorder,
    substitute,
    value_only,
)

from ..graph.entries import addends, in_standard_form
from ..graph.machine import to_machine
from ..verify.ball_program import BallProgram
from ..verify.simulate import Simulator
from .poles import is_never_negative

Scalars: TypeAlias = Callable[[Expr], Sequence[Expr]]  # a value's entries, in a subject's variables
_POINTS, _BITS = 8, 1024
_STEPS = (2.0**-80, -(2.0**-80), 2.0**-160)  # the quotients over these must agree
_AGREEMENT = 2.0**-30


class Patch(NamedTuple):
    test: Expr
    gap: Expr  # which is 0 on the patch
    elsewhere: Expr  # TRUE or FALSE: what the test gives away from the patch
    holes: list[Row]  # points on the patch at which the other branch is 0/0


def without(patches: Sequence[Patch], root: Expr) -> Expr:
    return substitute(root, {patch.test: patch.elsewhere for patch in patches})


def patches_of(
    roots: Sequence[Expr], subject: Subject, scalars: Scalars = lambda root: [root]
) -> Iterator[Patch]:
    """Each test on an input that changes the slopes of `roots` where it does not change them."""
    for test in (node for node in postorder(roots) if node.op in COMPARISONS):
        if not (gap := _thin_gap(test)):
            continue
        here, elsewhere = (TRUE, FALSE) if test.op in ("eq", "le") else (FALSE, TRUE)
        if not (points := _zeros(value_only(scalars(gap)[0]), subject)):
            continue
        typed = [x for root in roots for x in scalars(root)]
        # In a row, the other entries are not on the patch.
        sides = ([substitute(x, {scalars(test)[0]: c}) for x in typed] for c in (here, elsewhere))
        patched, bare = (BallProgram([*map(value_only, side)], subject.names) for side in sides)
        verdicts = [_verdict(patched, bare, point, subject) for point in points]
        if any(verdicts) and "differs" not in verdicts:
            holes = (p for p, verdict in zip(points, verdicts, strict=True) if verdict == "hole")
            yield Patch(test, gap, elsewhere, list(holes))


def _thin_gap(test: Expr) -> Expr | None:
    """What is 0 on one side of `test`, if that side is no wider than so."""
    a, b = test.args
    if test.op in ("eq", "ne"):
        return a - b
    size, zero = (a, b) if test.op == "le" else (b, a)
    return size if zero is ZERO and is_never_negative(size) else None


def _lines(gap: Expr) -> list[Expr]:
    """What must all be 0 for `gap` to be: the entries of a norm, say."""
    is_a_power = gap.op == "pow" and gap.args[1].value > 0
    if is_a_power or gap.op in ("sqrt", "abs", "div"):
        return _lines(gap.args[0])
    terms = addends(gap) if gap.op == "add" else gap.args if gap.op == "max" else ()
    is_a_size = terms and all(map(is_never_negative, terms))
    return [line for term in terms for line in _lines(term)] if is_a_size else [gap]


def _zeros(gap: Expr, subject: Subject) -> list[Row]:
    """Ordinary points, with an input moved for each line, by one step of Newton's method."""
    lines = _lines(fold(gap, in_standard_form))
    movers = [next((n for n in subject.inputs if n in x.variables), None) for x in lines]
    if not any(movers):
        return []

    def value(form: Expr, point: dict[str, float]) -> float:
        row = tuple(point.values())
        return float(Simulator(subject.names, [row], "float64").value(to_machine(form))[0])

    sampler, found = Sampler(subject, "float32", "patches"), []
    for _ in range(_POINTS):
        point = dict(zip(subject.names, sampler.ordinary(), strict=True))
        for line, name in zip(lines, movers, strict=True):
            if name and (rate := value(differentiate(line, name), point)):
                point[name] -= value(line, point) / rate
        domains = zip(map(subject.domain, point), point.values(), strict=True)
        is_inside = all(d.low <= x <= d.high for d, x in domains if isinstance(d, Interval))
        found += [tuple(point.values())] * (is_inside and value(gap, point) == 0)
    return found


def _verdict(patched: BallProgram, bare: BallProgram, point: Row, subject: Subject) -> str:
    """Whether `bare` "differs" from the patch or has a kink, has a "hole" or only another "slope".
    Empty if there is nothing to choose between them."""
    direction = [math.sqrt(2 + i) * (i < len(subject.inputs)) for i in range(len(point))]

    def moved(step: float) -> list[Ball]:
        return [ball(x) + ball(step) * d for x, d in zip(point, direction, strict=True)]

    def agree(a: Ball, b: Ball) -> bool:
        return bool(abs(a - b) < (1 + abs(a)) * _AGREEMENT)

    with precision(_BITS):
        start = patched(moved(0))
        if not all(x.is_finite() for x in start):
            return ""
        runs = ((bare, _STEPS), (patched, _STEPS[:1]))
        first, *others, own = (
            [(y - x) / step for x, y in zip(start, program(moved(step)), strict=True)]
            for program, steps in runs
            for step in steps
        )
        if not all(map(agree, itertools.cycle(first), itertools.chain(*others))):
            return "differs"
        if not all(x.is_finite() for x in bare(moved(0))):
            return "hole"
        return "" if all(map(agree, first, own)) else "slope"
