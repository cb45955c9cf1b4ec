"""The rounding error of a product, in plain steps for any target and as one step for a loop."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np
from gen_ops.symbolic.expr import ZERO, Expr, call, fold, number, rebuild

from .machine import constant, to_machine

_TERMS = 4  # that are added up


def product_error(a: Expr, b: Expr, rounded: Expr, dtype: str) -> Expr:
    """Dekker's method: the halves of a factor have so few bits that their products are exact."""
    (a_high, a_low), (b_high, b_low) = _halves(a, dtype), _halves(b, dtype)
    return a_high * b_high - rounded + a_high * b_low + a_low * b_high + a_low * b_low


def with_product_errors(roots: Sequence[Expr]) -> list[Expr]:
    """With each `product_error` as a step of that name, which is a fused multiply-add."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op == "add" and (found := _operands(node)):
            return call("product_error", *(known.get(x, x) for x in found))
        return rebuild(node, args)

    known: dict[Expr, Expr] = {}
    return [fold(root, visit, known) for root in roots]


def _halves(x: Expr, dtype: str) -> tuple[Expr, Expr]:
    splitter = 2 ** (int(np.finfo(dtype).nmant) // 2 + 1) + 1
    if x.variables:
        high = splitter * x - (splitter * x - x)
        return high, x - high
    value = np.array(constant(x), dtype)
    top = splitter * value - (splitter * value - value)
    return number(float(top)), number(float(value - top))


def _operands(total: Expr) -> tuple[Expr, ...]:
    """Those of the `product_error` that `total` is, if it is one."""
    products, first = list[Expr](), total
    while first.op == "add" and len(products) < _TERMS:
        product, first = sorted(first.args, key=lambda term: term.op != "mul")
        products.append(product)
    if first.op != "sub" or first.args[0].op != "mul" or not products:
        return ()
    parts = {x for product in (first.args[0], *products) for x in product.args}
    whole = sum((x for x in parts if not x.variables), ZERO)
    a, b = (_whole(high) if high.variables else whole for high in first.args[0].args)
    options = ((x, y, first.args[1]) for x, y in ((a, b), (b, a)))
    tries = itertools.product(options, ("float32", "float64"))
    return next((o for o, dtype in tries if to_machine(product_error(*o, dtype)) is total), ())


def _whole(high: Expr) -> Expr:
    return high.args[-1].args[-1] if high.op == "sub" and high.args[1].op == "sub" else high
