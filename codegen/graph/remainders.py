"""A sum less some of its own terms, as the sum of the others.

In `log(sum(exp(z)) - exp(z[label]))` nothing is left of the others once the label's term dominates.
"""

from __future__ import annotations

from gen_ops.symbolic.expr import (
    ONE,
    ZERO,
    Expr,
    call,
    fold,
    postorder,
    rebuild,
    select,
    substitute,
)
from gen_ops.symbolic.rows import REDUCTIONS, Levels

from .distances import is_normalised


def with_remainders(root: Expr, levels: Levels) -> Expr:
    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        if node.op == "sub" and not levels.varies(node):
            whole, part = args
            for row, others in _splits(part):
                is_all = whole is ONE and part.op == "row_sum" and is_normalised(row)
                if is_all or whole is call("row_sum", row):
                    return call("row_sum", others)
        return node

    return fold(root, visit)


def _splits(part: Expr) -> list[tuple[Expr, Expr]]:
    """Each row of whose sum `part` may be a part, with the terms that it leaves."""
    if part.op == "row_sum":
        match part.args[0].op, part.args[0].args:
            case "select", (condition, a, b) if ZERO in (a, b):
                return [(a + b, select(condition, b, a))]
            case "mul", (a, b):
                return [(a, (1 - b) * a), (b, (1 - a) * b)]
    outside = postorder([part], lambda node: () if node.op in REDUCTIONS else node.args)
    ends = [node for node in outside if node.op in REDUCTIONS]
    labels = {node.args[1] for node in ends if node.op == "pick"}
    if len(labels) != 1:
        return []
    row = substitute(part, {node: node.args[0] if node.op == "pick" else node for node in ends})
    return [(row, select(call("ne", call("one_hot", *labels), 0), 0, row))]
