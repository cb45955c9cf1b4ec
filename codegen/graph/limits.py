"""Bring a divisor to the functions that vanish with it, so that each has a limit of its own.

`(a*sin(t) - b*(1 - cos(t)))/t` is `a*g(t) - b*h(t)`, and `sin(w*t)/w` is `t*g(w*t)`, where `g` and
`h` are smooth at 0.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gen_ops.symbolic.expr import (
    ZERO,
    Expr,
    call,
    fold,
    postorder,
    rebuild,
    spine,
    substitute,
    variable,
)
from gen_ops.symbolic.rows import is_rowwise

from .inners import X, is_rational, narrows
from .polynomial import RULES, Polynomial, expand, factored, whole

_INNER, _DIVISOR = variable("_inner"), variable("_divisor")


def as_chord(old: Expr, args: list[Expr]) -> Expr:
    """`sin(a + h) - sin(a)` as a product that vanishes with `h`, and the same of cosines."""
    node = rebuild(old, args)
    if node.op != "sub" or {wave.op for wave in args} not in ({"sin"}, {"cos"}):
        return node
    for sign, ([far], [near]) in ((2, (a.args for a in args)), (-2, (a.args for a in args[::-1]))):
        if far.op == "add" and near in far.args:
            half = far.args[far.args[0] is near] / 2
        elif far.op == "sub" and near is far.args[0]:
            half = -far.args[1] / 2
        else:
            continue
        slope = call("cos", near + half) if args[0].op == "sin" else -call("sin", near + half)
        return sign * slope * call("sin", half)
    return node


def with_limits(
    roots: Sequence[Expr],
    is_smooth: Callable[[Expr], bool],
    is_wanted: Callable[[Expr], bool] = bool,
) -> list[Expr]:
    """`is_smooth` is asked about functions of `X` at 0, and `is_wanted` about divisors."""
    chains = narrows(roots)
    calls = (node for node in postorder(roots) if not is_rational(node))
    inners = {inner: factored(inner) for node in calls for inner in chains[node]}

    def is_sound(function: Expr) -> bool:
        return not function.variables or is_smooth(substitute(function, {_INNER: X}))

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        for divisor in filter(is_wanted, _divisors(node)):
            for inner, product in inners.items():
                rest = product.slope(divisor)
                if rest and divisor not in rest.atoms() and inner.variables <= node.variables:
                    node = _regrouped(node, inner, divisor, rest, is_sound) or node
        return node

    known: dict[Expr, Expr] = {}
    return [fold(root, visit, known) for root in roots]


def _divisors(node: Expr) -> list[Expr]:
    """The factors that the arithmetic at the top of `node` divides by."""
    top = spine([node], *RULES, "neg")
    below = (n.args[1] for n in top if n.op == "div")
    return postorder(below, lambda n: n.args if n.op in ("mul", "neg") or whole(n) else ())


def _regrouped(
    node: Expr, inner: Expr, divisor: Expr, rest: Polynomial, is_sound: Callable[[Expr], bool]
) -> Expr | None:
    """`node` as a sum of weights times smooth functions of `inner`, which is `divisor*rest`."""
    marked = substitute(node, {divisor: _DIVISOR, inner: _INNER})

    def is_function(part: Expr) -> bool:
        return part.variables == {_INNER.name} and not is_rowwise([part])

    def opens(part: Expr) -> bool:
        return bool(part.variables & {_INNER.name, _DIVISOR.name}) and not is_function(part)

    if is_function(marked):
        return None
    unit = Polynomial.of(_DIVISOR) * rest * Polynomial.of(_INNER, -1)  # which is 1
    value, has_a_pole = Polynomial(), False
    for monomial, weight in expand(marked, opens).terms:
        term = Polynomial((((), weight),))
        for atom, k in monomial:
            base, power = (atom.args[0], k * n) if (n := whole(atom)) else (atom, k)
            term *= Polynomial.of(base, power)
            if base is _DIVISOR and power < 0:
                term *= unit**-power
        value += term
        has_a_pole |= not all(is_sound(a**k) for a, k in term.terms[0][0] if is_function(a))
    groups = {w: f.expr() for w, f in value.grouped(lambda atom: not is_function(atom)).items()}
    if not has_a_pole or not all(map(is_sound, groups.values())):
        return None
    total = sum((weight * function for weight, function in groups.items()), ZERO)
    return substitute(total, {_DIVISOR: divisor, _INNER: inner})
