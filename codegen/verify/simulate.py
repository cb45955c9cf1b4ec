"""Run a form in simulated floating point, with a running estimate of its worst error.

Arithmetic is IEEE and every function is correctly rounded through ball arithmetic, so the outcome
is the same on every CPU. The estimate allows each primitive the error that a real target may have,
and adds independent errors in quadrature.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.balls import FUNCTIONS, ball, precision
from gen_ops.symbolic.evaluate import numpy_function
from gen_ops.symbolic.expr import CONDITIONS, Expr
from gen_ops.symbolic.incomplete_gamma import _INCOMPLETE
from gen_ops.symbolic.primitives import PRIMITIVES

from ..graph.machine import ATOM, EXACT, MARKS, RARELY, constant, to_machine
from .meter import Meter

T = TypeVar("T")
IEEE = {name for name, p in PRIMITIVES.items() if p.error <= 0.5} | CONDITIONS | {"select"}
_UNROUNDED = CONDITIONS | {"select", "neg", "abs", "min", "max", "rint"}
_ERRORLESS = CONDITIONS | {"variable", EXACT, RARELY}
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
        self._exact = np.zeros(self.count)  # the error of whatever has none

    def value(self, form: Expr) -> Array:
        if form in self._values:
            return self._values[form]
        with np.errstate(all="ignore"):
            return fold_taken(form, self.step, self._values, self._values)

    def outcome(self, form: Expr) -> Outcome:
        self.value(form)
        with np.errstate(all="ignore"):
            return fold_taken(form, self._outcome, self._outcomes, self._values, _ERRORLESS)

    def step(self, node: Expr, args: list[Array]) -> Array:
        if node.op == "variable":
            return self.columns[node.name]
        if node.op in MARKS:
            return args[0]
        if node.op in _UNROUNDED:
            return np.asarray(numpy_function(node.op)(*args))
        if not node.variables:
            return self._round(np.full(self.count, constant(node)))
        return self.apply(node.op, args)

    def apply(self, op: str, args: list[Array]) -> Array:
        result = np.asarray(numpy_function(op)(*args))
        if op not in IEEE:
            # Infinities, NaN and a 0 far past underflow are the same in every library.
            sizes = functools.reduce(np.maximum, map(np.abs, args))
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
        return self._round(result)

    def _round(self, values: Array) -> Array:
        return values if self.dtype == "float64" else values.astype(np.float32).astype(np.float64)

    def _outcome(self, node: Expr, args: list[Outcome]) -> Outcome:
        value = self._values[node]
        Meter.reading += _STEPS_A_NODE + self.count // _POINTS_A_STEP
        if node.op == ATOM:
            # A subnormal argument is flushed once or never, so `expm1(x)/x` keeps its digits.
            is_subnormal = np.abs(self.value(node.args[1])) < self.tiny
            own = np.where(is_subnormal, np.abs(value) * self.eps, args[0].error)
            return args[0]._replace(error=self._both(own, self._passed_on(*node.args)))
        if node.op == "select":
            taken, a, b = args
            error, least = (np.where(taken.value, a[k], b[k]) for k in (1, 2))
            return Outcome(value, error, least)
        if node.op in _ERRORLESS:
            return Outcome(value, self._exact, value)
        if not node.variables:
            return self._of_a_constant(node, value)
        error = self._both(self._inherited(node, value, args), self._own(node, value, args))
        overflowed = np.isinf(value)
        for arg in args:
            overflowed |= np.isinf(arg.value)
        if not (places := overflowed.nonzero()[0]).size:
            return Outcome(value, error, value)
        got, bounds = value[places], [arg.least[places] for arg in args]
        bound, is_infinite = self.apply(node.op, bounds), np.isinf(got)
        is_exact = functools.reduce(np.logical_or, (np.isinf(x) | (x == 0) for x in bounds))
        bound = np.where(is_exact, bound, bound.clip(-self.largest, self.largest))
        least, error = value.copy(), error.copy()
        least[places] = np.where(is_infinite, bound, got)
        error[places] = np.where(is_infinite, 0, np.abs(bound - got) + np.abs(bound) * self.eps)
        return Outcome(value, error, least)

    def _of_a_constant(self, node: Expr, value: Array) -> Outcome:
        exact, got = constant(node) or 0.0, float(value[0]) if self.count else 0.0
        if not math.isfinite(got):
            least = np.clip(value, -self.largest, self.largest) if math.isfinite(exact) else value
            return Outcome(value, self._exact, least)
        is_rounded = node.op != "number" or node.value != exact
        error = max(abs(got - exact), abs(got) * 2.0**-54 * is_rounded)
        return Outcome(value, self._exact + error if error else self._exact, value)

    def _both(self, a: Array, b: Array) -> Array:
        """Independent errors together."""
        return a if b is self._exact else b if a is self._exact else _hypot(a, b)

    def _times(self, error: Array, factor: Array) -> Array:
        return error if error is self._exact else np.fmax(error * factor, 0)  # 0*inf is 0

    def _over(self, error: Array, divisor: Array) -> Array:
        return error if error is self._exact else np.where(error == 0, 0.0, error / divisor)

    def _passed_on(self, form: Expr, argument: Expr) -> Array:
        """What an atom makes of its argument's error, whose paths through the atom may cancel."""
        x, error, _ = self.outcome(argument.args[0])
        if not error.any():
            return self._exact
        step = np.maximum(error, np.abs(x) * np.sqrt(self.eps))
        moved = {argument: self._round(x + np.copysign(step, x))}
        change = np.abs(fold_taken(form, self.step, moved, moved) - self._values[form])
        return np.where(np.isfinite(change), self._times(error, change / step), 0)

    def _own(self, node: Expr, value: Array, args: list[Outcome]) -> Array:
        if not (allowed := PRIMITIVES[node.op].error):
            return self._exact
        size = np.abs(value)
        scaling = node.op == "mul" and abs(math.frexp(constant(node.args[0]) or 0)[0]) == 0.5
        error: Array = size * (0 if scaling else allowed * self.eps)
        # Some targets flush subnormal numbers to zero.
        if not np.count_nonzero(lost := size < self.tiny):
            return error
        if node.op not in ("mul", "div"):
            lost &= size > 0
        for arg in args:
            lost &= (arg.value != 0) | (size > 0)
        error[lost] = size[lost] + self.tiny * self.eps
        return error

    def _inherited(self, node: Expr, value: Array, args: list[Outcome]) -> Array:
        (a, a_error, _), (b, b_error, _) = args[0], args[-1]
        _both, _times, _over = self._both, self._times, self._over
        if node.op in ("neg", "abs") or a_error is b_error is self._exact:
            return a_error
        if node.op in ("add", "sub"):
            return _both(a_error, b_error)
        size, a, b = np.abs(value), np.abs(a), np.abs(b)
        match node.op:
            case "min" | "max":
                return _hypot(*((arg.value == value) * arg.error for arg in args))
            case "mul" if node.args[0] is node.args[1]:
                return _times(a_error, 2 * a + a_error)
            case "mul":
                return _both(_times(a_error, b + b_error), _times(b_error, a))
            case "div":
                return _over(_both(a_error, _times(b_error, size)), np.maximum(b - b_error, 0))
            case "sqrt":
                return _over(a_error, size + np.sqrt(a + a_error))
            case "log" | "log2" | "log10":
                return _over(a_error, np.maximum(a - a_error, 0))
            case "pow":
                log = np.minimum(
                    0.7 * np.abs(np.frexp(a)[1]) + 0.7, np.abs(a - 1) / np.minimum(a, 1)
                )
                by_base = _times(_over(a_error, np.maximum(a - a_error, 0)), b)
                error = _times(_both(by_base, _times(b_error, log)), size)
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
        return functools.reduce(_both, parts, self._exact)


def fold_taken(
    root: Expr,
    visit: Callable[[Expr, list[T]], T],
    known: dict[Expr, T],
    values: Mapping[Expr, Array],
    leaves: Container[str] = (),
) -> T:
    """`fold`, but not into `leaves`, nor into the side of a select that no point takes."""
    stack = [] if root in known else [root]
    while stack:
        node = stack[-1]
        needed, args = () if node.op in leaves else node.args, []
        if node.op == "select" and needed[0] in values:
            taken = np.count_nonzero(holds := values[needed[0]])
            needed = needed[1:2] if taken == holds.size else needed if taken else needed[2:]
        for arg in needed:
            if arg not in known:
                stack.append(arg)
                break
            args.append(known[arg])
        else:
            is_one_side = node.op == "select" and len(args) == 1
            known[stack.pop()] = args[0] if is_one_side else visit(node, args)
    return known[root]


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


def _hypot(a: Array, b: Array) -> Array:
    """`np.hypot`, but from IEEE operations alone."""
    larger = np.maximum(a, b)
    ratio = np.fmin(np.minimum(a, b) / larger, 1)
    result: Array = larger * np.sqrt(1 + ratio * ratio)
    return result
