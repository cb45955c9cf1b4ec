"""Which side of 0 a value is on, where rounding or underflow would make it a tie."""

from __future__ import annotations

from collections.abc import Mapping

from gen_ops.symbolic.domain import Domain, Interval
from gen_ops.symbolic.expr import COMPARISONS, ONE, ZERO, Expr, call, rebuild, select, spine
from gen_ops.symbolic.ranges import value_range
from gen_ops.symbolic.rows import is_rowwise

_INSIDE = 2.0**-40  # how far an open end is moved in, to leave the end itself out
_KINKS = (*COMPARISONS, "sign", "abs", "max", "min")


def open_range(node: Expr, domains: Mapping[str, Domain]) -> tuple[float, float]:
    """Its range without the ends that the domains leave out. Only the signs can be relied on."""
    inside = {
        name: Interval(
            d.low + _INSIDE * (not d.includes_low), d.high - _INSIDE * (not d.includes_high)
        )
        for name, d in domains.items()
        if isinstance(d, Interval)
    }
    return value_range(node, {**domains, **inside})


def as_expm1(old: Expr, args: list[Expr]) -> Expr:
    match old.op, args:
        case "sub", [a, b] if a is ONE and b.op == "exp":
            return -call("expm1", *b.args)
        case "sub", [a, b] if a.op == "exp" and b is ONE:
            return call("expm1", *a.args)
    return rebuild(old, args)


def log1p_of(x: Expr) -> Expr | None:
    """The logarithm of `x`, if it is 1 plus something."""
    return call("log1p", x.args[x.args[0] is ONE]) if x.op == "add" and ONE in x.args else None


def with_exact_ties(old: Expr, args: list[Expr]) -> Expr:
    """A step for `fold`. As typed, `min(0, exp(x) - 1)` ties at any tiny `x`, at half its slope."""
    is_at_zero = old.op in _KINKS and sum(arg is not ZERO for arg in args) == 1
    return rebuild(old, list(map(_vanishing, args)) if is_at_zero else args)


def _vanishing(node: Expr) -> Expr:
    match node.op, node.args:
        case "mul" | "div" | "neg", factors:
            return rebuild(node, list(map(_vanishing, factors)))
        case "log", (x,) if careful := log1p_of(x):
            return careful
        case "sub", (p, half) if p.op == "sigmoid" and half is ONE / 2:
            return call("tanh", p.args[0] / 2) / 2
    return as_expm1(node, list(node.args))


def by_signs(old: Expr, args: list[Expr]) -> Expr:
    """A step for `fold`, for a kernel that has no slow path. After it, a product that underflows
    stays on its side of a kink at 0."""
    node, sides = rebuild(old, args), [arg for arg in args if arg is not ZERO]
    if len(sides) != 1 or not _is_a_product(product := sides[0]):
        return node
    sign = _of_factors("sign", product)
    if node.op in COMPARISONS:
        return rebuild(node, [sign if arg is product else arg for arg in args])
    match node.op:
        case "sign" | "abs":
            return _of_factors(node.op, product)
        case "max" | "min":  # a tie splits the slope
            loses = call("lt", sign, 0) if node.op == "max" else call("lt", 0, sign)
            return select(loses, 0, select(call("eq", sign, 0), product / 2, product))
    return node


def _is_a_product(node: Expr) -> bool:
    products = (n for n in spine([node], "mul", "div", "neg") if n.op in ("mul", "div"))
    return any(all(x.variables for x in n.args) for n in products) and not is_rowwise([node])


def _of_factors(op: str, node: Expr) -> Expr:
    if node.op == "neg":
        return _of_factors(op, node.args[0]) * (-1 if op == "sign" else 1)
    if node.op in ("mul", "div"):
        return rebuild(node, [_of_factors(op, factor) for factor in node.args])
    return call(op, node)
