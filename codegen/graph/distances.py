"""A distance between two rows, as a sum of terms that are never negative.

As typed, a divergence, a Dice loss or `1 - cos` cancels where the rows are close. It can come out
below 0, and its root NaN. Only the value is replaced, since the slopes lose no more than their
conditioning.
"""

from __future__ import annotations

import functools
import itertools
from math import factorial, prod

from gen_ops.symbolic.expr import (
    ONE,
    ZERO,
    Expr,
    all_of,
    call,
    fold,
    number,
    rebuild,
    select,
    value_only,
)
from gen_ops.symbolic.primitives import exp, log, sqrt
from gen_ops.symbolic.ranges import value_range
from gen_ops.symbolic.rows import LENGTH, Levels, is_rowwise

from .polynomial import Polynomial, as_term, expand, factored
from .squares import completed

_CLOSE, _POWERS = ONE / 8, range(2, 11)  # of a series, and enough there for float64
_of = Polynomial.of


def with_distances(root: Expr, levels: Levels) -> Expr:
    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if node.op not in ("row_sum", "add", "sub") or levels.varies(node):
            return node
        value = value_only(node)
        better = _divergence(value, levels) or _cosine_distance(value, levels) or _dice(value)
        return call("declared", call("stop_grad", better), node, ONE) if better else node

    return fold(root, visit)


def _divergence(node: Expr, levels: Levels) -> Expr | None:
    """For a combination of sums of `p*log(p/q)`. Each gains `q - p`, whose sum is 0."""

    def spelt(old: Expr, args: list[Expr]) -> Expr:
        match (new := rebuild(old, args)).op, args:
            case "sub", [u, shift] if shift is log(call("row_sum", exp(u))):
                return log(exp(u) / shift.args[0])
            case "exp", [power] if power.op == "log":
                return power.args[0]
            case "log", [ratio] if ratio.op == "div" and all(map(is_distribution, ratio.args)):
                return log(ratio.args[0]) - log(ratio.args[1])
        return new

    def opened(row: Expr) -> Polynomial:
        return expand(row, lambda step: not is_normalised(step))

    def is_distribution(row: Expr) -> bool:
        shares = opened(row).grouped(levels.varies)
        return all(map(is_normalised, shares)) and sum(shares.values(), Polynomial()) == _of(ONE)

    sums = expand(fold(node, spelt)).grouped(lambda atom: atom.op == "row_sum")
    if any(total.op != "row_sum" for total in sums):
        return None
    left, terms = sum((opened(x.args[0]) * k for x, k in sums.items()), Polynomial()), ZERO
    rows = [x.args[0] for x in left.atoms() if x.op == "log" and is_distribution(x.args[0])]
    for p, q in itertools.permutations(rows, 2):
        if weight := left.grouped(levels.varies).get((_of(p) * _of(log(q))).expr()):
            left += weight * _of(p) * (_of(log(p)) - _of(log(q)))
            terms += (-weight).expr() * _deviance(p, q)
    return None if left or terms is ZERO else call("row_sum", terms)


def _deviance(p: Expr, q: Expr) -> Expr:
    """For close ones that is `p*(exp(-gap) - 1 + gap)`, whose series is quicker than `expm1`."""
    gap = log(p / q)
    is_close = call("lt", abs(gap), _CLOSE)
    small = select(is_close, gap, 0)  # never infinite, so its products get no masks
    last, *others = (ONE * (-1) ** k / factorial(k) for k in reversed(_POWERS))
    series = functools.reduce(lambda rest, first: rest * small + first, others, last)
    return select(is_close, p * (small * small * series), p * gap + q - p)


def is_normalised(row: Expr) -> bool:
    is_share = row.op == "div" and row.args[1] is call("row_sum", row.args[0])
    return is_share and value_range(row.args[0], {})[0] >= 0


def _cosine_distance(node: Expr, levels: Levels) -> Expr | None:
    """For a multiple of `1 - cos`, which is half the squared distance between the unit vectors."""
    if node.op != "sub" or node.args[0].variables:
        return None
    above_floors = []

    def spelt(old: Expr, args: list[Expr]) -> Expr:
        match old.op, sorted(args, key=lambda arg: not is_rowwise([arg])):
            case "mul", [a, b] if a is b:
                return a**2
            case "max", [norm, floor] if not levels.varies(old) and not is_rowwise([floor]):
                above_floors.append(call("le", floor, norm))
                return norm
        return rebuild(old, args)

    cosine = factored(fold(node.args[1] / node.args[0], spelt))
    for total in (atom for atom in cosine.atoms() if atom.op == "row_sum"):
        for rows, shared in factored(total.args[0]).grouped(levels.varies).items():
            if rows.op != "mul":
                continue
            a, b = (call("row_sum", row**2) for row in rows.args)
            if _squared(cosine * shared * _of(total, -1)) == factored(1 / a / b):
                u, v = rows.args[0] / sqrt(a), rows.args[1] / sqrt(b)
                half = node.args[0] / 2 * call("row_sum", (u - v) ** 2)
                return select(all_of(above_floors), half, node)
    return None


def _dice(node: Expr) -> Expr | None:
    """For `1 - 2*dot(x, y)/(dot(x, x) + dot(y, y))` and its kin."""
    if node.op != "sub" or node.args[0].variables:
        return None
    whole, share = node.args[0], as_term(node.args[1])
    for divisor in (x for x, k in share.terms[0][0] if k == -1):
        if distance := completed(whole * divisor - (share * _of(divisor)).expr()):
            return distance / divisor
    return None


def _squared(product: Polynomial) -> Polynomial | None:
    """Of a positive product of roots and lengths."""
    [(factors, weight)] = product.terms
    if weight < 0 or any(x.op != "sqrt" and x is not LENGTH for x, _ in factors):
        return None
    squares = ((x.args[0] if x.args else x * x, k) for x, k in factors)
    return prod((factored(x) ** k for x, k in squares), start=_of(number(weight**2)))
