"""Evaluate an expression graph with NumPy. This serves the orders that have no kernel."""

from __future__ import annotations

import functools
import importlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .calculus import differentiate
from .expr import NAN, Expr, any_of, call, fold, postorder, rebuild, select, value_only, variable
from .primitives import PRIMITIVES, cot_derivative
from .validity import not_real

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
    module, name = PRIMITIVES[op].numpy.split(".")
    function: Callable[..., Any] = getattr(importlib.import_module(_MODULES[module]), name)
    return functools.partial(_reflected, function) if op == "polygamma" else function


def _reflected(polygamma: Callable[..., Any], order: Any, x: Any) -> Any:
    """SciPy would step through every integer from a negative `x` up to 0."""
    n = int(np.max(order, initial=1))
    x = np.where((x < 0) & (x == np.rint(x)), 0.0, x)  # every pole is like the one at 0
    right = polygamma(n, np.where(x < 0, 1 - x, x))
    cot = 1 / np.tan(np.pi * (x - np.rint(x)))
    pole = np.pi ** (n + 1) * np.polyval(cot_derivative(n)[::-1], cot)
    return np.where(x < 0, (-1) ** n * right - pole, right)


def expanded(root: Expr) -> Expr:
    """The value of `root` in the primitives that every target spells."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        expansion = PRIMITIVES[node.op].expansion if node.op in PRIMITIVES else None
        return expansion(*args) if expansion else rebuild(node, args)

    return fold(value_only(root), visit)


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


class Steps:
    """Evaluates graphs in float64, and drops each array after its last use."""

    def __init__(self, roots: Sequence[Expr]) -> None:
        self._roots, self._nodes = roots, postorder(roots)
        self._uses = Counter([*roots, *(arg for node in self._nodes for arg in node.args)])

    def run(self, arrays: Mapping[str, Any], **functions: Callable[..., Any]) -> list[Any]:
        """`functions` are for the steps that are not primitives."""
        values: dict[Expr, Any] = {}
        left = self._uses.copy()
        for node in self._nodes:
            if node.op == "variable":
                values[node] = np.asarray(arrays[node.name], np.float64)
            elif node.op == "number":
                values[node] = nearest_float(node)
            else:
                function = functions.get(node.op) or numpy_function(node.op)
                values[node] = function(*(values[arg] for arg in node.args))
            for arg in node.args:
                left[arg] -= 1
                if not left[arg]:
                    del values[arg]
        return [values[root] for root in self._roots]


def nearest_float(node: Expr) -> float:
    """A `number` node as a float, infinite if it is too large for one."""
    if abs(node.value) >= 2**1024 - 2**970:
        return np.inf if node.value > 0 else -np.inf
    return float(node.value)


def evaluate(root: Expr, arrays: Mapping[str, Any]) -> NDArray[Any]:
    return evaluator(root)(arrays)


def _with_true_tails(node: Expr, args: list[Expr]) -> Expr:
    """The usual slope of tanh, 1 - tanh**2, is 0 from 19 on. This one keeps its digits."""
    if node.op != "tanh":
        return rebuild(node, args)
    slope = 4 * call("sigmoid", 2 * args[0]) * call("sigmoid", -2 * args[0])
    return call("declared", rebuild(node, args), args[0], slope)


def plain_partial(
    formula: Expr, wrt_names: Sequence[str]
) -> Callable[[Mapping[str, Any]], NDArray[Any]]:
    """An evaluator of any partial of `formula`, which is NaN wherever `formula` is."""
    partial = functools.reduce(differentiate, wrt_names, fold(formula, _with_true_tails))
    inputs = map(variable, dict.fromkeys(wrt_names))
    unknown = [call("ne", x, x) for x in inputs]
    undefined = any_of([not_real(formula, {}, formula.variables), *unknown])
    return evaluator(select(undefined, NAN, partial))
