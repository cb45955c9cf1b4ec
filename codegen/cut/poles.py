"""What a formula does where an inner value, such as a norm, is 0."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction

from gen_ops.accuracy.reference import Reference, Status
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.domain import Interval
from gen_ops.symbolic.expr import (
    ZERO,
    Expr,
    any_of,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
    substitute,
)
from gen_ops.symbolic.ranges import value_range
from gen_ops.symbolic.rows import LENGTH, is_rowwise

from ..graph.limits import with_limits
from ..graph.norms import is_huge
from ..graph.radicals import SMOOTH, Radicals, X, narrows, radical_of

NOT_NEGATIVE = Interval(0, float("inf"), True)


def regrouped(root: Expr, whole: Subject) -> Expr:
    """A row's `x * sin(n) / n` is smooth at `n = 0` only once its factors are regrouped."""
    radicals = Radicals(functools.partial(smoothed, order=whole.order), whole.domains)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op != SMOOTH:
            return rebuild(node, args)
        return substitute(radicals.bodies[int(args[0].value)], {X: args[1]})

    squares = [node.args[0] for node in postorder([root]) if _is_a_norm(node)]
    [found] = radicals([root], _is_a_norm)
    # Unless a square has come out from under its root, nothing was gained.
    bare = {found, *(arg for n in postorder([found]) if not _is_a_norm(n) for arg in n.args)}
    found = root if bare.isdisjoint(squares) else fold(found, visit)
    [found] = with_limits([found], lambda f: is_smooth(f, whole.order), lambda n: is_rowwise([n]))
    rest = substitute(root, dict.fromkeys(squares, ZERO))
    if found is root or rest.variables.isdisjoint((*whole.inputs, *whole.data)):
        return found
    # A huge norm must be scaled, which the identities do for it as it was typed.
    return select(any_of(map(is_huge, squares)), root, found)


def _is_a_norm(node: Expr) -> bool:
    is_a_root = (radical_of(node) or ZERO).op == "sqrt"
    return is_a_root and is_rowwise([node]) and is_never_negative(node.args[0])


def is_never_negative(node: Expr) -> bool:
    def visit(old: Expr, args: list[Expr]) -> Expr:
        return args[0] if old.op == "row_sum" else abs(old) if old is LENGTH else rebuild(old, args)

    return value_range(fold(node, visit), {})[0] >= 0


def is_smooth(body: Expr, order: int) -> bool:
    return len(_at_zero(body, order)) > order


def smoothed(body: Expr, order: int) -> Expr | None:
    """A function of `X = t**2` with finite derivatives at 0, if it has them as one of a vector.

    In `X + X**1.5`, the infinite second derivative is multiplied by so many small factors that it
    cannot matter. At 0 it is left out.
    """
    finite = _at_zero(body, order)
    if len(finite) > order:
        return body
    if len(finite) <= (order + 1) // 2:
        return None
    terms = (number(Fraction(x) / math.factorial(k)) * X**k for k, x in enumerate(finite) if x)
    return select(call("eq", X, 0), sum(terms, ZERO), body)


@functools.cache
def _at_zero(body: Expr, order: int) -> tuple[float, ...]:
    """The value and derivatives of a function of one variable, as far as they are finite at 0."""
    names = tuple(body.variables)
    subject = Subject(body, names, (), {}, dict.fromkeys(names, NOT_NEGATIVE), order)
    truth = Reference(subject)((0.0,))
    known = itertools.takewhile(lambda wrt: truth.status[wrt] == Status.KNOWN, subject.partials())
    values = (truth.known[wrt].value for wrt in known)
    finite = itertools.takewhile(lambda value: value.is_finite(), values)
    return tuple(0.0 if value.contains(0) else float(value) for value in finite)


def angle_caveats(
    roots: Sequence[Expr], counts: Callable[[list[Expr]], bool] = bool
) -> tuple[str, ...]:
    """No form can bring back what rounding a cosine lost."""
    angles = (n for n in postorder(roots) if n.op in ("acos", "asin", "acosh") and n.variables)
    return tuple(
        f"value: {name} of a computed value loses half its digits as that nears 1, and its slope "
        "is infinite there; for an angle, use atan2 of its sine and cosine, or angle_between"
        for name in dict.fromkeys(
            n.op for n in angles if counts([n]) and not narrows([n])[n][-1].name
        )
    )
