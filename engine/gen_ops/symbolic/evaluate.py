"""Evaluate an expression graph with NumPy. This serves the orders that have no kernel."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .expr import Expr
from .incomplete_gamma import _INCOMPLETE, _incomplete_gamma
from .plain import Evaluator, guarded_partial
from .plain import expanded as expanded
from .plain import nearest_float as nearest_float
from .primitives import PRIMITIVES, cot_derivative

_STRUCTURAL: Mapping[str, Callable[..., Any]] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "select": np.where,
    "pi": lambda: np.pi,
    "inf": lambda: np.inf,
    "nan": lambda: np.nan,
}
_MODULES = {"np": "numpy", "special": "scipy.special"}


@functools.cache
def numpy_function(op: str) -> Callable[..., Any]:
    if op in _STRUCTURAL:
        return _STRUCTURAL[op]
    if op in _INCOMPLETE:
        return functools.partial(_incomplete, _INCOMPLETE[op])
    module, name = PRIMITIVES[op].numpy.split(".")
    function: Callable[..., Any] = getattr(importlib.import_module(_MODULES[module]), name)
    return functools.partial(_reflected, function) if op == "polygamma" else function


def _incomplete(n: int, a: Any, x: Any) -> Any:
    wide = (np.asarray(value, np.float64) for value in (a, x))
    return _incomplete_gamma(n, next(wide), next(wide), np.arange(64.0), numpy_function)


def _reflected(polygamma: Callable[..., Any], order: Any, x: Any) -> Any:
    """SciPy would step through every integer from a negative `x` up to 0."""
    n = int(np.max(order, initial=1))
    x = np.where((x < 0) & (x == np.rint(x)), 0.0, x)  # every pole is like the one at 0
    right = polygamma(n, np.where(x < 0, 1 - x, x))
    cot = 1 / np.tan(np.pi * (x - np.rint(x)))
    pole = np.pi ** (n + 1) * np.polyval(cot_derivative(n)[::-1], cot)
    return np.where(x < 0, (-1) ** n * right - pole, right)


def evaluator(root: Expr) -> Callable[[Mapping[str, Any]], NDArray[Any]]:
    """A function from the variables' arrays to a fresh array of their common shape and dtype.

    It works in float64, because a form that was not stabilised needs the spare digits.
    """
    steps = Steps([expanded(root)])

    def run(arrays: Mapping[str, Any]) -> NDArray[Any]:
        shape = np.broadcast_shapes(*map(np.shape, arrays.values()))
        with np.errstate(all="ignore"):
            [value] = steps.run(arrays)
            return np.full(shape, value, np.result_type(*arrays.values(), 0.0))

    return run


class Steps(Evaluator):
    """Evaluates graphs in NumPy's float64."""

    def run(self, arrays: Mapping[str, Any], **functions: Callable[..., Any]) -> list[Any]:
        """`functions` are for the steps that are not primitives."""
        return self(
            lambda name: np.asarray(arrays[name], np.float64),
            float,
            lambda op: functions.get(op) or numpy_function(op),
        )


def evaluate(root: Expr, arrays: Mapping[str, Any]) -> NDArray[Any]:
    return evaluator(root)(arrays)


def plain_partial(
    formula: Expr, wrt_names: Sequence[str]
) -> Callable[[Mapping[str, Any]], NDArray[Any]]:
    """An evaluator of any partial of `formula`, which is NaN wherever `formula` is."""
    return evaluator(guarded_partial(formula, wrt_names))
