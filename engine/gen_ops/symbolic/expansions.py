"""Accurate forms of some primitives in the others, which spare each target a function."""

from __future__ import annotations

from collections.abc import Sequence
from fractions import Fraction

from .expr import NAN, ONE, PI, ZERO, Expr, call, select

_SHIFT = 10  # from here on, these Bernoulli numbers give Stirling's series to a rounding
_EVEN_BERNOULLI = tuple(
    map(Fraction, ["1/6", "-1/30", "1/42", "-1/30", "5/66", "-691/2730", "7/6", "-3617/510"])
)


def bessel(scaled: str, x: Expr) -> Expr:
    root = call("exp", call("min", abs(x), 1000) / 2)  # exp(abs(x)) would overflow too early
    return root * call(scaled, call("max", call("min", x, 1000), -1000)) * root


def _divided_difference(coefficients: Sequence[Fraction], u: Expr, v: Expr) -> Expr:
    """(p(u) - p(v))/(u - v), where p has these coefficients from the first power up."""
    value = slope = ZERO
    for coefficient in reversed(coefficients):
        value = coefficient + (ZERO if value is ZERO else value * u)
        slope = value + (ZERO if slope is ZERO else slope * v)
    return slope


def digamma_rise(order: int, a: Expr, b: Expr) -> Expr:
    """polygamma(order, a + b) - polygamma(order, a), for order 0 or 1, in terms of one sign."""
    z = a + _SHIFT
    u, v = 1 / z, 1 / (z + b)
    pairs = ((0, c if order else c / (2 * k)) for k, c in enumerate(_EVEN_BERNOULLI, 1))
    series = [*[1] * order, Fraction(1, 2), *[c for pair in pairs for c in pair][1:]]
    total = b / (z + b) * u * _divided_difference(list(map(Fraction, series)), u, v)
    total += ZERO if order else call("log1p", b / z)
    for k in reversed(range(_SHIFT)):
        u, v = 1 / (a + k), 1 / (a + k + b)
        total += b / (a + k + b) * u * (u + v if order else ONE)
    return select(call("lt", call("min", a, b), 0), NAN, -total if order else total)


def lbeta(a: Expr, b: Expr) -> Expr:
    """Stirling's series for the large arguments, with the terms that would cancel taken out."""

    def past_stirling(x: Expr) -> Expr:
        total = ZERO
        for k, c in reversed(list(enumerate(_EVEN_BERNOULLI, 1))):
            total = c / (2 * k * (2 * k - 1)) + (ZERO if total is ZERO else total * (1 / x) ** 2)
        return total * (1 / x)

    low, high = call("min", a, b), call("max", a, b)
    is_small, steps = call("lt", low, _SHIFT), ZERO
    for k in range(_SHIFT):
        steps += (1 + steps) * (low / (high + k))
    high = select(is_small, high + _SHIFT, high)
    ratio = call("log1p", low / high)
    shared = past_stirling(high) - past_stirling(low + high) - (high - ONE / 2) * ratio
    small = call("lgamma", low) + call("log1p", steps) + low * (1 - call("log", low + high))
    large = past_stirling(low) + call("log", 2 * PI / low) / 2 - low * call("log1p", high / low)
    return select(call("lt", low, 0), NAN, shared + select(is_small, small, large))
