"""A variance or covariance that is typed in raw moments, as a sum over centred rows.

`sum(x*y) - sum(x)*sum(y)/len(x)` cancels wherever the means are large beside the spread.
"""

from __future__ import annotations

import itertools

from gen_ops.symbolic.expr import ONE, Expr, call, fold, rebuild
from gen_ops.symbolic.rows import LENGTH

from .distances import is_normalised
from .polynomial import HIGHEST_OPENED, Polynomial, whole

_MOST_TERMS = 4  # of a sum, whose every three are tried
_of = Polynomial.of


def with_central_moments(root: Expr) -> Expr:
    known: dict[Expr, Polynomial] = {}

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        return (node.op in ("add", "sub") and _centred(fold(node, _opened, known))) or node

    return fold(root, visit)


def _centred(total: Polynomial) -> Expr | None:
    """For sums of `w*x*y`, `w*x` and `w*y`, in which the weight `w` may be 1."""
    sums = {fold(x.args[0], _factored): x for x in total.atoms() if x.op == "row_sum"}
    for wxy, (wx, wy) in itertools.product(sums, itertools.combinations_with_replacement(sums, 2)):
        if not (wxy and wx and wy):
            continue
        w, x, y = parts = wx * wy * wxy**-1, wxy * wy**-1, wxy * wx**-1
        is_product = all(k > 0 for part in parts for _, k in part.terms[0][0])
        mass = LENGTH if w.expr() is ONE else ONE if is_normalised(w.expr()) else sums.get(w)
        if not (mass and is_product and x.atoms() and y.atoms()):
            continue
        raw = _of(sums[wxy]) - _of(sums[wx]) * _of(sums[wy]) * _of(mass, -1)
        scale = total.slope(sums[wxy])
        # Weights may sum to 0, unless the formula divides by their sum anyway.
        has_a_mean = mass is LENGTH or all(dict(m).get(mass, 0) <= 0 for m, _ in scale.terms)
        if scale and has_a_mean and total.share_of(scale * raw) == 1:
            a, b = (k.expr() - call("row_sum", (w * k).expr()) / mass for k in (x, y))
            return (total + scale * (_of(call("row_sum", w.expr() * (a * b))) - raw)).expr()
    return None


def _opened(node: Expr, args: list[Polynomial]) -> Polynomial:
    if node.op in ("add", "sub") and sum(len(arg.terms) for arg in args) <= _MOST_TERMS:
        return args[0] + args[1] if node.op == "add" else args[0] - args[1]
    if node.op == "div":
        a, b = _as_factors(node, args)
        return a * b.reciprocal()
    return _factored(node, args)


def _factored(node: Expr, args: list[Polynomial]) -> Polynomial:
    if node.op == "neg":
        return -args[0]
    if node.op == "mul":
        a, b = _as_factors(node, args)
        return a * b
    if (power := whole(node)) and 0 < power <= HIGHEST_OPENED and args[0]:
        return _as_factors(node, args)[0] ** power
    return _of(node)


def _as_factors(node: Expr, args: list[Polynomial]) -> list[Polynomial]:
    """A sum that is a factor stays whole."""
    return [p if len(p.terms) == 1 else _of(x) for p, x in zip(args, node.args, strict=True)]
