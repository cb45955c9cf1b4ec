"""Scaled arithmetic: the same steps with each exponent carried apart, so none leaves the range.

A number is `mantissa * 2**(exponent + vast*VAST)`. The last holds the high bits of what `exp`
gives. In one float with those, the exponent of `y` would be lost in `y*exp(x)/exp(x)` at x = 1e20.

`templates/c/scaled.h.j2` has these rules in C. Standalone files hold a copy of this module.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

from .expr import COMPARISONS, CONDITIONS, INF, ZERO, Expr, call, fold, loads, number, select
from .plain import Evaluator, nearest_float

# Any other step is computed on plain floats.
SCALED_STEPS = ("add", "sub", "mul", "div", "neg", "abs", "sqrt", "exp", "log", "select")
FLOAT64_TOP = 1024
_SPARE_BITS = 8  # keeps each scale, and its reciprocal, a normal number
VAST = 2**40
NO_FRACTION = 2**12  # of `VAST`; from there on, a float is a whole number
LN2_HIGH = 0.693145751953125  # its whole multiples are exact
LN2_LOW = 1.4286068203094173e-06
_LN2 = number(LN2_HIGH + LN2_LOW)


class Scaled(NamedTuple):
    mantissa: Expr
    exponent: Expr = ZERO
    vast: Expr = ZERO
    plain: Expr | None = None  # the same as one float or condition, where that is at hand
    sums: int = 0  # each may have cancelled, and so taken the mantissa further from 1


class Scaler:
    """`top` is the largest exponent of the dtype. `exact` builds the steps that round nothing."""

    def __init__(self, top: int, exact: Callable[[str, Expr], Expr] = call) -> None:
        self._limit, self._exact = top - _SPARE_BITS, exact
        self._most_sums = 8 if top == FLOAT64_TOP else 2  # twice as many fit in the range
        self._vast = VAST if top == FLOAT64_TOP else 2**20

    def __call__(self, form: Expr, whole: Collection[Expr] = ()) -> Expr:
        """`form` in plain steps. The nodes in `whole` look after their own range."""
        return self._narrow(fold(form, self._bounded, {node: self._split(node) for node in whole}))

    def _split(self, x: Expr) -> Scaled:
        if x.op == "number":
            mantissa, exponent = math.frexp(nearest_float(x))
            return Scaled(number(mantissa), number(exponent), plain=x)
        if not x.variables:
            return Scaled(x, plain=x)
        exponent_of = _clipped(call("rint", self._exact("log2", abs(x))), self._limit)
        return Scaled(x * self._exact("exp2", -exponent_of), exponent_of, plain=x)

    def _narrow(self, x: Scaled) -> Expr:
        whole = x.exponent + x.vast * self._vast
        half = _clipped(call("rint", whole / 2), self._limit)
        rest = _clipped(whole - half, self._limit)
        return x.plain or x.mantissa * self._exact("exp2", half) * self._exact("exp2", rest)

    def _aligned(self, a: Scaled, b: Scaled) -> tuple[list[Expr], Expr]:
        """Both mantissas at the larger exponent, which a zero never sets, and whether it is b's."""
        lead = (a.vast - b.vast) * self._vast + (a.exponent - b.exponent)
        lead = select(call("eq", b.mantissa, 0), 0, select(call("eq", a.mantissa, 0), -1, lead))
        is_behind = call("lt", lead, 0)
        scale = self._exact("exp2", call("max", -abs(lead), -self._limit))
        scales = select(is_behind, scale, 1), select(is_behind, 1, scale)
        return [a.mantissa * scales[0], b.mantissa * scales[1]], is_behind

    def _bounded(self, node: Expr, args: list[Scaled]) -> Scaled:
        """A step whose mantissa is split again before it could leave the range."""
        x, counts = self._step(node, args), [arg.sums for arg in args]
        if x.plain or node.op == "exp":
            return x
        sums = sum(counts) if node.op in ("mul", "div") else max(counts)
        if (sums := sums + (node.op in ("add", "sub"))) <= self._most_sums:
            return x._replace(sums=sums)
        again = self._split(x.mantissa)
        return Scaled(again.mantissa, x.exponent + again.exponent, x.vast)

    def _step(self, node: Expr, args: list[Scaled]) -> Scaled:
        op = node.op
        if op in CONDITIONS:
            is_scaled = op in COMPARISONS and not all(x.plain for x in args)
            test = call(op, *(self._aligned(*args)[0] if is_scaled else map(self._narrow, args)))
            return Scaled(test, plain=test)
        if op not in SCALED_STEPS:
            return self._split(call(op, *map(self._narrow, args)) if args else node)
        a, b = args[0], args[-1]
        match op:
            case "neg" | "abs":
                return a._replace(
                    mantissa=call(op, a.mantissa), plain=a.plain and call(op, a.plain)
                )
            case "mul" | "div":
                joined = functools.partial(call, "add" if op == "mul" else "sub")
                exponents = joined(a.exponent, b.exponent), joined(a.vast, b.vast)
                return Scaled(call(op, a.mantissa, b.mantissa), *exponents)
            case "add" | "sub":
                terms, is_behind = self._aligned(a, b)
                return _chosen(is_behind, b, a)._replace(mantissa=call(op, *terms))
            case "select" if args[1].plain and b.plain:
                return self._split(select(a.mantissa, args[1].plain, b.plain))
            case "select":
                return _chosen(a.mantissa, args[1], b)
            case "sqrt":
                half = call("rint", a.exponent / 2)
                even = a.mantissa * self._exact("exp2", a.exponent - 2 * half)
                return Scaled(call(op, even), half, a.vast / 2)
            case "log":
                near_one = self._split(a.mantissa)
                shift = (a.exponent + near_one.exponent) * _LN2 + a.vast * (self._vast * _LN2)
                return self._split(call(op, a.plain) if a.plain else call(op, near_one[0]) + shift)
        return self._exp(self._narrow(a))

    def _exp(self, x: Expr) -> Scaled:
        is_finite = call("lt", abs(x), INF)
        units = select(is_finite, x / (self._vast * _LN2), 0)
        vast = call("trunc", units)
        k = call("rint", (units - vast) * self._vast)
        whole = k + vast * self._vast
        rest = _clipped(x - whole * number(LN2_HIGH) - whole * number(LN2_LOW), 1)
        rest = select(call("lt", abs(vast), NO_FRACTION), rest, 0)
        return Scaled(call("exp", select(is_finite, rest, x)), k, vast)


def _chosen(condition: Expr, a: Scaled, b: Scaled) -> Scaled:
    exponents = select(condition, a.exponent, b.exponent), select(condition, a.vast, b.vast)
    return Scaled(select(condition, a.mantissa, b.mantissa), *exponents)


def _clipped(x: Expr, limit: int) -> Expr:
    return call("min", call("max", x, -limit), limit)


def stored_slow_path(text: str, top: int) -> Evaluator:
    """The evaluator of a form that a standalone file stores, in scaled arithmetic."""
    return Evaluator([Scaler(top)(loads(text))])
