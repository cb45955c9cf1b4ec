"""Series of the primitives, cut after any number of terms with an exact remainder.

Writing `f = leading terms + z**n * remainder(z)` lets the leading terms cancel in exact arithmetic.
The remainder is a tame function, computed as a polynomial fitted over the series' whole range.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction

from flint import arb, fmpq
from gen_ops.symbolic.balls import FUNCTIONS, Ball, ball, from_fraction, magnitude, precision

from .chebyshev import fit, sample

_HALF = Fraction(1, 2)


@dataclass(frozen=True)
class Series:
    """`function(u)` is `u**shift` times a power series in `z = u**step`, for `|u| <= radius`."""

    function: Callable[[Ball], Ball]
    coefficient: Callable[[int], Fraction]
    radius: Fraction
    shift: int = 0
    step: int = 1

    def terms_below(self, power: int) -> int:
        return max(0, -((self.shift - power) // self.step))

    def remainder(self, terms: int, z: Ball) -> Ball:
        """What multiplies `z**terms` after that many terms."""
        size = magnitude(z)
        if size is None or size < -2000:
            return from_fraction(self.coefficient(terms)) + ball(0, abs(z).upper())
        with precision(256 + (terms + 2) * max(0, -size)):
            z = z.mid()
            u = z.sqrt() if self.step == 2 else z
            leading = sum(from_fraction(self.coefficient(j)) * z**j for j in range(terms))
            return (self.function(u) / u**self.shift - leading) / z**terms


def _over_factorial(n: int, sign: int = 1) -> Fraction:
    return Fraction(sign, math.factorial(n))


def _arcsine(j: int) -> Fraction:
    return Fraction(math.comb(2 * j, j), 4**j * (2 * j + 1))


def _bernoulli(n: int) -> Fraction:
    value = fmpq.bernoulli(n)
    return Fraction(int(value.p), int(value.q))


def _odd(name: str, coefficient: Callable[[int], Fraction], radius: Fraction = _HALF) -> Series:
    return Series(FUNCTIONS[name], coefficient, radius, shift=1, step=2)


def _stirling(n: int) -> Series:
    """The Bernoulli part of polygamma(n, 1/u), where n = -1 is lgamma and n = 0 is digamma."""

    def function(u: Ball) -> Ball:
        x = 1 / u
        if n < 0:
            return x.lgamma() - (x - 0.5) * x.log() + x - (2 * arb.pi()).log() / 2
        if n == 0:
            return x.log() - u / 2 - x.digamma()
        value = abs(FUNCTIONS["polygamma"](ball(n), x))
        return value - math.factorial(n - 1) * u**n - math.factorial(n) * u ** (n + 1) / 2

    def coefficient(j: int) -> Fraction:
        k = 2 * j + 2
        return _bernoulli(k) * Fraction(math.factorial(k + n - 1), math.factorial(k))

    return Series(function, coefficient, Fraction(1, 3), shift=n + 2, step=2)


def _hankel(n: int) -> Series:
    """The Bessel function at 1/u, times exp(-1/u) and without its factor of sqrt(u/(2*pi))."""

    def coefficient(j: int) -> Fraction:
        factors = (Fraction((2 * k - 1) ** 2 - 4 * n * n, 8 * k) for k in range(1, j + 1))
        return math.prod(factors, start=Fraction(1))

    scaled = FUNCTIONS[f"i{n}e"]
    return Series(lambda u: scaled(1 / u) * (2 * arb.pi() / u).sqrt(), coefficient, Fraction(1, 10))


_SERIES = {
    "i0": Series(FUNCTIONS["i0"], lambda j: _over_factorial(j) ** 2 / 4**j, Fraction(2), step=2),
    "i1": _odd("i1", lambda j: _over_factorial(j) ** 2 / (j + 1) / 2 / 4**j, Fraction(2)),
    "i0e_far": _hankel(0),
    "i1e_far": _hankel(1),
    "exp": Series(arb.exp, _over_factorial, Fraction(2)),
    "log1p": Series(arb.log1p, lambda j: Fraction((-1) ** j, j + 1), _HALF, shift=1),
    "sin": _odd("sin", lambda j: _over_factorial(2 * j + 1, (-1) ** j), Fraction(2)),
    "cos": Series(arb.cos, lambda j: _over_factorial(2 * j, (-1) ** j), Fraction(2), step=2),
    "atan": _odd("atan", lambda j: Fraction((-1) ** j, 2 * j + 1)),
    "atanh": _odd("atanh", lambda j: Fraction(1, 2 * j + 1)),
    "asin": _odd("asin", _arcsine),
    "asinh": _odd("asinh", lambda j: (-1) ** j * _arcsine(j)),
    # Without their factors of sqrt(pi).
    "erf": Series(
        lambda u: u.erf() * arb.pi().sqrt(),
        lambda j: _over_factorial(j, 2 * (-1) ** j) / (2 * j + 1),
        Fraction(1),
        shift=1,
        step=2,
    ),
    "erfcx_far": Series(
        lambda u: FUNCTIONS["erfcx"](1 / u) * arb.pi().sqrt(),
        lambda j: Fraction((-1) ** j * math.factorial(2 * j), 4**j * math.factorial(j)),
        Fraction(1, 3),
        shift=1,
        step=2,
    ),
}


@functools.cache
def series(name: str) -> Series:
    return _SERIES.get(name) or _stirling(int(name.removeprefix("stirling")))


@functools.cache
def remainder_polynomial(name: str, terms: int, dtype: str) -> list[float] | None:
    entry = series(name)
    high = entry.radius**entry.step
    low = -high if entry.step == 1 and not name.endswith("_far") else Fraction(0)
    fitted = fit(sample(lambda z: entry.remainder(terms, z), low, high), low, high, dtype)
    return fitted and [float(entry.coefficient(terms)), *fitted[1:]]
