"""Scaled arithmetic: the same steps with each exponent carried apart, so none leaves the range.

`templates/c/scaled.h.j2` has these rules in C. Standalone files hold a copy of this module.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from .expr import COMPARISONS, CONDITIONS, ZERO, Expr, call, fold, loads, number, select
from .plain import Evaluator, nearest_float

# Any other step is computed on plain floats.
SCALED_STEPS = ("add", "sub", "mul", "div", "neg", "abs", "sqrt", "exp", "log", "select")
FLOAT64_TOP = 1024
_SPARE_BITS = 8  # keeps each scale, and its reciprocal, a normal number
LN2_HIGH = 0.693145751953125  # its whole multiples are exact
LN2_LOW = 1.4286068203094173e-06


class Scaled(NamedTuple):
    mantissa: Expr
    exponent: Expr = ZERO
    plain: Expr | None = None  # the same as one float or condition, where that is at hand
    sums: int = 0  # each may have cancelled, and so taken the mantissa further from 1


class Scaler:
    """`top` is the largest exponent of the dtype. `exact` builds the steps that round nothing."""

    def __init__(self, top: int, exact: Callable[[str, Expr], Expr] = call) -> None:
        self._limit, self._exact = top - _SPARE_BITS, exact
        self._most_sums = 8 if top == FLOAT64_TOP else 2  # twice as many fit in the range

    def __call__(self, form: Expr, whole: Collection[Expr] = ()) -> Expr:
        """`form` in plain steps. The nodes in `whole` look after their own range."""
        return self._narrow(fold(form, self._bounded, {node: self._split(node) for node in whole}))

    def _split(self, x: Expr) -> Scaled:
        if x.op == "number":
            mantissa, exponent = math.frexp(nearest_float(x))
            return Scaled(number(mantissa), number(exponent), x)
        if not x.variables:
            return Scaled(x, ZERO, x)
        exponent_of = _clipped(call("rint", self._exact("log2", abs(x))), self._limit)
        return Scaled(x * self._exact("exp2", -exponent_of), exponent_of, x)

    def _narrow(self, x: Scaled) -> Expr:
        half = _clipped(call("rint", x.exponent / 2), self._limit)
        rest = _clipped(x.exponent - half, self._limit)
        return x.plain or x.mantissa * self._exact("exp2", half) * self._exact("exp2", rest)

    def _aligned(self, args: Sequence[Scaled]) -> tuple[list[Expr], Expr]:
        sizes = [select(call("eq", x.mantissa, 0), -(2**self._limit), x.exponent) for x in args]
        top = call("max", *sizes)
        scales = (self._exact("exp2", call("max", size - top, -self._limit)) for size in sizes)
        return [x.mantissa * scale for x, scale in zip(args, scales, strict=True)], top

    def _bounded(self, node: Expr, args: list[Scaled]) -> Scaled:
        """A step whose mantissa is split again before it could leave the range."""
        x, counts = self._step(node, args), [arg.sums for arg in args]
        if x.plain or node.op == "exp":
            return x
        sums = sum(counts) if node.op in ("mul", "div") else max(counts)
        if (sums := sums + (node.op in ("add", "sub"))) <= self._most_sums:
            return x._replace(sums=sums)
        again = self._split(x.mantissa)
        return Scaled(again.mantissa, x.exponent + again.exponent)

    def _step(self, node: Expr, args: list[Scaled]) -> Scaled:
        op = node.op
        if op in CONDITIONS:
            is_scaled = op in COMPARISONS and not all(x.plain for x in args)
            test = call(op, *(self._aligned(args)[0] if is_scaled else map(self._narrow, args)))
            return Scaled(test, ZERO, test)
        if op not in SCALED_STEPS:
            return self._split(call(op, *map(self._narrow, args)) if args else node)
        a, b = args[0], args[-1]
        match op:
            case "neg" | "abs":
                return Scaled(call(op, a.mantissa), a.exponent, a.plain and call(op, a.plain))
            case "mul" | "div":
                exponent = a.exponent + b.exponent if op == "mul" else a.exponent - b.exponent
                return Scaled(call(op, a.mantissa, b.mantissa), exponent)
            case "add" | "sub":
                terms, top = self._aligned(args)
                return Scaled(call(op, *terms), top)
            case "select" if args[1].plain and b.plain:
                return self._split(select(a.mantissa, args[1].plain, b.plain))
            case "select":
                mantissa = select(a.mantissa, args[1].mantissa, b.mantissa)
                return Scaled(mantissa, select(a.mantissa, args[1].exponent, b.exponent))
            case "sqrt":
                half = call("rint", a.exponent / 2)
                return Scaled(
                    call(op, a.mantissa * self._exact("exp2", a.exponent - 2 * half)), half
                )
            case "log":
                near_one = self._split(a.mantissa)
                shift = (a.exponent + near_one.exponent) * number(LN2_HIGH + LN2_LOW)
                return self._split(call(op, a.plain) if a.plain else call(op, near_one[0]) + shift)
        x = self._narrow(a)
        within = call("lt", abs(x), 2 ** (self._limit - _SPARE_BITS))
        k = select(within, call("rint", x / number(LN2_HIGH + LN2_LOW)), 0)
        rest = x - k * number(LN2_HIGH) - k * number(LN2_LOW)
        return Scaled(call("exp", select(within, _clipped(rest, 1), x)), k)


def _clipped(x: Expr, limit: int) -> Expr:
    return call("min", call("max", x, -limit), limit)


def stored_slow_path(text: str, top: int) -> Evaluator:
    """The evaluator of a form that a standalone file stores, in scaled arithmetic."""
    return Evaluator([Scaler(top)(loads(text))])
