"""Parts of a formula that are functions of one inner value, and how those behave at 0."""

from __future__ import annotations

import math
from collections.abc import Iterable

from gen_ops.symbolic import balls
from gen_ops.symbolic.expr import CONDITIONS, Expr, postorder, variable
from gen_ops.symbolic.primitives import PRIMITIVES

from .polynomial import whole

X = variable("x")  # of an atom
ARITHMETIC = ("add", "sub", "mul", "div", "neg")
NOT_ANALYTIC = {"abs", "sign", "min", "max", "floor", "ceil", "trunc", "rint", "mod"}
_HIGHEST_POWER = 16


def is_rational(node: Expr) -> bool:
    """Of the step itself."""
    return not (node.args and node.variables) or node.op in ARITHMETIC or whole(node) is not None


def is_elementwise(node: Expr) -> bool:
    """Of the step itself."""
    return node.op in PRIMITIVES or node.op in CONDITIONS or node.op == "select"


def narrows(roots: Iterable[Expr]) -> dict[Expr, tuple[Expr, ...]]:
    """For each node, the inner values that it is a function of alone, the innermost last."""
    found: dict[Expr, tuple[Expr, ...]] = {}
    for node in postorder(roots):
        chains = [(a,) * (a.op not in CONDITIONS) + found[a] for a in node.args if a.variables]
        others = list(map(set, chains[1:]))
        shared = (n for n in chains[0] if all(n in o for o in others)) if chains else ()
        found[node] = tuple(shared) if is_elementwise(node) else ()
    return found


def behaviour(function: Expr) -> tuple[int, bool]:
    """The power of x that it starts with at 0, and whether it is odd or even to match."""
    steps = {node.op for node in postorder([function])}
    if steps & {"select", *CONDITIONS, *NOT_ANALYTIC}:
        return 0, False

    def at(x: float) -> balls.Ball:
        return balls.smooth_value(function, {X: balls.ball(x)})

    with balls.precision(2048):
        growth = float(abs(at(2.0**-59) / at(2.0**-60)).log()) / math.log(2)
        power = round(growth) if abs(growth) < _HIGHEST_POWER else 0
        real = (x for x in (0.0123, 0.321, 0.777, 2.345, 12.3) if at(x).is_finite())
        tried = [abs(at(-x) / at(x) * (-1) ** (power % 2) - 1) < 2.0**-200 for x in real]
    return power, bool(tried) and all(tried)
