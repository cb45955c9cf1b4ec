"""The stable formula in a form that a framework's own autodiff gets right at every order.

A framework multiplies the zero gradient of an unselected branch by that branch's slopes, which may
be NaN. So each step's arguments are frozen wherever its value goes unused.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from gen_ops.symbolic.expr import (
    FALSE,
    INF,
    ONE,
    TRUE,
    Expr,
    all_of,
    call,
    fold,
    postorder,
    rebuild,
    select,
)
from gen_ops.symbolic.rows import LENGTH, Levels, moving_nodes

from ..graph.conditions import unless_hidden

# Their slopes are finite whatever their arguments are.
_HARMLESS = ("add", "sub", "neg", "select", "row_sum")
_MOST_MULTIPLIED = 8


def differentiable(roots: Sequence[Expr], inputs: Collection[str], levels: Levels) -> list[Expr]:
    known: dict[Expr, Expr] = {}
    roots = [fold(root, _in_plain_steps, known) for root in roots]
    moving = moving_nodes(roots, inputs)
    used = _where_used(roots, moving, levels)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node not in moving:
            return node
        if node.op not in _HARMLESS and not _is_scaling(node):
            args = [
                select(used[node], new, call("stop_grad", new)) if old in moving else new
                for old, new in zip(node.args, args, strict=True)
            ]
        return rebuild(node, args)

    known = {}
    return [fold(root, visit, known) for root in roots]


def _in_plain_steps(node: Expr, args: list[Expr]) -> Expr:
    match node.op, args:
        case "same", (_, smooth):
            return smooth
        case "row_peak", (term,):
            return call("row_max", call("stop_grad", term))
        case "abs", (x,) if x.variables:  # JAX's has slope 1 at 0
            return x * call("sign", call("stop_grad", x))
        case "sigmoid", (x,) if x.variables:
            small = call("exp", select(call("lt", x, 0), x, -x))
            return select(call("lt", x, 0), small, 1) / (1 + small)
        case "expm1", (x,) if x.variables:  # its slope, taken as value + 1, has no tail
            return select(call("lt", x, -1), call("exp", x) - 1, call("expm1", x))
        case "pow", (x, p) if p.op == "number" and x.variables:
            return _power(x, p)
    return in_plain_products(node, args)


def in_plain_products(node: Expr, args: list[Expr]) -> Expr:
    if node.op == "masked":
        return unless_hidden(*args) * unless_hidden(*args[::-1])
    return rebuild(node, args)


def _power(base: Expr, exponent: Expr) -> Expr:
    """Small powers as products, whose high derivatives are not NaN at 0."""
    if exponent.value.denominator > 2 or abs(exponent.value) > _MOST_MULTIPLIED:
        return base**exponent
    product = call("sqrt", base) if exponent.value.denominator == 2 else ONE
    for _ in range(int(abs(exponent.value))):
        product *= base
    return product if exponent.value > 0 else 1 / product


def _is_scaling(node: Expr) -> bool:
    """By a finite constant. A param, or a function of one, may be infinite where it goes unused."""
    factors = node.args if node.op == "mul" else ()
    return any(a is LENGTH or (a.op == "number" and abs(a.value) < math.inf) for a in factors)


def _where_used(
    roots: Sequence[Expr], moving: Collection[Expr], levels: Levels
) -> dict[Expr, Expr]:
    used: dict[Expr, Expr] = defaultdict(lambda: FALSE, dict.fromkeys(roots, TRUE))
    for node in reversed(postorder(roots)):
        if node not in moving:
            continue
        if levels.varies(used[node]) and not levels.varies(node):
            used[node] = call("lt", 0, call("row_max", select(used[node], 1, 0)))
        for arg, condition in _reads(node):
            here = all_of([used[node], condition])
            used[arg] = _either(used[arg], here)
    return used


def _reads(node: Expr) -> Iterator[tuple[Expr, Expr]]:
    match node.op, node.args:
        case "select", (condition, chosen, otherwise):
            yield chosen, condition
            yield otherwise, call("not", condition)
        case "exp", (power,):
            yield power, call("ne", power, -INF)
        case _:
            yield from ((arg, TRUE) for arg in node.args)


def _either(a: Expr, b: Expr) -> Expr:
    return a if a is b else TRUE if a is call("not", b) else call("or", a, b)
