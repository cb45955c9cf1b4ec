"""The difference of two like expressions, with what they share taken out before any rounding."""

from __future__ import annotations

from gen_ops.symbolic.expr import ONE, Expr, any_of, call, fold, postorder, rebuild, select, spine
from gen_ops.symbolic.primitives import exp, log
from gen_ops.symbolic.ranges import value_range

from ..graph.polynomial import Polynomial, as_term, expand
from .symbols import Symbols


def gap(a: Expr, b: Expr, is_a_band: bool = False) -> Expr:
    """`b - a`. In a band `b` is the larger, or is close, so `a` may be written as a share of it."""
    match a.op if a.op == b.op else "", a.args, b.args:
        case "neg", (x,), (y,):
            return gap(y, x, is_a_band)
        case "exp", (x,), (y,) if is_a_band:
            return b * band(x, y)
        case "log", (x,), (y,) if x.op == y.op == "div" and x.args[1] is y.args[1]:
            return gap(log(x.args[0]), log(y.args[0]))
        case "log", (x,), (y,):
            ratio = gap(x, y) / x
            return select(call("lt", abs(ratio), ONE / 2), call("log1p", ratio), b - a)
        case "mul" | "div", (x, shared), (y, same) if shared is same:
            return _scaled(a.op, x, y, shared, is_a_band)
        case "mul", (shared, x), (same, y) if shared is same:
            return _scaled(a.op, x, y, shared, is_a_band)
    found = _two_terms(b - a)
    return gap(*found, is_a_band) if found and found != (a, b) else _summed(b - a).expr()


def midpoint(a: Expr, b: Expr) -> Expr:
    """`(a + b)/2`, without the half widths that cancel between the ends of a bin."""
    match a.op if a.op == b.op else "", a.args, b.args:
        case "neg", (x,), (y,):
            return -midpoint(x, y)
        case "mul" | "div", (x, shared), (y, same) if shared is same:
            return call(a.op, midpoint(x, y), shared)
        case "mul", (shared, x), (same, y) if shared is same:
            return shared * midpoint(x, y)
    return (_summed(a + b) * Polynomial.of(ONE / 2)).expr()


def _scaled(op: str, a: Expr, b: Expr, factor: Expr, is_a_band: bool) -> Expr:
    if is_a_band and as_term(factor).terms[0][1] < 0:
        a, b, factor = b, a, -factor
    return call(op, gap(a, b, is_a_band), factor)


def band(a: Expr, b: Expr) -> Expr:
    """`1 - exp(a - b)`, with its sign right however close they are."""
    return -call("expm1", -gap(a, b, is_a_band=True))


def step(a: Expr, b: Expr) -> Expr | None:
    """`b - a`, if they share a term. Otherwise its rounding is no worse than an argument's."""
    found = gap(a, b)
    return found if found.size < max(a.size, b.size) else None


def _two_terms(total: Expr) -> tuple[Expr, Expr] | None:
    """`a` and `b`, if all that is left of `total` is `b - a`."""
    terms = sorted(_summed(total).terms, key=lambda term: term[1])
    if [weight for _, weight in terms] != [-1, 1]:
        return None
    a, b = (Polynomial.product(monomial).expr() for monomial, _ in terms)
    return a, b


def as_exponentials(difference: Expr) -> tuple[Expr, Expr] | None:
    """`a` and `b`, if it is `exp(b) - exp(a)` once each `t**k` is `exp(k*log(t))`."""

    def visit(old: Expr, args: list[Expr]) -> Expr:
        return exp(args[1] * log(args[0])) if _is_learned_power(old) else rebuild(old, args)

    found = _two_terms(fold(difference, visit))
    if found and found[0].op == found[1].op == "exp":
        return found[0].args[0], found[1].args[0]
    return None


def negative_bases(typed: Expr, rewritten: Expr, symbols: Symbols) -> Expr:
    """Where a power that was rewritten is real for whole exponents, though its logarithm is not."""
    kept = set(postorder([rewritten]))
    bases = (n.args[0] for n in postorder([typed]) if _is_learned_power(n) and n not in kept)
    parts = (x for x in spine(bases, "div") if value_range(x, symbols.domains)[0] < 0)
    return any_of(call("lt", x, 0) for x in parts)


def _is_learned_power(node: Expr) -> bool:
    return node.op == "pow" and bool(node.args[1].variables)


def _summed(total: Expr) -> Polynomial:
    return expand(total, lambda node: node.op in ("add", "sub"))
