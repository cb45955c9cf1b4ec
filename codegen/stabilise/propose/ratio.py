"""Exact rational functions of numbered generators."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple, TypeAlias

from flint import fmpq, fmpq_mpoly_ctx

from ...verify.meter import Meter

Polynomial: TypeAlias = Any  # flint.fmpq_mpoly
Powers: TypeAlias = Mapping[int, int]  # generator -> exponent
MOST_GENERATORS = 32
_MOST_TERMS = 150
_HIGHEST_DEGREE = 90
_RING: Any = fmpq_mpoly_ctx.get(("g", MOST_GENERATORS), "lex")


class TooComplex(ArithmeticError):
    """The algebra is past its budget or outside what it handles. The search moves on."""


class Term(NamedTuple):
    coefficient: Fraction
    powers: Powers


_terms: dict[str, list[Term]] = {}


def terms(polynomial: Polynomial) -> list[Term]:
    Meter.reading += len(polynomial)
    key = str(polynomial)
    if key not in _terms:
        if len(_terms) > 5000:
            _terms.clear()
        _terms[key] = _read_terms(polynomial)
    return _terms[key]


def _read_terms(polynomial: Polynomial) -> list[Term]:
    used = generators(polynomial)
    return [
        Term(_fraction(c), {g: int(monomial[g]) for g in used if monomial[g]})
        for monomial, c in zip(polynomial.monoms(), polynomial.coeffs(), strict=True)
    ]


def generators(polynomial: Polynomial) -> list[int]:
    return [g for g, degree in enumerate(polynomial.degrees()) if degree > 0]


def _fraction(value: Any) -> Fraction:
    return Fraction(int(value.p), int(value.q))


class Ratio:
    """In lowest terms with a monic denominator, so equal values are equal objects."""

    __slots__ = ("above", "below")

    def __init__(self, above: Polynomial, below: Polynomial | None = None) -> None:
        below = _RING.constant(1) if below is None else below
        Meter.reading += len(above) + len(below)
        degree = max(above.total_degree(), below.total_degree())
        if below.is_zero() or len(above) + len(below) > 8 * _MOST_TERMS or degree > _HIGHEST_DEGREE:
            raise TooComplex
        if not below.is_one():
            common = above.gcd(below)
            common *= (below / common).leading_coefficient()
            above, below = above / common, below / common
        if len(above) + len(below) > _MOST_TERMS:
            raise TooComplex
        self.above, self.below = above, below

    @staticmethod
    def of(value: Fraction | int) -> Ratio:
        return Ratio(_RING.constant(fmpq(value.numerator, value.denominator)))

    @staticmethod
    def generator(index: int) -> Ratio:
        return Ratio(_RING.gen(index))

    @staticmethod
    def monomial(powers: Powers, coefficient: Fraction | int = 1) -> Ratio:
        result = Ratio.of(coefficient)
        for index, power in powers.items():
            result *= Ratio.generator(index) ** power
        return result

    @property
    def key(self) -> str:
        return f"{self.above}/{self.below}"

    @property
    def number(self) -> Fraction | None:
        if not (self.above.is_constant() and self.below.is_one()):
            return None
        return Fraction(0) if self.above.is_zero() else self.leading

    @property
    def leading(self) -> Fraction:
        return _fraction(self.above.leading_coefficient())

    @property
    def generators(self) -> list[int]:
        return sorted({*generators(self.above), *generators(self.below)})

    def __add__(self, other: Ratio | Fraction | int) -> Ratio:
        other = _ratio(other)
        if self.below == other.below:
            return Ratio(self.above + other.above, self.below)
        common = self.below.gcd(other.below)
        mine, theirs = self.below / common, other.below / common
        return Ratio(self.above * theirs + other.above * mine, mine * other.below)

    def __neg__(self) -> Ratio:
        return Ratio(-self.above, self.below)

    def __sub__(self, other: Ratio | Fraction | int) -> Ratio:
        return self + -_ratio(other)

    def __mul__(self, other: Ratio | Fraction | int) -> Ratio:
        other = _ratio(other)
        return Ratio(self.above * other.above, self.below * other.below)

    def __truediv__(self, other: Ratio | Fraction | int) -> Ratio:
        other = _ratio(other)
        return Ratio(self.above * other.below, self.below * other.above)

    def __pow__(self, power: int) -> Ratio:
        longest = max(len(self.above), len(self.below))
        if abs(power) > _HIGHEST_DEGREE or (longest - 1) * (abs(power) - 1) > 120:
            raise TooComplex
        above, below = self.above ** abs(power), self.below ** abs(power)
        return Ratio(above, below) if power >= 0 else Ratio(below, above)

    def replace(self, index: int, value: Ratio, power: int = 1) -> Ratio:
        """With `value` in place of that power of a generator."""
        if max(self.above.degrees()[index], self.below.degrees()[index]) < power:
            return self
        return _replace(self.above, index, value, power) / _replace(self.below, index, value, power)

    def factors(self) -> tuple[Fraction, list[tuple[Polynomial, int]]]:
        Meter.reading += 20 * (len(self.above) + len(self.below))
        (top, above), (bottom, below) = _factored(self.above), _factored(self.below)
        found = [(f, int(k)) for f, k in above] + [(f, -int(k)) for f, k in below]
        return _fraction(top / bottom), sorted(found, key=lambda pair: (len(pair[0]), str(pair[0])))


_factors: dict[str, Any] = {}


def _factored(polynomial: Polynomial) -> Any:
    key = str(polynomial)
    if key not in _factors:
        _factors[key] = polynomial.factor()
    return _factors[key]


def _ratio(value: Ratio | Fraction | int) -> Ratio:
    return value if isinstance(value, Ratio) else Ratio.of(value)


def _replace(polynomial: Polynomial, index: int, value: Ratio, power: int) -> Ratio:
    divisor, digits = _RING.gen(index) ** power, []
    while not polynomial.is_zero():
        polynomial, digit = divmod(polynomial, divisor)
        digits.append(digit)
    total = Ratio.of(0)
    for digit in reversed(digits):
        total = total * value + Ratio(digit)
    return total
