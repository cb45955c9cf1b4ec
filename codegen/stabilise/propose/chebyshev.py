"""Near-best polynomials for a function known in ball arithmetic."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from fractions import Fraction

from flint import arb, arb_mat, arb_poly
from gen_ops.symbolic.balls import Ball, ball, from_fraction, precision
from gen_ops.symbolic.expr import ZERO, Expr, number

_NODES = 40
_BITS = 192
_ACCURACY = {"float32": 2.0**-25, "float64": 2.0**-54}
_NOISE = 2.0**-40  # of the error allowed: a term that is 0 by symmetry
MOST_TERMS = {"float32": 16, "float64": 32}


@functools.cache
def _cosines() -> Ball:
    with precision(_BITS):
        angles = [
            [Fraction(k * (2 * j + 1), 2 * _NODES) for j in range(_NODES)] for k in range(_NODES)
        ]
        return arb_mat(
            [[arb.cos_pi(from_fraction(angle)).mid() for angle in row] for row in angles]
        )


def sample(function: Callable[[Ball], Ball], low: Fraction, high: Fraction) -> list[Ball]:
    """`function` at the Chebyshev nodes of the interval, which never include its middle."""
    with precision(_BITS):
        middle, half = from_fraction((low + high) / 2), from_fraction((high - low) / 2)
        nodes = [(middle + half * _cosines()[1, j]).mid() for j in range(_NODES)]
    return [function(node) for node in nodes]


def fit(values: Sequence[Ball], low: Fraction, high: Fraction, dtype: str) -> list[float] | None:
    """Coefficients, lowest first, through what `sample` gave; None if that takes too many."""
    if not all(value.is_finite() and value.rel_accuracy_bits() > 70 for value in values):
        return None
    with precision(_BITS):
        series = (_cosines() * arb_mat([[value] for value in values]) * 2 / _NODES).entries()
        series[0] /= 2
        sizes = [abs(value).mid() for value in values]
        # Relative to the smallest value, unless that is small only because of a zero nearby.
        crosses = any(value < 0 for value in values) and any(value > 0 for value in values)
        allowed = (max(sizes) / 8 if crosses else min(sizes)) * _ACCURACY[dtype]
        dropped = ball(0)
        series = [term if abs(term) > allowed * _NOISE else ball(0) for term in series]
        while len(series) > 1 and dropped + abs(series[-1]) < allowed:
            dropped += abs(series.pop())
        if len(series) > MOST_TERMS[dtype]:
            return None
        return _to_powers(series, from_fraction(2 / (high - low)), from_fraction((low + high) / 2))


def _to_powers(series: Sequence[Ball], stretch: Ball, middle: Ball) -> list[float]:
    t = arb_poly([-middle * stretch, stretch])
    previous, current, total = t, arb_poly([1]), arb_poly([])
    for coefficient in series:
        total += current * coefficient
        previous, current = current, 2 * t * current - previous
    return [0.0 if c.contains(0) else float(c) for c in total.coeffs()]


def horner(coefficients: Sequence[float], x: Expr) -> Expr:
    """Two steps around a term of 0 are one in the square."""
    total, step = ZERO, 1
    for power, coefficient in reversed([*enumerate(coefficients)]):
        if coefficient or not power:
            rest = total if total is ZERO else (x * x) ** (step // 2) * x ** (step % 2) * total
            total, step = number(coefficient) + rest, 0
        step += 1
    return total
