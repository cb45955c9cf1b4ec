"""Run a form as the slow path does: by the rules of `gen_ops.symbolic.scaled`, but on arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.symbolic.expr import COMPARISONS, CONDITIONS, Expr
from gen_ops.symbolic.scaled import LN2_HIGH, LN2_LOW, SCALED_STEPS

from ..safety import with_tails
from .meter import Meter
from .simulate import Simulator, fold_taken

_LN2 = LN2_HIGH + LN2_LOW
_WIDEST_SHIFT = 4096  # takes any float out of the range
_LARGEST_EXPONENT = 2.0**1008
_STEPS_A_NODE = 3  # on the `Meter`


class _Scaled(NamedTuple):
    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, x: Array) -> _Scaled:
        mantissa, exponent = np.frexp(x)
        return cls(mantissa, exponent.astype(float))

    def shifted(self, down: Array | int = 0) -> Array:
        shift = np.fmax(np.fmin(self.exponent - down, _WIDEST_SHIFT), -_WIDEST_SHIFT)
        return np.asarray(np.ldexp(self.mantissa, shift.astype(np.int32)))


def slowly(form: Expr, names: Sequence[str], rows: Array) -> Array:
    floats = Simulator(names, rows, "float64")

    def step(node: Expr, args: list[Any]) -> Any:
        Meter.reading += _STEPS_A_NODE
        if node.op in COMPARISONS:
            return COMPARISONS[node.op](*_aligned(*args)[:2])
        if node.op in CONDITIONS:
            return floats.step(node, args)
        if node.op in SCALED_STEPS and node.variables:
            return _scaled_step(node.op, args, floats)
        return _Scaled.of(floats.step(node, [x.shifted() for x in args]))

    known: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        return np.asarray(fold_taken(with_tails(form), step, known, known).shifted())


def _aligned(a: _Scaled, b: _Scaled) -> tuple[Array, Array, Array]:
    """Both mantissas at the larger exponent, and that exponent. A zero never sets it."""
    top = np.maximum(*(np.where(x.mantissa, x.exponent, -_LARGEST_EXPONENT) for x in (a, b)))
    return a.shifted(top), b.shifted(top), top


def _scaled_step(op: str, args: Sequence[Any], floats: Simulator) -> _Scaled:
    a, b = args[0], args[-1]
    match op:
        case "select":
            return _Scaled(*(np.where(a, x, y) for x, y in zip(args[1], b, strict=True)))
        case "neg" | "abs":
            return _Scaled(floats.apply(op, [a.mantissa]), a.exponent)
        case "mul":
            return _Scaled(a.mantissa * b.mantissa, a.exponent + b.exponent)
        case "div":
            return _Scaled(a.mantissa / b.mantissa, a.exponent - b.exponent)
        case "add" | "sub":
            x, y, top = _aligned(a, b)
            return _Scaled(x + y if op == "add" else x - y, top)
        case "sqrt":
            half = np.rint(a.exponent / 2)
            return _Scaled(np.sqrt(a.shifted(2 * half)), half)
        case "log":
            whole = np.where(np.abs(a.exponent) < 900, 0, a.exponent)
            return _Scaled.of(floats.apply(op, [a.shifted(whole)]) + whole * _LN2)
    x = a.shifted()
    is_within = np.abs(x) < _LARGEST_EXPONENT
    k = np.where(is_within, np.rint(x / _LN2), 0)
    rest = np.clip(x - k * LN2_HIGH - k * LN2_LOW, -1, 1)
    return _Scaled(floats.apply(op, [np.where(is_within, rest, x)]), k)
