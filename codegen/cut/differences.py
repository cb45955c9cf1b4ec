"""The difference of one special function at two arguments, which cancels where they are close.

No cut helps `lgamma(x + n) - lgamma(x)` or `ndtr(b) - ndtr(a)`. So the formula is split into
regimes before it is differentiated, and in each the difference is written without cancellation.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import (
    INF,
    NAN,
    ONE,
    PI,
    ZERO,
    Expr,
    all_of,
    call,
    postorder,
    select,
    substitute,
    variable,
)
from gen_ops.symbolic.primitives import exp, log, sqrt

from ..graph.polynomial import Polynomial, expand
from ..stabilise.propose.series import series
from .gaps import gap, midpoint
from .symbols import Symbols

SPECIAL = ("erf", "erfc", "lgamma", "digamma", "polygamma")
_MOST_PAIRS = 2
_STIRLING_FROM, _STIRLING_TERMS = 8, 13  # which is enough for three derivatives in float64
_HERMITE_TERMS = 16  # the same, across a narrow band
_BASE, _STEP, _REST = map(variable, ("_base", "_step", "_rest"))


class Regime(NamedTuple):
    """Where `condition` holds and no earlier one does, the op is `formula + rest`."""

    condition: Expr
    formula: Expr
    rest: Expr = ZERO  # needs no cut: its plain partials are accurate


class _Pair(NamedTuple):
    """`total` is `weight*(second - first) + others`."""

    total: Expr
    weight: Expr
    first: Expr
    second: Expr
    others: Expr


def regimes(formula: Expr, symbols: Symbols) -> list[Regime]:
    found = []
    for pair in itertools.islice(_pairs(formula, symbols), _MOST_PAIRS):
        found += (_of_tails if pair.first.op == "erfc" else _of_gammas)(formula, pair)
    return found


def _pairs(formula: Expr, symbols: Symbols) -> Iterator[_Pair]:
    def is_linear(node: Expr) -> bool:
        constants = [not arg.variables for arg in node.args]
        return node.op in ("add", "sub") or constants[1] or (node.op == "mul" and constants[0])

    seen = set()
    for total in reversed(
        [n for n in postorder([formula]) if n.op in ("add", "sub", "mul", "div")]
    ):
        value = expand(total, is_linear)
        for erf in (atom for atom in value.atoms() if atom.op == "erf"):
            tail = Polynomial.of(ONE) - Polynomial.of(call("erfc", *erf.args))
            value += value.slope(erf) * (tail - Polynomial.of(erf))
        calls = [a for a in value.atoms() if a.op in SPECIAL]
        for a, b in itertools.combinations(sorted(calls, key=lambda atom: atom.size), 2):
            weight = value.slope(b)
            alike = (a.op, a.args[:-1]) == (b.op, b.args[:-1]) and not weight + value.slope(a)
            related = a.op == "erfc" or symbols.homes(a) & symbols.homes(b)
            if alike and related and len(symbols.homes(b - a)) > 1 and (a, b) not in seen:
                seen.add((a, b))
                others = value - weight * (Polynomial.of(b) - Polynomial.of(a))
                yield _Pair(total, weight.expr(), a, b, others.expr())


def _of_tails(formula: Expr, pair: _Pair) -> list[Regime]:
    """For `weight*(erfc(p) - erfc(q))`, the mass of a band from p to q."""
    weight, (q,), (p,) = pair.weight, pair.first.args, pair.second.args
    if weight.op == "number" and weight.value < 0:
        weight, p, q = -weight, q, p
    width = gap(p, q)
    middle = midpoint(p, q)
    narrow = all_of(call("le", abs(x), ONE / 2) for x in (width, width * middle))
    mean = _mean_of_a_bell(middle * width, width * width / 2)
    is_left, logarithm = call("lt", p + q, 0), log(pair.total)
    if pair.others is not ZERO or weight.op != "number" or logarithm not in postorder([formula]):
        near = 2 / sqrt(PI) * width * exp(-(middle * middle)) * mean
        masses = [(is_left, call("erfc", -q) - call("erfc", -p))]
        masses += [(call("le", 0, p + q), call("erfc", p) - call("erfc", q))]
        return [_regime(narrow, formula, pair.total, pair.others, weight * near)] + [
            Regime(condition, substitute(formula, {pair.total: weight * mass + pair.others}))
            for condition, mass in masses
        ]

    def tail(x: Expr) -> Expr:
        return log(weight * call("erfc", x))

    def band(near: Expr, far: Expr) -> Expr:
        return tail(near) + log(1 - exp(tail(far) - tail(near)))

    logs = [
        (call("eq", q, INF), tail(p), ZERO),
        (call("eq", p, -INF), tail(-q), ZERO),
        (call("lt", width, 0), NAN, ZERO),
        (narrow, log(width), log(2 * weight / sqrt(PI)) - middle * middle + log(mean)),
        (is_left, band(-q, -p), ZERO),
        (call("le", 0, p + q), band(p, q), ZERO),
    ]
    return [_regime(when, formula, logarithm, main, rest) for when, main, rest in logs]


def _mean_of_a_bell(u: Expr, v: Expr) -> Expr:
    """The mean of `exp(-u*t - v*t**2/2)` for t from -1 to 1, by Hermite's recurrence."""
    terms = [ONE, u]
    for n in range(2, _HERMITE_TERMS + 1):
        terms.append((u * terms[-1] - v * terms[-2]) * (ONE / n))
    return sum((terms[n] * (ONE / (n + 1)) for n in range(_HERMITE_TERMS, -1, -2)), ZERO)


def _of_gammas(formula: Expr, pair: _Pair) -> list[Regime]:
    a, b = pair.first.args[-1], pair.second.args[-1]
    step = gap(a, b)
    order = {"lgamma": 0, "digamma": 1}.get(pair.first.op)
    order = int(pair.first.args[0].value) + 2 if order is None else order

    def placed(of_lgamma: Expr) -> Expr:
        for _ in range(order):
            of_lgamma = differentiate(of_lgamma, _BASE.name)
        return pair.weight * substitute(of_lgamma, {_BASE: a, _STEP: step})

    def leading(x: Expr, log1p: Expr) -> Expr:
        return _STEP * log(x) + x * ((1 + _STEP / x) * log1p - _STEP / x) - log1p / 2

    is_large = all_of(call("le", _STIRLING_FROM, x) for x in (_BASE, _BASE + _STEP))
    raised = select(is_large, _BASE, _BASE + _STIRLING_FROM)
    rest, ratio = _stirling_difference(raised, _STEP), call("log1p", _STEP / raised)
    down = sum((call("log1p", _STEP / (_BASE + k)) for k in range(_STIRLING_FROM)), ZERO)
    near = (raised + _STEP - ONE / 2) * ratio + _STEP * (log(raised) - 1) + rest - down
    large = call("and", substitute(is_large, {_BASE: a, _STEP: step}), call("le", -a / 2, step))
    main = pair.others + placed(leading(_BASE, log(1 + _STEP / _BASE)))
    return [
        _regime(large, formula, pair.total, main, placed(rest)),
        _regime(call("lt", abs(step), a / 2), formula, pair.total, pair.others, placed(near)),
    ]


def _stirling_difference(x: Expr, step: Expr) -> Expr:
    """Stirling's series, `p(1/x**2)/x`, at `x + step` minus the same at `x`."""
    v, w = 1 / (x + step), 1 / x
    at_v = divided = ZERO  # p at v**2, and its divided difference between v**2 and w**2
    for j in reversed(range(_STIRLING_TERMS)):
        divided = divided * (w * w) + at_v
        at_v = at_v * (v * v) + series("stirling-1").coefficient(j)
    return -(step * v * w) * (at_v + w * (v + w) * divided)


def _regime(condition: Expr, formula: Expr, old: Expr, main: Expr, rest: Expr) -> Regime:
    """With `main + rest` for `old`. The rest stays apart if the formula is linear in it."""
    weight = differentiate(substitute(formula, {old: _REST}), _REST.name)
    if weight.variables:
        return Regime(condition, substitute(formula, {old: main + rest}))
    return Regime(condition, substitute(formula, {old: main}), weight * rest)
