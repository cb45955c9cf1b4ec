"""A divisor that is a sum of several variables, such as `K + x*(exp(u) - 1)` in logistic growth."""

from __future__ import annotations

import math
from collections.abc import Mapping

from gen_ops.symbolic.expr import Expr, number

from ..graph.polynomial import Polynomial, expand
from .symbols import Symbols

_STEEPEST = 2  # powers of a divisor that are multiplied out


def over_one_divisor(value: Polynomial, cuts: Mapping[Expr, Polynomial]) -> Polynomial | None:
    """For the cut `d = k + x*g`, the sum `1/d - x*g/d**2` is `k/d**2`. None if no terms cancel."""
    for cut, definition in reversed([*cuts.items()]):
        powers = [dict(monomial).get(cut, 0) for monomial, _ in value.terms]
        least = min(powers, default=0)
        if len(definition.terms) < 2 or least >= 0 or not 0 < max(powers) - least <= _STEEPEST:
            continue
        divisor = _in_full(definition)
        parts = [
            math.prod([divisor] * (k - least), start=_in_full(Polynomial((term,))))
            * Polynomial.product([(cut, least - k)])
            for term, k in zip(value.terms, powers, strict=True)
        ]
        total = sum(parts, Polynomial())
        if len(total.terms) < len({monomial for part in parts for monomial, _ in part.terms}):
            return total
    return None


def regrouped(value: Polynomial, symbols: Symbols) -> list[Polynomial] | None:
    """`K + x*(exp(u) - 1)` as `K - x` and `x*exp(u)`, which keep the tail that the atom loses."""
    opened = _in_full(value)
    inner = {home for a in value.atoms() if not symbols.is_plain(a) for home in symbols.homes(a)}
    own = Polynomial(tuple(t for t in opened.terms if inner & symbols.homes(Polynomial((t,)))))
    rest = opened - own
    is_simple = len(value.terms) == len(rest.terms) == 2 and len(own.terms) == 1
    return [rest, own] if is_simple else None


def _in_full(value: Polynomial) -> Polynomial:
    """With each factor that is a sum multiplied out, though it be an atom."""
    total = Polynomial()
    for monomial, weight in value.terms:
        sums = [expand(symbol) for symbol, k in monomial for _ in range(k)]
        divisors = Polynomial.product(pair for pair in monomial if pair[1] < 0)
        total += math.prod(sums, start=divisors * Polynomial.of(number(weight)))
    return total
