"""What a formula does where an inner value, such as a norm, is 0."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from fractions import Fraction

from gen_ops.accuracy.reference import Reference, Status
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.domain import Interval
from gen_ops.symbolic.expr import (
    ONE,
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
from gen_ops.symbolic.rows import LENGTH, Levels, is_rowwise

from ..graph.entries import in_standard_form
from ..graph.inners import X, is_rational, narrows
from ..graph.limits import with_limits
from ..graph.machine import RARELY
from ..graph.norms import is_huge
from ..graph.polynomial import Polynomial, as_term
from ..graph.radicals import SMOOTH, Radicals, radical_of
from .differences import Regime

NOT_NEGATIVE = Interval(0, float("inf"), True)
_VAST = 2**40  # the argument of an exponential


def regrouped(root: Expr, whole: Subject) -> Expr:
    """A row-wise formula, without the poles that cancel after a reduction."""
    found = _by_squares(root, whole, _is_a_norm)
    [found] = with_limits([found], lambda f: is_smooth(f, whole.order), lambda n: is_rowwise([n]))
    squares = [node.args[0] for node in postorder([root]) if _is_a_norm(node)]
    rest = substitute(root, dict.fromkeys(squares, ZERO))
    if found is root or rest.variables.isdisjoint((*whole.inputs, *whole.data)):
        return found
    # A huge norm must be scaled, which the identities do for it as it was typed.
    varies = Levels(whole.params).varies
    largest = (call("row_peak", square) if varies(square) else square for square in squares)
    return select(any_of(map(is_huge, largest)), root, found)


def by_norms(formula: Expr, subject: Subject) -> tuple[Expr, list[Regime]]:
    """An elementwise formula, and a regime near 0 if it divides by a norm of its inputs."""
    root = fold(formula, in_standard_form)
    divisors = postorder(node.args[1] for node in postorder([root]) if node.op == "div")
    calls = {node for node in postorder([root]) if not is_rational(node)}
    inners = narrows([root])[root]  # a function of a norm alone is an atom of its square already
    for norm in divisors:
        if norm.op != "sqrt" or norm in inners or calls <= {norm}:
            continue
        has_several = len(norm.variables & {*subject.inputs}) > 1
        if has_several and value_range(norm.args[0], subject.domains)[0] == 0:
            found = _by_squares(root, subject, {norm}.__contains__)
            if found is not root:
                return root, [Regime(call("lt", norm.args[0], 1), found)]
    return formula, []


def by_logarithms(formula: Expr, subject: Subject) -> tuple[Expr, list[Regime]]:
    """`(1 + a*x)**(1/a)` has a limit at `a = 0`, which shows only in `exp(log(1 + a*x)/a)`.

    The formula stays as it is for a negative base, which has whole powers but no logarithm, and
    for one so vast that scaled arithmetic would round its exponent.
    """
    nodes, elsewhere = postorder([formula]), list[Expr]()

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op != "pow":
            return rebuild(node, args)
        base, exponent = node.args
        below = (n.args[1].variables for n in postorder([exponent]) if n.op == "div")
        if not any(names & base.variables - {*subject.exponents} for names in below):
            return rebuild(node, args)
        elsewhere.extend(call("lt", _VAST, n.args[0]) for n in postorder([base]) if n.op == "exp")
        if call("log", base) not in nodes and value_range(base, subject.domains)[0] < 0:
            elsewhere.append(call("le", base, 0))
        return call("exp", args[1] * call("log", args[0]))

    found = fold(formula, visit)
    regime = Regime(call(RARELY, any_of(elsewhere)), ZERO, formula)
    return (found, [regime]) if elsewhere else (formula, [])


def with_shared_roots(roots: Sequence[Expr], inputs: Collection[str]) -> list[Expr]:
    """`sqrt(k*s)` as `sqrt(k)*sqrt(s)`, if another root has the same `s`."""
    groups: dict[Polynomial, list[Expr]] = {}
    for node in (n for n in postorder(roots) if n.op == "sqrt"):
        factors = as_term(node.args[0]).terms[0][0]
        moving = [(x, k) for x, k in factors if not x.variables.isdisjoint(inputs)]
        if [(x.op, k) for x, k in moving] in ([("add", 1)], [("row_sum", 1)]):
            groups.setdefault(Polynomial.product(moving), []).append(node)
    known = {
        node: _root((as_term(node.args[0]) * core**-1).expr()) * call("sqrt", core.expr())
        for core, nodes in groups.items()
        for node in nodes
        if nodes[1:] and is_never_negative(core.expr())
    }
    return [fold(root, rebuild, known) for root in roots]


def _root(x: Expr) -> Expr:
    return x if x is ONE else call("sqrt", x)


def radicals_of(whole: Subject) -> Radicals:
    return Radicals(functools.partial(_smoothed, order=whole.order), whole.domains, whole.params)


def _by_squares(root: Expr, whole: Subject, is_wanted: Callable[[Expr], bool]) -> Expr:
    """`x * sin(n) / n` is smooth at `n = 0` only as `x` times a function of `n**2`."""
    radicals = radicals_of(whole)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op != SMOOTH:
            return rebuild(node, args)
        return substitute(radicals.bodies[int(args[0].value)], {X: args[1]})

    [found] = radicals([root], is_wanted)
    # Unless a square has come out from under its root, nothing was gained.
    bare = {found, *(arg for n in postorder([found]) if not is_wanted(n) for arg in n.args)}
    gains = any(node.args[0] in bare for node in postorder([root]) if is_wanted(node))
    return fold(found, visit) if gains else root


def _is_a_norm(node: Expr) -> bool:
    is_a_root = (radical_of(node) or ZERO).op == "sqrt"
    return is_a_root and is_rowwise([node]) and is_never_negative(node.args[0])


def is_never_negative(node: Expr) -> bool:
    def visit(old: Expr, args: list[Expr]) -> Expr:
        return args[0] if old.op == "row_sum" else abs(old) if old is LENGTH else rebuild(old, args)

    return value_range(fold(node, visit), {})[0] >= 0


def is_smooth(body: Expr, order: int) -> bool:
    return len(_at_zero(body, order)) > order


def _smoothed(body: Expr, order: int) -> Expr | None:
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
