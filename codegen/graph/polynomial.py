"""Exact sums of products of opaque expressions: just enough algebra to see a shift cancel."""

from __future__ import annotations

import functools
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import TypeAlias

from gen_ops.symbolic.expr import ONE, ZERO, Expr, fold, number, postorder

Monomial: TypeAlias = tuple[tuple[Expr, int], ...]  # (atom, its power)
_MOST_TERMS = 16
HIGHEST_OPENED = 8  # power that is opened; a higher one of a constant could be vast


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple[Monomial, Fraction], ...] = ()

    @staticmethod
    def of(atom: Expr, power: int = 1) -> Polynomial:
        if atom.op == "number" and (atom.value or power > 0):
            return _collected([((), atom.value**power)])
        return Polynomial(((((atom, power),), Fraction(1)),))

    @staticmethod
    def product(factors: Iterable[tuple[Expr, int]]) -> Polynomial:
        return _collected([(tuple(factors), Fraction(1))])

    def atoms(self) -> list[Expr]:
        return list(dict.fromkeys(atom for monomial, _ in self.terms for atom, _ in monomial))

    def slope(self, atom: Expr) -> Polynomial:
        return _collected(((*m, (atom, -1)), w * dict(m).get(atom, 0)) for m, w in self.terms)

    def __pow__(self, power: int) -> Polynomial:
        """Of a single term."""
        [(monomial, weight)] = self.terms
        return _collected([(tuple((atom, k * power) for atom, k in monomial), weight**power)])

    def __bool__(self) -> bool:
        return bool(self.terms)

    def __add__(self, other: Polynomial) -> Polynomial:
        return _collected(self.terms + other.terms)

    def __neg__(self) -> Polynomial:
        return Polynomial(tuple((monomial, -weight) for monomial, weight in self.terms))

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        return _collected((a + b, v * w) for a, v in self.terms for b, w in other.terms)

    def reciprocal(self) -> Polynomial:
        return self**-1 if len(self.terms) == 1 else Polynomial.of(self.expr(), -1)

    def share_of(self, part: Polynomial) -> Fraction:
        """The multiple of `part` that stands among the terms, or 0 if there is none."""
        weights = dict(self.terms)
        [share, *others] = {weights.get(m, Fraction(0)) / w for m, w in part.terms}
        return Fraction(0) if others else share

    def grouped(self, is_chosen: Callable[[Expr], bool]) -> dict[Expr, Polynomial]:
        """The coefficient of each product of chosen atoms. The terms with none are under 1."""
        groups: dict[Expr, Polynomial] = {}
        for monomial, weight in self.terms:
            key = _product(tuple(pair for pair in monomial if is_chosen(pair[0])), Fraction(1))
            rest = tuple(pair for pair in monomial if not is_chosen(pair[0]))
            groups[key] = groups.get(key, Polynomial()) + Polynomial(((rest, weight),))
        return groups

    def expr(self) -> Expr:
        total = ZERO
        for monomial, weight in sorted(self.terms, key=lambda term: term[1] < 0):
            size = _product(monomial, abs(weight))
            total = total + size if weight > 0 else total - size
        return total


def whole(node: Expr) -> int | None:
    """The exponent, if `node` is a whole power."""
    is_whole = node.op == "pow" and node.args[1].op == "number" and node.args[1].value % 1 == 0
    return int(node.args[1].value) if is_whole else None


def expand(root: Expr, splits: Callable[[Expr], bool] = lambda node: True) -> Polynomial:
    """`root` multiplied out, apart from the arithmetic that `splits` turns down."""

    def visit(node: Expr, args: list[Polynomial]) -> Polynomial:
        if node.op == "neg":
            return -args[0]
        if node.op in RULES and splits(node):
            result: Polynomial = RULES[node.op](*args)
            if len(result.terms) <= _MOST_TERMS:
                return result
        return Polynomial.of(node)

    return fold(root, visit)


def factored(root: Expr) -> Polynomial:
    """`root` as one term, in which each sum stays whole."""
    return expand(root, lambda node: node.op in ("mul", "div"))


def as_term(root: Expr) -> Polynomial:
    """Likewise, with small whole powers opened too. A 0 stays a factor, so there is one term."""

    def factors(node: Expr) -> tuple[Expr, ...]:
        is_open = node.op in ("mul", "div", "neg") or 0 < abs(whole(node) or 0) <= HIGHEST_OPENED
        return node.args if is_open else ()

    terms: dict[Expr, Polynomial] = {}
    for node in postorder([root], factors):
        match node.op, [terms[arg] for arg in factors(node)]:
            case "neg", [a]:
                terms[node] = -a
            case "pow", [a, _]:
                terms[node] = a ** int(node.args[1].value)
            case op, [a, b]:
                terms[node] = RULES[op](a, b)
            case _:
                terms[node] = Polynomial.of(node) or Polynomial.product([(node, 1)])
    return terms[root]


def vanishes(root: Expr) -> bool:
    """Whether `root` is 0 by arithmetic alone, however its divisors are grouped. It is computed
    exactly, with a fraction drawn from the digest of each other step in that step's place."""

    def visit(node: Expr, args: list[Polynomial]) -> Polynomial:
        if node.op in RULES and (node.op != "div" or args[1]):
            return RULES[node.op](*args)
        if 0 < abs(power := whole(node) or 0) <= HIGHEST_OPENED and args[0]:
            return args[0] ** power
        if node.op == "neg":
            return -args[0]
        drawn = number(Fraction(node.digest + 1, 2**32 + node.size))
        return Polynomial.of(node if node.op == "number" else drawn)

    return not fold(root, visit)


RULES: dict[str, Callable[[Polynomial, Polynomial], Polynomial]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": lambda a, b: a * b.reciprocal(),
}


def _collected(terms: Iterable[tuple[Monomial, Fraction]]) -> Polynomial:
    weights: dict[Monomial, Fraction] = {}
    for factors, weight in terms:
        powers: Counter[Expr] = Counter()
        for atom, power in factors:
            powers[atom] += power
        monomial = tuple(sorted((p for p in powers.items() if p[1]), key=lambda p: p[0].digest))
        weights[monomial] = weights.get(monomial, Fraction(0)) + weight
    kept = [(monomial, weight) for monomial, weight in weights.items() if weight]
    return Polynomial(tuple(sorted(kept, key=lambda term: [(a.digest, k) for a, k in term[0]])))


def _product(monomial: Monomial, weight: Fraction) -> Expr:
    def powers(sign: int) -> Iterator[Expr]:
        return (atom ** (sign * power) for atom, power in monomial if sign * power > 0)

    above = functools.reduce(operator.mul, powers(1), number(weight))
    return above / functools.reduce(operator.mul, powers(-1), ONE)
