"""Run a form as the slow path does: by the rules of `gen_ops.symbolic.scaled`, but on arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.symbolic.expr import COMPARISONS, CONDITIONS, Expr
from gen_ops.symbolic.scaled import LN2_HIGH, LN2_LOW, NO_FRACTION, SCALED_STEPS, VAST

from ..safety import with_tails
from .meter import Meter
from .simulate import Simulator, fold_taken

_LN2 = LN2_HIGH + LN2_LOW
_WIDEST_SHIFT = 4096  # takes any float out of the range
_STEPS_A_NODE = 3  # on the `Meter`


class _Scaled(NamedTuple):
    mantissa: Array
    exponent: Array
    vast: Array

    @classmethod
    def of(cls, x: Array) -> _Scaled:
        mantissa, exponent = np.frexp(x)
        return cls(mantissa, exponent.astype(float), np.zeros(x.shape))

    def narrowed(self) -> Array:
        return _shifted(self.mantissa, self.exponent + self.vast * VAST)


def _shifted(x: Array, shift: Array) -> Array:
    shift = np.fmax(np.fmin(shift, _WIDEST_SHIFT), -_WIDEST_SHIFT)
    return np.asarray(np.ldexp(x, shift.astype(np.int32)))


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
        return _Scaled.of(floats.step(node, [x.narrowed() for x in args]))

    known: dict[Expr, Any] = {}
    with np.errstate(all="ignore"):
        return np.asarray(fold_taken(with_tails(form), step, known, known).narrowed())


def _aligned(a: _Scaled, b: _Scaled) -> tuple[Array, Array, Array]:
    """Both mantissas at the larger exponent, which a zero never sets, and whether it is b's."""
    lead = (a.vast - b.vast) * VAST + (a.exponent - b.exponent)
    lead = np.where(b.mantissa, np.where(a.mantissa, lead, -1), 0)
    x, y = _shifted(a.mantissa, np.minimum(lead, 0)), _shifted(b.mantissa, np.minimum(-lead, 0))
    return x, y, lead < 0


def _chosen(condition: Array, a: _Scaled, b: _Scaled) -> _Scaled:
    return _Scaled(*(np.where(condition, x, y) for x, y in zip(a, b, strict=True)))


def _scaled_step(op: str, args: Sequence[Any], floats: Simulator) -> _Scaled:
    a, b = args[0], args[-1]
    match op:
        case "select":
            return _chosen(*args)
        case "neg" | "abs":
            return _Scaled(floats.apply(op, [a.mantissa]), a.exponent, a.vast)
        case "mul":
            return _Scaled(a.mantissa * b.mantissa, a.exponent + b.exponent, a.vast + b.vast)
        case "div":
            return _Scaled(a.mantissa / b.mantissa, a.exponent - b.exponent, a.vast - b.vast)
        case "add" | "sub":
            x, y, is_behind = _aligned(a, b)
            return _chosen(is_behind, b, a)._replace(mantissa=x + y if op == "add" else x - y)
        case "sqrt":
            half = np.rint(a.exponent / 2)
            return _Scaled(np.sqrt(_shifted(a.mantissa, a.exponent - 2 * half)), half, a.vast / 2)
        case "log":
            whole = a.exponent + a.vast * VAST
            kept = np.where(np.abs(whole) < 900, whole, 0)
            shift = (a.exponent - kept) * _LN2 + a.vast * (VAST * _LN2)
            return _Scaled.of(floats.apply(op, [_shifted(a.mantissa, kept)]) + shift)
    x = a.narrowed()
    fraction, vast = np.modf(np.where(np.isfinite(x), x / (VAST * _LN2), 0))
    whole = (k := np.rint(fraction * VAST)) + vast * VAST
    rest = np.clip(x - whole * LN2_HIGH - whole * LN2_LOW, -1, 1)
    rest = np.where(np.abs(vast) < NO_FRACTION, rest, 0)
    return _Scaled(floats.apply(op, [np.where(np.isfinite(x), rest, x)]), k, vast)
