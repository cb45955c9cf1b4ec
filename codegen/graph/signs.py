"""Compare a product with 0 by the signs of its factors, for a kernel that has no slow path."""

from __future__ import annotations

from gen_ops.symbolic.expr import COMPARISONS, ZERO, Expr, call, rebuild, select, spine
from gen_ops.symbolic.rows import is_rowwise


def by_signs(old: Expr, args: list[Expr]) -> Expr:
    """A step for `fold`. After it, a product that underflows stays on its side of a kink at 0."""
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
