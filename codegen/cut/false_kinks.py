"""Give an op its true slopes at each tie where it is smooth, in the forms that no search judges.

A row-wise or shaped op is built and held to the limits at its ties. If it misses one, it is built
again with those ties on one side.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.balls import precision
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    Expr,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
    substitute,
    variable,
)

from ..graph.inners import NOT_ANALYTIC
from ..graph.machine import to_machine
from ..graph.words import quoted
from ..program import Op
from ..spec import OpSpec
from ..verify.ball_program import BallProgram
from ..verify.simulate import Simulator
from .poles import is_never_negative
from .ties import (
    BITS,
    STEP,
    Scalars,
    Tie,
    alone,
    direction,
    gap_of,
    has_a_hole,
    is_tied,
    moved,
    smooth_ties,
)

_ALONG = variable("_along")
_HIGHEST_ORDER = 2  # each is several times the size of the one before
_CLOSE = 1e-6  # of a float64 derivative to its limit


class Forms(NamedTuple):
    entries: Sequence[Expr]  # of an op's results, in a subject's variables, to be differentiated
    in_steps: Callable[[Sequence[Expr]], Iterable[Expr]] = functools.partial(map, to_machine)


Build: TypeAlias = Callable[[OpSpec, tuple[str, ...]], tuple[Op, Forms]]  # with further caveats


def past_false_kinks(spec: OpSpec, subject: Subject, scalars: Scalars, build: Build) -> Op:
    subject = replace(subject, order=min(spec.order, _HIGHEST_ORDER))
    ties = list(smooth_ties(spec.results, subject, scalars, postorder(spec.results)))
    op, forms = build(spec, ())
    # A NaN is not silent, and one side alone would not mend it.
    if not (wrong := [tie for tie in ties if (_errors(forms, tie, subject) > _CLOSE).any()]):
        return op
    roots = spec.results
    for tie in wrong:
        roots = _on_one_side(roots, tie, subject, scalars)
    if roots != spec.results:
        op, forms = build(replace(spec, results=roots), ())
        if all((_errors(forms, tie, subject) <= _CLOSE).all() for tie in wrong):
            return replace(op, spec=spec)
    caveats = (
        f"partials: wrong where {quoted(tie.gap)} is 0, since the formula is smooth there but "
        "its branches are not; write it without them, or with a series for that place"
        for tie in wrong
    )
    return build(spec, tuple(dict.fromkeys(caveats)))[0]


def for_higher_orders(subject: Subject) -> Expr:
    """An elementwise formula, in the form whose plain derivatives serve past its order."""
    roots, beyond = [subject.formula], replace(subject, order=subject.order + 2)  # odd and even
    for tie in list(smooth_ties(roots, beyond, alone, postorder(roots))):
        if (_errors(Forms(roots), tie, subject)[subject.order + 1 :] > _CLOSE).any():
            roots = [*_on_one_side(roots, tie, subject, alone)]
    return roots[0]


def _errors(forms: Forms, tie: Tie, subject: Subject) -> Array:
    """Of the derivatives along one direction, at the points of `tie`."""
    names = map(variable, subject.names)
    line = {x: x + _ALONG * number(d) for x, d in zip(names, direction(subject), strict=True) if d}
    limits = np.array(list(tie.limits.values())).transpose(1, 2, 0)
    orders = [[substitute(entry, line) for entry in forms.entries]]
    while len(orders) < len(limits):
        orders.append([differentiate(entry, _ALONG.name) for entry in orders[-1]])
    there = Simulator([*subject.names, _ALONG.name], [(*p, 0) for p in tie.limits], "float64")
    got = np.array([list(map(there.value, forms.in_steps(order))) for order in orders])
    with np.errstate(all="ignore"):
        return np.asarray(abs(got - limits) / (1 + abs(limits)))


def _on_one_side(
    roots: Sequence[Expr], tie: Tie, subject: Subject, scalars: Scalars
) -> tuple[Expr, ...]:
    """With each branch that ties there taken as it is a step further along `direction`."""
    point = next(iter(tie.limits))

    def side(gap: Expr) -> int:
        program = BallProgram(scalars(gap)[:1], subject.names)
        with precision(BITS):
            [here], [beyond] = (program(moved(point, subject, step)) for step in (0, STEP))
        return (int(beyond > 0) - int(beyond < 0)) * is_tied(here)

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if not ((gap := gap_of(old)) and (sign := side(gap))):
            return node
        a, b, lead = args[0], args[-1], sign if old.args[0].variables else -sign
        if old.op in COMPARISONS:
            beyond = TRUE if COMPARISONS[old.op](lead, 0) else FALSE
        elif old.op in ("abs", "sign"):
            beyond = (a if sign > 0 else -a) if old.op == "abs" else number(sign)
        else:
            beyond = a if (lead > 0) == (old.op == "max") else b
        if old.op in ("eq", "ne") or is_never_negative(gap) or is_never_negative(-gap):
            return beyond
        if old.op in COMPARISONS:
            return call("le" if beyond is TRUE else "lt", a, b)
        return select(call("eq", a, b if args[1:] else 0), beyond, node)

    known: dict[Expr, Expr] = {}
    found = tuple(fold(root, visit, known) for root in roots)
    has_a_limit = has_a_hole([x for root in found for x in scalars(root)], tie, subject)
    return found if _keeps_its_values(roots, known, has_a_limit) else tuple(roots)


def _keeps_its_values(roots: Sequence[Expr], new: Mapping[Expr, Expr], has_a_limit: bool) -> bool:
    """Whether branches that agree at a few points of a tie must agree on all of it."""
    selects = (node for node in postorder(roots) if node.op == "select")
    choices = [node for node in selects if new[node.args[0]] is not node.args[0]]
    inside = postorder(side for node in choices for side in node.args[1:])
    is_analytic = not any(new[n] is n and n.op in ("select", *NOT_ANALYTIC) for n in inside)
    # `0 if w == 0 else w*y` fills in no limit, but it hides a `y` that is NaN.
    gone = (node for node in choices if new[node.args[0]] in (TRUE, FALSE))
    may_mask = any(node.variables > node.args[0].variables for node in gone)
    return is_analytic and (has_a_limit or not may_mask)
