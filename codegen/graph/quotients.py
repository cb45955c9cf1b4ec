"""Scale the rows of a quotient whose divisor sums their powers, as in a kurtosis or a projection.

Unscaled, such a divisor overflows long before the quotient would, and leaves a silent 0.
"""

from __future__ import annotations

import functools
import itertools
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from gen_ops.symbolic.expr import (
    ONE,
    Expr,
    call,
    fold,
    rebuild,
    spine,
    substitute,
)
from gen_ops.symbolic.rows import Levels

from .norms import is_unit, peak_of, unit_for

_UNIT = "unit"  # of the largest of its arguments; it is spelt out once the quotient is whole
_HIGHEST = 16  # degree, since each is a multiplication


class _Term(NamedTuple):
    """`mantissa`, divided by each unit to its degree."""

    mantissa: Expr
    degrees: Counter[Expr]


def with_scaled_quotients(roots: Sequence[Expr], levels: Levels) -> list[Expr]:
    terms: dict[Expr, _Term] = {}

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        term = _opened(old, [terms[arg] for arg in old.args], levels)
        if not term or sum(map(abs, term.degrees.values())) > _HIGHEST:
            terms[old] = _leaf(node, levels)
            return node
        terms[old], sizes = term, set()
        for factor in spine([old], "mul", "div", "neg", "pow"):
            is_inverse = factor.op == "div" or (_exponent(factor) or 0) < 0
            if is_inverse and not levels.varies(divisor := factor.args[factor.op == "div"]):
                degrees = terms[divisor].degrees
                sizes |= {size for unit in degrees for size in unit.args if degrees.total() > 1}
        return _joined(term, sizes) if sizes else node

    known: dict[Expr, Expr] = {}
    return [fold(root, visit, known) for root in roots]


def _exponent(node: Expr) -> Fraction | None:
    return node.args[1].value if node.op == "pow" and node.args[1].op == "number" else None


def _leaf(node: Expr, levels: Levels) -> _Term:
    if is_unit(node):  # a norm's
        return _Term(ONE, Counter({node: -1}))
    if not levels.varies(node):
        return _Term(node, Counter())
    unit = call(_UNIT, peak_of(node))
    return _Term(node * unit, Counter({unit: 1}))


def _opened(node: Expr, args: Sequence[_Term], levels: Levels) -> _Term | None:
    """None unless the step is homogeneous in its arguments."""

    def product(*powers: int | Fraction) -> _Term | None:
        degrees: Counter[Expr] = Counter()
        for arg, power in zip(args, powers, strict=False):
            if any(degree * power % 1 for degree in arg.degrees.values()):
                return None
            degrees.update({unit: int(degree * power) for unit, degree in arg.degrees.items()})
        return _Term(call(node.op, *(arg.mantissa for arg in args)), degrees)

    match node.op:
        case "neg" | "abs" | "row_sum" | "mul":
            return product(1, 1)
        case "div" if not levels.varies(node.args[1]):
            return product(1, -1)
        case "pow" if (power := _exponent(node)) and (power >= 1 or not levels.varies(node)):
            return product(power)
        case "add" | "sub" | "max":
            # The terms of `x - mean(x)` may cancel, so that is a row of its own.
            if levels.varies(node) and min(arg.degrees.total() for arg in args) < 2:
                return None
            return product(1) if args[0].degrees == args[1].degrees else _sum(node.op, args)
    return None


def _sum(op: str, terms: Sequence[_Term]) -> _Term | None:
    """In one unit: that of the largest row, or of a term with no row if that is larger still."""
    pairs = [pair for term in terms for pair in term.degrees.items()]
    if any(unit.op != _UNIT or degree <= 0 for unit, degree in pairs):
        return None
    top = max(term.degrees.total() for term in terms)
    sizes = [size for unit, _ in pairs for size in unit.args]
    sizes += [abs(term.mantissa) ** (ONE / top) for term in terms if not term.degrees]
    common = call(_UNIT, *dict.fromkeys(sizes))

    def aligned(term: _Term) -> Expr:
        mantissa = substitute(term.mantissa, dict.fromkeys(term.degrees, common))
        return functools.reduce(Expr.__mul__, [common] * (top - term.degrees.total()), mantissa)

    return _Term(call(op, *map(aligned, terms)), Counter({common: top}))


def _joined(term: _Term, sizes: set[Expr]) -> Expr:
    """`sizes` are those of the divisors' rows."""

    def spelt(node: Expr, args: list[Expr]) -> Expr:
        if node.op != _UNIT:
            return rebuild(node, args)
        return unit_for(functools.reduce(functools.partial(call, "max"), args))

    # One factor of the dividend may keep its own size, which its gradient then never meets.
    single = (u for u, k in term.degrees.items() if k == 1 and sizes.isdisjoint(u.args))
    known = dict.fromkeys([unit for unit in single if unit.op == _UNIT][:1], ONE)
    value, degrees = fold(term.mantissa, spelt, known), Counter[Expr]()
    for unit, degree in term.degrees.items():
        degrees[fold(unit, spelt, known)] += degree
    del degrees[ONE]
    # In pairs, so that each step is nearer the result than the one before.
    for up, down in itertools.zip_longest((-degrees).elements(), (+degrees).elements()):
        value = value * (up / (down or ONE)) if up else value / down
    return value
