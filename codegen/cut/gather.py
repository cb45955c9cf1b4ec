"""Bring together the elementwise parts that a reduction stands between, to be one stretch."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from gen_ops.symbolic.expr import Expr, call, fold, postorder, rebuild
from gen_ops.symbolic.ranges import value_range
from gen_ops.symbolic.rows import LENGTH, REDUCTIONS, is_rowwise

from ..graph.identities import may_hide_a_slope
from ..graph.polynomial import as_term
from ..graph.shares import divisors_terms
from .symbols import whole_power
from .weighted_logs import EXACT, weighted_logs


def gathered(root: Expr, arrays: frozenset[str]) -> Expr:
    def with_factors(old: Expr, args: list[Expr]) -> Expr:
        """`softmax(w)*sin(x)/x` is `softmax(w)*(sin(x)/x)`."""
        node = rebuild(old, args)
        if node.op not in ("mul", "div") or is_rowwise([factor := node.args[1]]):
            return node
        own = factor.variables & arrays
        is_reduced = any(n.variables & own for n in postorder([node]) if n.op in REDUCTIONS)
        if is_reduced:
            return node
        return _beside_its_kin(node.args[0], node.op, factor, own, _is_rowwise) or node

    return fold(fold(root, with_factors), _with_terms)


def with_weights_apart(
    roots: Sequence[Expr], inputs: Collection[str]
) -> tuple[list[Expr], set[Expr]]:
    """Each term of a mean with learned weights as its weight times the rest, and those products.
    They must not be stretches, so that the mean's two sums have the very same weight."""
    weights = [
        term
        for term in divisors_terms(postorder(roots))
        if any(x.op != "exp" and x.variables & {*inputs} for x in as_term(term).atoms())
    ]
    products = set()

    def visit(old: Expr, args: list[Expr]) -> Expr:
        is_top = old.op == "row_sum" or (old.op == "div" and is_rowwise(args[1:]))
        is_open = is_top and not (args[0] in weights or is_rowwise(args[:1]))
        for weight in weights if is_open and not weighted_logs(args[0]) else ():
            rest = as_term(args[0]) * (own := as_term(weight)).reciprocal()
            if rest and {*own.atoms()}.isdisjoint(rest.atoms()):
                products.add(product := weight * rest.expr())
                return rebuild(old, [product, *args[1:]])
        return rebuild(old, args)

    return [fold(root, visit) for root in roots], products


def gathered_entries(root: Expr, is_wanted: Callable[[Expr], bool]) -> Expr:
    """The same for a formula that is written out by entry, and for the factors that are wanted."""

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if node.op not in ("mul", "div") or not is_wanted(factor := node.args[1]):
            return node
        own = factor.variables
        joined = _beside_its_kin(node.args[0], node.op, factor, own, lambda n: n.variables - own)
        return joined or node

    return fold(root, visit)


def _is_rowwise(node: Expr) -> bool:
    return is_rowwise([node])


def _beside_its_kin(
    product: Expr, op: str, factor: Expr, own: frozenset[str], is_apart: Callable[[Expr], object]
) -> Expr | None:
    """`product` times or over `factor`, which joins a factor of `own` that is not apart."""
    if product.op not in ("mul", "div", "neg") or not is_apart(product):
        return None
    for i, side in reversed(list(enumerate(product.args))):
        is_kin = bool(side.variables & own) and not is_apart(side)
        if product.op == "div" and i:
            if is_kin and op == "mul":
                return product.args[0] * (factor / side)
            continue
        is_plain = op == "mul" and any(map(is_piecewise_polynomial, (side, factor)))
        joined = call(op, side, factor) if is_kin and not is_plain else None
        if joined := joined or _beside_its_kin(side, op, factor, own, is_apart):
            return rebuild(product, [*product.args[:i], joined, *product.args[i + 1 :]])
    return None


def _with_terms(old: Expr, args: list[Expr]) -> Expr:
    """What may cancel against a mean joins its terms: `1 - mean(g)` is `mean(1 - g)`."""
    node = rebuild(old, args)
    outer = node.args[0] if node.op == "row_sum" else node
    for i, side in enumerate(outer.args if outer.op in ("add", "sub") else ()):
        other, is_mean = outer.args[1 - i], side.op == "div" and side.args[1] is LENGTH
        if not is_mean or side.args[0].op != "row_sum" or is_rowwise([other]):
            continue
        [term] = side.args[0].args
        joined = call(outer.op, *((other, term) if i else (term, other)))
        low, _ = value_range(call("mul", term, other if outer.op == "add" else -other), {})
        if low >= 0 or is_rowwise([term]) or is_piecewise_polynomial(term):
            continue
        if node.op == "row_sum":
            return call("row_sum", joined)
        if not other.variables:
            return call("row_sum", joined) / LENGTH
    return node


def is_piecewise_polynomial(node: Expr) -> bool:
    """If so, its plain partials are as good as any."""

    def is_exact(n: Expr) -> bool:
        by_constant = n.op == "div" and not n.args[1].variables
        return n.op in EXACT or by_constant or not n.variables or (whole_power(n) or 0) > 0

    return all(map(is_exact, postorder([node]))) and not may_hide_a_slope(node)
