"""Partials of a formula as typed, in any array library. These serve the orders with no kernel.

Each standalone file holds a copy of `stored_partial` and of all that it uses, so none of that may
need more than the standard library.
"""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .calculus import partial_by
from .expr import (
    COMPARISONS,
    NAN,
    Expr,
    any_of,
    call,
    fold,
    loads,
    postorder,
    rebuild,
    select,
    value_only,
    variable,
)
from .primitives import PRIMITIVES
from .validity import not_real, tested_for_nan

_CONSTANTS = {"pi": math.pi, "inf": math.inf, "nan": math.nan}
_OPERATORS: Mapping[str, Callable[..., Any]] = {
    **COMPARISONS,
    **{op: getattr(operator, op) for op in ("add", "sub", "mul", "neg")},
    "div": operator.truediv,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
}


def expanded(root: Expr) -> Expr:
    """The value of `root` in the primitives that every target spells."""

    def visit(node: Expr, args: list[Expr]) -> Expr:
        expansion = PRIMITIVES[node.op].expansion if node.op in PRIMITIVES else None
        return expansion(*args) if expansion else rebuild(node, args)

    return fold(value_only(root), visit)


def nearest_float(node: Expr) -> float:
    """A `number` node as a float, infinite if it is too large for one."""
    try:
        return float(node.value)
    except OverflowError:
        return math.inf if node.value > 0 else -math.inf


class Evaluator:
    """Evaluates graphs in a given arithmetic, and drops each value after its last use."""

    def __init__(self, roots: Sequence[Expr]) -> None:
        self._roots, self._nodes = roots, postorder(roots)
        self._uses = Counter([*roots, *(arg for node in self._nodes for arg in node.args)])

    def __call__(
        self,
        variables: Callable[[str], Any],
        constants: Callable[[float], Any],
        functions: Callable[[str], Callable[..., Any] | None],
    ) -> list[Any]:
        """Where `functions` has none for a step, Python's own operator serves."""
        values: dict[Expr, Any] = {}
        left = self._uses.copy()
        for node in self._nodes:
            if node.op == "variable":
                values[node] = variables(node.name)
            elif node.op == "number" or node.op in _CONSTANTS:
                values[node] = constants(_CONSTANTS.get(node.op) or nearest_float(node))
            else:
                args = [values[arg] for arg in node.args]
                if node.op == "polygamma" and node.args[0].op == "number":
                    args[0] = nearest_float(node.args[0])  # a tracer would hide the order
                values[node] = (functions(node.op) or _OPERATORS[node.op])(*args)
            for arg in node.args:
                left[arg] -= 1
                if not left[arg]:
                    del values[arg]
        return [values[root] for root in self._roots]


def _with_true_tails(node: Expr, args: list[Expr]) -> Expr:
    """The usual slope of tanh, 1 - tanh**2, is 0 from 19 on. This one keeps its digits."""
    if node.op != "tanh":
        return rebuild(node, args)
    slope = 4 * call("sigmoid", 2 * args[0]) * call("sigmoid", -2 * args[0])
    return call("declared", rebuild(node, args), args[0], slope)


def guarded_partial(formula: Expr, wrt_names: Sequence[str]) -> Expr:
    """Any partial of `formula`, which is NaN wherever `formula` is."""
    result = partial_by(fold(formula, _with_true_tails), wrt_names)
    inputs = (variable(n) for n in dict.fromkeys(wrt_names) if n not in tested_for_nan(formula))
    unknown = [call("ne", x, x) for x in inputs]
    undefined = any_of([not_real(formula, {}, formula.variables), *unknown])
    return select(undefined, NAN, result)


def stored_partial(text: str, wrt_names: Sequence[str]) -> Evaluator:
    """The evaluator of one partial of a formula that a generated package stores."""
    return Evaluator([expanded(guarded_partial(loads(text), wrt_names))])
