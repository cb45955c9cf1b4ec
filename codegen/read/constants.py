"""Exact numbers in a formula, kept to a size that can be computed with."""

from __future__ import annotations

import math
from decimal import Decimal, InvalidOperation
from fractions import Fraction

from gen_ops.symbolic.expr import Expr, number

from .limits import MAX_CONSTANT_BITS
from .syntax import Refusal

_OUT_OF_RANGE = "this constant is too large, too small or too long to compute with"


def literal(value: int | float, text: str) -> Expr:
    """The number that `text` spells. `value` is Python's reading, which rounds a decimal."""
    if isinstance(value, int):
        return bounded(number(value))
    try:
        exact = Decimal(text)
    except InvalidOperation:
        raise Refusal(_OUT_OF_RANGE) from None
    if exact.is_finite() and abs(exact.adjusted()) > MAX_CONSTANT_BITS:
        raise Refusal(_OUT_OF_RANGE)
    return bounded(number(Fraction(exact) if exact.is_finite() else value))


def bounded(node: Expr) -> Expr:
    """`node`, unless it is a constant such as `9**9**9`."""
    if node.op == "number":
        if max(map(int.bit_length, node.value.as_integer_ratio())) > MAX_CONSTANT_BITS:
            raise Refusal(_OUT_OF_RANGE)
    elif node.op == "pow" and all(arg.op == "number" for arg in node.args):
        base, exponent = (abs(arg.value) for arg in node.args)
        bits = abs(math.log2(base.numerator) - math.log2(base.denominator)) if base else 0
        if Fraction(bits) * exponent > MAX_CONSTANT_BITS:
            raise Refusal(_OUT_OF_RANGE)
    return node
