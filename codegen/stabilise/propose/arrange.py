"""Ways to add terms and to multiply factors, with the signs tidy and the range kept."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from gen_ops.symbolic.expr import INF, ONE, ZERO, Expr, call, number, select

from .ratio import TooComplex

LONGEST_SUM = 60
EXTREME_BITS = 50


class Factor(NamedTuple):
    form: Expr
    power: int
    bits: float  # the size of `form` at the witness
    exponential: bool = False


def unsigned(form: Expr) -> tuple[Expr, bool]:
    negative = form.op == "neg" or (form.op == "number" and form.value < 0)
    return (-form if negative else form), negative


def added(forms: Sequence[Expr]) -> Expr:
    total = ZERO
    for form in forms:
        (left, left_negative), (right, negative) = unsigned(total), unsigned(form)
        if left_negative:
            total = -(left + right) if negative else right - left
        else:
            total = left - right if negative else left + right
    return total


def fused(factors: list[Factor]) -> list[Factor]:
    for power, base in itertools.permutations(factors, 2):
        if power.form.op == "pow" and power.form.args[0] is base.form:
            exponent = added([power.form.args[1] * power.power, number(base.power)])
            bits = power.bits * power.power + base.bits * base.power
            rest = [factor for factor in factors if factor not in (power, base)]
            return [*rest, Factor(base.form**exponent, 1, bits, exponential=True)]
    return factors


def fraction(constant: Expr, factors: Sequence[Factor]) -> Expr:
    """One division, with the exponentials multiplied in last."""
    ordered = sorted(factors, key=lambda factor: factor.exponential)
    above = math.prod((f.form**f.power for f in ordered if f.power > 0), start=constant)
    return above / math.prod((f.form**-f.power for f in ordered if f.power < 0), start=ONE)


def balanced(factors: Sequence[Factor]) -> Expr:
    """Multiply and divide in the order that keeps the running result nearest to 1."""
    common = math.gcd(*(factor.power for factor in factors))
    if common > 1:
        return balanced([f._replace(power=f.power // common) for f in factors]) ** common
    left = [(f, 1 if f.power > 0 else -1) for f in factors for _ in range(abs(f.power))]
    if len(left) > LONGEST_SUM:
        raise TooComplex
    product, bits = ONE, 0.0
    while left:
        options = [pair for pair in left if pair[1] > 0 or product is not ONE] or left
        if product is ONE:  # the most extreme first, while there is most to offset it with
            factor, side = max(options, key=lambda pair: abs(pair[0].bits))
        else:
            factor, side = min(options, key=lambda pair: abs(bits + pair[0].bits * pair[1]))
        left.remove((factor, side))
        product = product * factor.form if side > 0 else product / factor.form
        bits += factor.bits * side
    return product


def absorbed(product: Expr, factors: Sequence[Factor]) -> Expr:
    smallest = min(factors, key=lambda factor: factor.bits * factor.power)
    if smallest.bits * smallest.power > -EXTREME_BITS:
        return product
    gone = (
        call("eq", smallest.form, 0) if smallest.power > 0 else call("eq", abs(smallest.form), INF)
    )
    return select(gone, 0, product)
