"""A sum less some of its own terms, as the sum of the others.

In `log(sum(exp(z)) - exp(z[label]))` nothing is left of the others once the label's term dominates.
"""

from __future__ import annotations

from collections.abc import Collection

from gen_ops.symbolic.expr import (
    INF,
    ONE,
    ZERO,
    Expr,
    call,
    fold,
    number,
    postorder,
    rebuild,
    select,
    spine,
    substitute,
)
from gen_ops.symbolic.primitives import exp
from gen_ops.symbolic.rows import REDUCTIONS, Levels, is_rowwise

from .distances import is_normalised
from .machine import RARELY
from .shares import NEARLY_ALL, as_a_ratio


def with_remainders(root: Expr, levels: Levels) -> Expr:
    """`1 - share` stays as typed unless the share is near 1. For a small one it is the slopes of
    the others that would cancel."""

    def visit(old: Expr, args: list[Expr]) -> Expr:
        if levels.varies(node := rebuild(old, args)):
            return node
        match node.op, args:
            case "sub", [one, rest] if one is ONE and rest.op == "sub" and rest.args[0] is ONE:
                return rest.args[1]  # as in a noisy OR
            case "sub", [one, share] if one is ONE:
                part, whole = _over(share)
                if part.op == "row_sum" and (others := _remainder(whole, part)):
                    return select(call("lt", NEARLY_ALL, share), others / whole, node)
            case "sub", [whole, part]:
                return _remainder(whole, part) or node
            case "log", [x] if x.op == "select" and _is_nearly_all(x.args[0]):
                return select(x.args[0], *(call("log", side) for side in x.args[1:]))
        return node

    return fold(root, visit)


def with_shares_near_one(root: Expr, levels: Levels, inputs: Collection[str]) -> Expr:
    """A rare branch for where a model is nearly sure and right, and its loss would round to 0."""

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if levels.varies(node):
            return _beside_a_label(node, inputs) or node
        if _is_nearly_all(node):  # only now, since the trial of a stretch takes no mark
            return call(RARELY, node)
        sides = as_a_ratio(node) if node.op == "sub" else _over(*args) if node.op == "log" else ()
        for sign, (part, whole) in ((1, sides), (-1, sides[::-1])) if sides else ():
            masked_out = _remainder(whole, part) if _is_masked(part, inputs) else None
            if rest := masked_out or _other_term(whole, part):
                is_near = call(RARELY, call("lt", abs(node), 1 - NEARLY_ALL))
                return select(is_near, sign * call("log1p", -(rest / whole)), node)
        return node

    return fold(root, visit)


def _over(share: Expr) -> tuple[Expr, ...]:
    return share.args if share.op == "div" else (share, ONE)


def _is_nearly_all(test: Expr) -> bool:
    return test.op == "lt" and test.args[0] is NEARLY_ALL and is_rowwise([test])


def _beside_a_label(node: Expr, inputs: Collection[str]) -> Expr | None:
    """`softmax(z) - y`, as in a Brier score, through the `1 - p` that keeps its digits."""
    for sign, (p, y) in ((1, node.args), (-1, node.args[::-1])) if node.op == "sub" else ():
        if is_normalised(p) and p.args[0].op == "exp" and y.variables.isdisjoint(inputs):
            is_near = call(RARELY, call("lt", NEARLY_ALL, p))
            return select(is_near, sign * ((1 - y) - (1 - p)), node)
    return None


def _other_term(whole: Expr, part: Expr) -> Expr | None:
    """What was added to the sum `part`, or to each of its terms."""
    if part.op != "row_sum":
        return None
    total, own = (whole.args[0], part.args[0]) if whole.op == "row_sum" else (whole, part)
    if total.op != "add" or own not in total.args:
        return None
    other = total.args[total.args[0] is own]
    return other if total is whole else call("row_sum", other)


def _is_masked(total: Expr, inputs: Collection[str]) -> bool:
    """A learned factor is no mask, but a value that is seldom 1."""
    steps = spine(total.args if total.op == "row_sum" else (), "mul", "exp")
    return any(n.op == "select" or n.variables.isdisjoint(inputs) for n in steps)


def _remainder(whole: Expr, part: Expr) -> Expr | None:
    for row, others in _splits(part):
        is_all = whole is ONE and part.op == "row_sum" and is_normalised(row)
        if is_all or whole is call("row_sum", row):
            return call("row_sum", others)
    return None


def _splits(part: Expr) -> list[tuple[Expr, Expr]]:
    """Each row of whose sum `part` may be a part, with the terms that it leaves."""
    if part.op == "row_sum":
        match part.args[0].op, part.args[0].args:
            case "select", (condition, a, b) if ZERO in (a, b):
                return [(a + b, select(condition, b, a))]
            case "exp", (choice,) if choice.op == "select" and -INF in choice.args:
                condition, a, b = choice.args
                return [(exp(b if a is -INF else a), exp(select(condition, b, a)))]
            case "mul", (a, b):
                return [(a, (1 - b) * a), (b, (1 - a) * b)]
            case "pow", (a, power) if power is number(2):
                return [(a, (1 - a) * a)]
    outside = postorder([part], lambda node: () if node.op in REDUCTIONS else node.args)
    ends = [node for node in outside if node.op in REDUCTIONS]
    labels = {node.args[1] for node in ends if node.op == "pick"}
    if len(labels) != 1:
        return []
    row = substitute(part, {node: node.args[0] if node.op == "pick" else node for node in ends})
    return [(row, select(call("ne", call("one_hot", *labels), 0), 0, row))]
