"""The largest of a row's probabilities, as the probability of its largest score.

Probabilities round to 1 and then tie. In `log(1 - max(sigmoid(z)))` that leaves no digit.
"""

from __future__ import annotations

import math

from gen_ops.symbolic.expr import Expr, call, fold, postorder, rebuild, substitute
from gen_ops.symbolic.primitives import LOGARITHMS
from gen_ops.symbolic.ranges import value_range

from .inners import narrows
from .machine import constant

# Each is defined everywhere, and flattens out on one side or both.
_DIRECTIONS = dict.fromkeys(("exp", "expm1", "sigmoid", "softplus", "tanh", "erf", "atan"), 1)
_DIRECTIONS["erfc"] = -1


def with_extreme_scores(root: Expr) -> Expr:
    """Only under a logarithm: elsewhere a tie does no harm, and an empty row must give `-inf`."""
    logged = set(postorder(node for node in postorder([root]) if node.op in LOGARITHMS))

    def visit(old: Expr, args: list[Expr]) -> Expr:
        for score in narrows(args)[args[0]][::-1] if old.op == "row_max" and old in logged else ():
            direction = fold(args[0], _direction, {score: 1.0})
            steps = {*postorder(args)}.difference(postorder([score]))
            if abs(direction) == 1 and any(step.op in _DIRECTIONS for step in steps):
                best = call("row_max", score) if direction > 0 else -call("row_max", -score)
                return substitute(args[0], {score: best})
        return rebuild(old, args)

    return fold(root, visit)


def _direction(node: Expr, args: list[float]) -> float:
    """1 if it rises with the score, -1 if it falls, 0 for a constant, and otherwise NaN."""
    if not node.variables:
        return 0
    match node.op, args:
        case "neg", [a]:
            return -a
        case "add" | "sub", [a, b] if a * (b := b if node.op == "add" else -b) >= 0:
            return a or b
        case "mul" | "div", [a, 0]:
            return a * _sign(node.args[1])
        case "mul", [0, b]:
            return b * _sign(node.args[0])
        case "div", [0, b] if value_range(node.args[1], {})[0] > 0:
            return -b * _sign(node.args[0])
        case op, [a] if op in _DIRECTIONS:
            return a * _DIRECTIONS[op]
    return math.nan


def _sign(factor: Expr) -> float:
    value = constant(factor) or math.nan
    return value / abs(value)
