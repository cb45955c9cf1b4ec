"""A squared distance that is typed multiplied out, as the square of a difference.

`dot(x, x) - 2*dot(x, y) + dot(y, y)` cancels wherever `x` is near `y`, and can come out below 0.
So does the discriminant `(a + d)**2 - 4*a*d`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

from gen_ops.symbolic.expr import ONE, Expr, call, number, rebuild
from gen_ops.symbolic.rows import LENGTH

from .polynomial import Polynomial, as_term

_SUMS = ("add", "sub")
_MOST_STEPS = 400  # of a sum that is looked into
_of = Polynomial.of


def with_squares(old: Expr, args: list[Expr]) -> Expr:
    return completed(node := rebuild(old, args)) or node


def completed(node: Expr) -> Expr | None:
    """None if it has no such square, or has further terms, whose order might matter."""
    if node.op not in _SUMS:
        return None
    left, squares = _opened(node), Polynomial()
    for term in [Polynomial((each,)) for each in left.terms]:
        for (u, v), placed in _cross_terms(term):
            for parts, share, square in _identities(u, v):
                raw = term + sum(map(placed, parts), Polynomial()) * _of(share)
                if left.share_of(raw) == 1:
                    left -= raw
                    squares += placed(_of(square**2)) * _of(share)
    return (squares + left).expr() if squares and len(left.terms) < 2 else None


def _identities(u: Expr, v: Expr) -> Iterator[tuple[list[Polynomial], Expr, Expr]]:
    """For each, `u*v + share*sum(parts)` is `share*root**2`."""
    yield [_of(u, 2), _of(v, 2)], -ONE / 2, u - v
    yield [_of(u, 2), _of(v, 2)], ONE / 2, u + v
    for total in (u + v, v + u):
        yield [_of(total, 2)], -ONE / 4, u - v


def _cross_terms(
    term: Polynomial,
) -> Iterator[tuple[tuple[Expr, Expr], Callable[[Polynomial], Polynomial]]]:
    """Each two factors, with what gives `term` with something else in place of their product."""
    sums = [x for x, k in term.terms[0][0] if k == 1 and x.op == "row_sum"]
    inside = as_term(sums[0].args[0]) if len(sums) == 1 else term

    def placed(rest: Polynomial, new: Polynomial) -> Polynomial:
        if inside is term:
            return rest * new
        return term * _of(sums[0], -1) * _summed(rest * new)

    factors = (x for x, k in inside.terms[0][0] if k == 1 and x.variables)
    for u, v in itertools.combinations(factors, 2):
        yield (u, v), functools.partial(placed, inside * _of(u, -1) * _of(v, -1))


def _summed(row: Polynomial) -> Polynomial:
    [(monomial, weight)] = row.terms
    return _of(call("row_sum", Polynomial.product(monomial).expr())) * _of(number(weight))


@functools.lru_cache(1024)
def _opened(node: Expr) -> Polynomial:
    """As a sum of products. A sum stays whole beside a factor that has variables."""
    if node.op in _SUMS and node.size <= _MOST_STEPS:
        a, b = map(_opened, node.args)
        return a + b if node.op == "add" else a - b
    term = as_term(node)
    match [(x, k) for x, k in term.terms[0][0] if x.variables and x is not LENGTH]:
        case [(x, 1)] if x.op == "row_sum":
            return term * _of(x, -1) * _summed(as_term(x.args[0]))
        case [(x, 1)] if x.op in _SUMS and x is not node:
            return term * _of(x, -1) * _opened(x)
        case [(x, 2)] if x.op == "sqrt" and x.args[0].op in ("add", "row_sum"):
            return term * _of(x, -2) * _opened(x.args[0])
    return term
