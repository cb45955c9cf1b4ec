"""Coefficients of the special functions that a standalone file brings with it, highest first."""

from __future__ import annotations

from gen_ops.standalone.maths import _ERFCX_CENTRE as ERFCX_CENTRE
from gen_ops.symbolic.balls import FUNCTIONS, Ball, ball, precision


def tables() -> dict[str, list[float]]:
    """The `_SERIES` of `gen_ops.standalone.maths`."""
    return {
        "bernoulli": euler_maclaurin(8),
        "erfcx32": scaled_erfcx(12),
        "erfcx64": scaled_erfcx(25),
        "lgamma": lgamma_near_two(27),
    }


def lgamma_near_two(terms: int) -> list[float]:
    """The Taylor series of `lgamma(2 + t) / t`."""
    with precision(200):
        tail = [(-1) ** k * (ball(k).zeta() - 1) / k for k in range(terms, 1, -1)]
        return [float(c) for c in (*tail, ball(2).digamma())]


def scaled_erfcx(terms: int) -> list[float]:
    """`(1 + 2x) erfcx(x)` for x >= 0 as a polynomial in `(x - 4) / (x + 4)`, by interpolation."""
    with precision(400):
        nodes = [(ball(2 * k + 1) / (2 * terms)).cos_pi() for k in range(terms)]
        places = [ERFCX_CENTRE * (1 + t) / (1 - t) for t in nodes]
        differences = [(1 + 2 * x) * FUNCTIONS["erfcx"](x) for x in places]
        for gap in range(1, terms):
            for k in reversed(range(gap, terms)):
                differences[k] = (differences[k] - differences[k - 1]) / (nodes[k] - nodes[k - gap])
        powers: list[Ball] = []
        for node, difference in zip(nodes[::-1], differences[::-1], strict=True):
            powers = [
                a - node * b for a, b in zip([*powers, difference], [0, *powers], strict=True)
            ]
        return [float(c) for c in powers]


def euler_maclaurin(terms: int) -> list[float]:
    """The Bernoulli numbers B(2k) over (2k)!."""
    with precision(200):
        return [float(ball(0).bernoulli(2 * k) / ball(2 * k).fac()) for k in range(terms, 0, -1)]


def tail_rule() -> tuple[list[float], list[float]]:
    """The nodes and weights of `gen_ops.symbolic.incomplete_gamma`, for an integral over s > 0."""
    with precision(200):
        places = [ball(k - 30) / 8 for k in range(64)]
        nodes = [(t - (-t).exp()).exp() for t in places]
        weights = [s * (1 + (-t).exp()) / 8 for s, t in zip(nodes, places, strict=True)]
        return list(map(float, nodes)), list(map(float, weights))
