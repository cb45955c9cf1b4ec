"""The generators that a formula is a rational function of, each with its value at a witness.

A witness is a point where the forms found so far are inaccurate. Its values say which term of a
sum dominates and which sum cancels, and so steer every rewrite.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from gen_ops.symbolic.balls import Ball, ball, from_fraction, whole_power
from gen_ops.symbolic.expr import Expr

from .ratio import MOST_GENERATORS, Polynomial, Powers, Ratio, Term, TooComplex, generators, terms


@dataclass(frozen=True)
class Generator:
    """`op(*args)`. Besides primitives: `leaf`, `root`, `unit` (a sign of 1 or -1), `remainder`."""

    op: str
    args: tuple[Ratio, ...]
    value: Ball
    variables: frozenset[str]
    positive: bool = False  # everywhere, not only at the witness
    leaf: Expr | None = None
    degree: int = 0  # of a root; for a remainder, the number of terms before it
    series: str = ""


@dataclass
class Factored:
    """coefficient * generators**powers * irreducible sums**powers"""

    coefficient: Fraction = Fraction(1)
    powers: dict[int, int] = field(default_factory=dict)
    sums: list[tuple[Polynomial, int]] = field(default_factory=list)

    def include(self, other: Factored, power: int) -> None:
        self.coefficient *= other.coefficient**power
        self.powers = combined(self.powers, other.powers, power)
        for factor, k in other.sums:
            total = k * power + sum(j for f, j in self.sums if f == factor)
            self.sums = [(f, j) for f, j in self.sums if f != factor] + [(factor, total)] * bool(
                total
            )

    def ratio(self) -> Ratio:
        start = Ratio.monomial(self.powers, self.coefficient)
        return math.prod((Ratio(factor) ** k for factor, k in self.sums), start=start)


def combined(first: Powers, second: Powers, times: int = 1) -> dict[int, int]:
    totals = {g: first.get(g, 0) + times * second.get(g, 0) for g in sorted({*first, *second})}
    return {g: power for g, power in totals.items() if power}


def log2(value: Ball) -> float:
    """The size of `value` in bits, to within 0.1, from exact operations alone."""
    if not value.is_finite():
        raise TooComplex
    mantissa, exponent = (int(part) for part in value.mid().man_exp())
    if not mantissa:
        return -1e30
    length = mantissa.bit_length()
    return max(-(10**30), min(exponent + length, 10**30)) - 2 + abs(mantissa) / (1 << length - 1)


class Field:
    def __init__(self) -> None:
        self.generators: list[Generator] = []
        # generator -> (n, what its n-th power equals)
        self.relations: dict[int, tuple[int, Ratio]] = {}
        self._index: dict[object, int] = {}

    def __getitem__(self, index: int) -> Generator:
        return self.generators[index]

    def index(self, generator: Generator) -> int:
        args = tuple(arg.key for arg in generator.args)
        key = (generator.op, args, generator.leaf, generator.degree, generator.series)
        if key not in self._index:
            if len(self.generators) == MOST_GENERATORS or not generator.value.is_finite():
                raise TooComplex
            self._index[key] = len(self.generators)
            self.generators.append(generator)
        return self._index[key]

    def variables(self, *ratios: Ratio) -> frozenset[str]:
        return frozenset().union(*(self[g].variables for r in ratios for g in r.generators))

    def term_value(self, term: Term) -> Ball:
        powers = (whole_power(self[g].value, k) for g, k in term.powers.items())
        return math.prod(powers, start=from_fraction(term.coefficient))

    def sum_value(self, polynomial: Polynomial) -> Ball:
        return sum(map(self.term_value, terms(polynomial)), ball(0))

    def value(self, ratio: Ratio) -> Ball:
        return self.sum_value(ratio.above) / self.sum_value(ratio.below)

    def dominant(self, polynomial: Polynomial) -> Term:
        return max(terms(polynomial), key=lambda term: abs(self.term_value(term)).mid())

    def bits_lost(self, polynomial: Polynomial) -> float:
        """How many bits cancel when this sum is added up at the witness."""
        values = [self.term_value(term) for term in terms(polynomial)]
        total = sum(values, ball(0))
        return 1e6 if total.contains(0) else log2(sum(map(abs, values)) / total)

    def sign(self, ratio: Ratio) -> int:
        """1 or -1 if `ratio` has that sign everywhere, else 0."""
        return self._sum_sign(ratio.above) * self._sum_sign(ratio.below)

    def _sum_sign(self, polynomial: Polynomial) -> int:
        parts = terms(polynomial)
        definite = all(self[g].positive or k % 2 == 0 for t in parts for g, k in t.powers.items())
        signs = {1 if term.coefficient > 0 else -1 for term in parts}
        return signs.pop() if definite and len(signs) == 1 else 0

    def factored(self, ratio: Ratio) -> Factored:
        """`ratio` in factors, with the relations applied inside every sum."""
        for g, (power, value) in self.relations.items():
            if power == 1:
                ratio = ratio.replace(g, value)
        if ratio.above.is_zero():
            return Factored(Fraction(0))
        coefficient, factors = ratio.factors()
        result = Factored(coefficient)
        for factor, k in factors:
            part = self._factored_sum(factor)
            if not part.coefficient:
                if k < 0:
                    raise TooComplex
                return part
            result.include(part, k)
        for g in sorted(result.powers, reverse=True):
            self._reduce_power(result, g)
        return result

    def _factored_sum(self, factor: Polynomial) -> Factored:
        if len(factor) == 1:
            return Factored(powers={generators(factor)[0]: 1})
        reduced = original = Ratio(factor)
        for g in sorted(self.relations, reverse=True):
            power, value = self.relations[g]
            reduced = reduced.replace(g, value, power)
        return Factored(sums=[(factor, 1)]) if reduced is original else self.factored(reduced)

    def _reduce_power(self, result: Factored, g: int) -> None:
        """Give constants and signs their one canonical power: 1/sqrt(2) is sqrt(2)/2."""
        if g in self.relations and (self[g].op == "unit" or not self[g].variables):
            power, value = self.relations[g]
            whole = result.powers.get(g, 0) // power
            if whole:
                result.powers = combined(result.powers, {g: whole * power}, -1)
                result.include(self.factored(value), whole)

    def simplified(self, ratio: Ratio) -> Ratio:
        related = any(g in self.relations for g in ratio.generators)
        return self.factored(ratio).ratio() if related else ratio

    def powers_of(self, op: str, powers: Mapping[int, int]) -> dict[int, int]:
        return {g: k for g, k in powers.items() if self[g].op == op}
