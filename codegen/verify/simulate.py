"""Run a form in simulated floating point, with a running estimate of its worst error.

Arithmetic is IEEE and every function is correctly rounded through ball arithmetic, so the outcome
is the same on every CPU. The estimate allows each primitive the error that a real target may have,
and adds independent errors in quadrature.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.balls import FUNCTIONS, ball, precision
from gen_ops.symbolic.evaluate import numpy_function
from gen_ops.symbolic.expr import CONDITIONS, Expr, call, fold
from gen_ops.symbolic.incomplete_gamma import _INCOMPLETE
from gen_ops.symbolic.primitives import PRIMITIVES
from gen_ops.symbolic.scaled import FLOAT64_TOP, Scaler

from ..graph.machine import ATOM, EXACT, MARKS, constant, decided, to_machine
from ..safety import with_tails
from .meter import Meter

IEEE = {name for name, p in PRIMITIVES.items() if p.error <= 0.5} | CONDITIONS | {"select"}
# The exact steps of scaled arithmetic. Any exponent near the true one gives the same result.
_SCALING: Mapping[str, Callable[[Array], Array]] = {
    "exact log2": lambda x: np.where((x > 0) & (x < np.inf), np.frexp(x)[1], np.log2(x)),
    "exact exp2": lambda k: np.ldexp(k * 0 + 1, np.fmax(np.fmin(k, 4096), -4096).astype(int)),
}
# Every library's float64 has these to within `_DOUBT` of their size.
_TRUSTED = {"exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "pow", "erf", "erfc", "erfcx"}
_TRUSTED |= {"sinh", "cosh", "tanh", "asinh", "atan", "atan2", "cbrt", "hypot"}
_DOUBT = 2.0**-38
_STEPS_A_NODE, _POINTS_A_STEP = 6, 40  # on the `Meter`
_FEW = 20  # points


class Outcome(NamedTuple):
    value: Array
    error: Array
    # The value, but after an overflow the smallest that the true one could be. Without it,
    # 1/(inf*1e-30) would pass for an accurate 0.
    least: Array


class Simulator:
    def __init__(self, names: Sequence[str], rows: Sequence[Row] | Array, dtype: str) -> None:
        table = np.array(rows, np.float64).reshape(len(rows), len(names))
        self.columns = {name: table[:, i].copy() for i, name in enumerate(names)}
        self.count, self.dtype = len(rows), dtype
        info = np.finfo(dtype)
        self.eps, self.tiny, self.largest = float(info.eps), float(info.tiny), float(info.max)
        self._values: dict[Expr, Array] = {}
        self._outcomes: dict[Expr, Outcome] = {}

    def value(self, form: Expr) -> Array:
        with np.errstate(all="ignore"):
            return fold(form, self._value, self._values)

    def outcome(self, form: Expr) -> Outcome:
        self.value(form)
        with np.errstate(all="ignore"):
            return fold(form, self._outcome, self._outcomes)

    def _value(self, node: Expr, args: list[Array]) -> Array:
        if node.op == "variable":
            return self.columns[node.name]
        if node.op in MARKS:
            return args[0]
        if node.op in _SCALING:
            Meter.reading += _STEPS_A_NODE
            return np.asarray(_SCALING[node.op](*args), np.float64)
        if not node.variables and node.op not in CONDITIONS:
            return self._round(np.full(self.count, constant(node)))
        return self._apply(node.op, args)

    def _apply(self, op: str, args: list[Array]) -> Array:
        result = np.asarray(numpy_function(op)(*args))
        if op not in IEEE:
            # Infinities, NaN and a 0 far past underflow are the same in every library.
            sizes = np.abs(args).max(axis=0)
            where = np.isfinite(result) & np.where(result == 0, sizes < 2000, sizes < np.inf)
            if self.dtype == "float32" and op in _TRUSTED:  # unless it is near a tie, any will do
                where &= self._round(result * (1 - _DOUBT)) != self._round(result * (1 + _DOUBT))
            points = np.transpose([arg[where] for arg in args])
            if len(args) == 1 and len(points) > _FEW:  # clamps and whole exponents repeat
                _, first, back = np.unique(points.view(np.int64), True, True)
                result[where] = _rounded(op, points[first], result[where][first])[back.ravel()]
            elif len(points):
                result[where] = _rounded(op, points, result[where])
        # Where subnormal numbers are flushed, this is 0*inf.
        if op == "mul" and np.count_nonzero(infinite := np.isinf(result)):
            result[infinite & (np.minimum(np.abs(args[0]), np.abs(args[1])) < self.tiny)] = np.nan
        return result if result.dtype == bool else self._round(result)

    def _round(self, values: Array) -> Array:
        return values if self.dtype == "float64" else values.astype(np.float32).astype(np.float64)

    def _outcome(self, node: Expr, args: list[Outcome]) -> Outcome:
        value = self._values[node]
        Meter.reading += _STEPS_A_NODE + self.count // _POINTS_A_STEP
        if node.op == ATOM:
            return args[0]._replace(error=_hypot(args[0].error, self._passed_on(*node.args)))
        if node.op == "select":
            taken, a, b = args
            error, least = (np.where(taken.value, a[k], b[k]) for k in (1, 2))
            return Outcome(value, error, least)
        if value.dtype == bool or node.op in ("variable", EXACT):
            return Outcome(value, np.zeros(self.count), value)
        if (exact := constant(node)) is not None:
            rounded = node.op != "number" or node.value != exact
            error = np.maximum(np.abs(value - exact), np.abs(value) * 2.0**-54 * rounded)
            least = np.clip(value, -self.largest, self.largest) if np.isfinite(exact) else value
            return Outcome(value, np.nan_to_num(error, posinf=0), least)
        error = _hypot(self._inherited(node, value, args), self._own(node, value, args))
        overflowed = np.isinf(value)
        for arg in args:
            overflowed |= np.isinf(arg.value)
        if not overflowed.any():
            return Outcome(value, error, value)
        bounds = [arg.least[overflowed] for arg in args]
        bound = self._apply(node.op, bounds)
        exactly_infinite = np.isinf(bounds).any(axis=0) | (np.array(bounds) == 0).any(axis=0)
        least = value.copy()
        bound = np.where(exactly_infinite, bound, np.clip(bound, -self.largest, self.largest))
        least[overflowed] = np.where(np.isinf(value[overflowed]), bound, value[overflowed])
        gap = np.abs(bound - value[overflowed]) + np.abs(bound) * self.eps
        error[overflowed] = np.where(np.isinf(value[overflowed]), 0, gap)
        return Outcome(value, error, least)

    def _passed_on(self, form: Expr, argument: Expr) -> Array:
        """What an atom makes of its argument's error, whose paths through the atom may cancel."""
        x, error, _ = self._outcomes[argument.args[0]]
        if not error.any():
            return error
        step = np.maximum(error, np.abs(x) * np.sqrt(self.eps))
        moved = fold(form, self._value, {argument: self._round(x + np.copysign(step, x))})
        change = np.abs(moved - self._values[form])
        return np.where(np.isfinite(change), _times(error, change / step), 0)

    def _own(self, node: Expr, value: Array, args: list[Outcome]) -> Array:
        size = np.abs(value)
        allowed = PRIMITIVES[node.op].error
        if not allowed:
            return np.zeros(self.count)
        scaling = node.op == "mul" and abs(np.frexp(constant(node.args[0]) or 0)[0]) == 0.5
        error: Array = size * (0 if scaling else allowed * self.eps)
        # Some targets flush subnormal numbers to zero.
        lost = size < self.tiny
        if node.op not in ("mul", "div"):
            lost &= size > 0
        for arg in args:
            lost &= (arg.value != 0) | (size > 0)
        error[lost] = size[lost] + self.tiny * self.eps
        return error

    def _inherited(self, node: Expr, value: Array, args: list[Outcome]) -> Array:
        size, (a, a_error, _), (b, b_error, _) = np.abs(value), args[0], args[-1]
        a, b = np.abs(a), np.abs(b)
        match node.op:
            case "add" | "sub":
                return _hypot(a_error, b_error)
            case "neg" | "abs":
                return a_error
            case "min" | "max":
                return _hypot(*((arg.value == value) * arg.error for arg in args))
            case "mul" if node.args[0] is node.args[1]:
                return _times(a_error, 2 * a + a_error)
            case "mul":
                return _hypot(_times(a_error, b + b_error), _times(b_error, a))
            case "div":
                return _over(_hypot(a_error, _times(b_error, size)), np.maximum(b - b_error, 0))
            case "sqrt":
                return _over(a_error, size + np.sqrt(a + a_error))
            case "log" | "log2" | "log10":
                return _over(a_error, np.maximum(a - a_error, 0))
            case "pow":
                log = np.minimum(
                    0.7 * np.abs(np.frexp(a)[1]) + 0.7, np.abs(a - 1) / np.minimum(a, 1)
                )
                by_base = _times(_over(a_error, np.maximum(a - a_error, 0)), b)
                error = _times(size, _hypot(by_base, _times(b_error, log)))
                # A base that underflowed to 0 hides a value that a small power would bring back.
                return np.where((a <= a_error) & (a_error > 0) & (b < 1), np.inf, error)
            case "sin" | "cos":
                slope = np.sqrt(np.maximum(1 - size * size, 0))
                # An angle's own rounding moves its sine and cosine together, just as a nearby
                # input would. The measure allows for that, and the simulated value shows it.
                slope = slope * (a_error > 4 * self.eps * a) + np.minimum(a_error / 2, 1)
                return np.fmin(_times(a_error, slope), 2)
            case "polygamma" if not (args[1].value < 0).any():
                return _times(_over(b_error, b), (a + 1) * size)  # a bound that needs no call
            case "erfcx":
                x = args[0].value
                return _times(a_error * size, np.where(x < 0, 1.2 - 2 * x, 1 / (x + 0.8)))
        parts = [
            _times(arg.error, np.abs(self.value(to_machine(slope(*node.args)))))
            for arg, slope in zip(args, PRIMITIVES[node.op].slopes, strict=True)
            if arg.error.any()
        ]
        return functools.reduce(_hypot, parts, np.zeros(self.count))


@functools.lru_cache(200)
def slow_path(form: Expr) -> Expr:
    """`form` in scaled float64 arithmetic, for a `Simulator`."""

    def exact(op: str, x: Expr) -> Expr:
        return call(f"exact {op}" if x.variables else op, x)

    return fold(Scaler(FLOAT64_TOP, exact)(with_tails(form)), decided)


def _rounded(op: str, points: Array, rough: Array) -> Array:
    function, listed = FUNCTIONS[op], points.tolist()
    if op in _INCOMPLETE:  # no ball reaches a large shape, and NumPy's last bits vary by CPU
        mantissa, exponent = np.frexp(rough)
        rough = np.ldexp(mantissa.astype(np.float32).astype(float), exponent)
    with precision(80):
        balls = [function(*map(ball, point)) for point in listed]
    for i, result in enumerate(balls):
        if result.rel_accuracy_bits() < 60:
            with precision(1200):
                result = function(*map(ball, listed[i]))
            balls[i] = result if result.is_finite() else rough[i]
    return np.array(list(map(float, balls)))


def _times(error: Array, factor: Array) -> Array:
    return np.where((error == 0) | (factor == 0), 0.0, error * factor)


def _over(error: Array, divisor: Array) -> Array:
    return np.where(error == 0, 0.0, error / divisor)


def _hypot(a: Array, b: Array) -> Array:
    """`np.hypot`, but from IEEE operations alone."""
    larger = np.maximum(a, b)
    ratio = np.fmin(np.minimum(a, b) / larger, 1)
    result: Array = larger * np.sqrt(1 + ratio * ratio)
    return result
