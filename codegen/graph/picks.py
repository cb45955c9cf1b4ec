"""Read a label's entry from the row that is summed, so that the sum's shift can cancel against it.

In `logsumexp(f(z)) - f(z[label])` the second term is an entry of the first one's row. So is
`z[label]` in `logsumexp(z if keep else -inf) - z[label]`, unless the label is masked.
"""

from __future__ import annotations

from gen_ops.symbolic.expr import CONDITIONS, Expr, call, fold, postorder, rebuild, select, spine
from gen_ops.symbolic.rows import Levels

from .inners import is_elementwise


def with_picked_rows(root: Expr, levels: Levels) -> Expr:
    def picked(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        labels = {arg.args[1] for arg in node.args if arg.op == "pick"}
        if len(labels) != 1 or not is_elementwise(node) or node.op in CONDITIONS:
            return node
        row = rebuild(node, [arg.args[0] if arg.op == "pick" else arg for arg in node.args])
        return call("pick", row, *labels) if row in steps and not levels.varies(node) else node

    def unmasked(old: Expr, args: list[Expr]) -> Expr:
        if (node := rebuild(old, args)).op != "pick" or node.args[0] in rows:
            return node
        found = (_unless_masked(node, row, levels) for row in rows)
        return next(filter(None, found), node)

    steps = set(filter(levels.varies, postorder(_powers(root))))
    root = fold(root, picked)
    rows = list(filter(levels.varies, spine(_powers(root), "mul", "div", "neg")))
    return fold(root, unmasked)


def _powers(root: Expr) -> list[Expr]:
    return [node.args[0] for node in postorder([root]) if node.op == "exp"]


def _unless_masked(typed: Expr, row: Expr, levels: Levels) -> Expr | None:
    """The entry `typed`, read from `row` if that is its own row with a mask or a bias."""
    source, label = typed.args
    entry = call("pick", row, label)
    match row.op, row.args:
        case "select", (test, a, b) if source in (a, b) and levels.varies(test):
            is_kept = call("eq", call("pick", select(test, 1, 0), label), int(source is a))
            return select(is_kept, entry, typed)
        case "add" | "sub", (a, b) if source is a or (source is b and row.op == "add"):
            if not levels.varies(other := b if source is a else a):
                return None
            bias = call("pick", other, label)
            unbiased = entry - bias if row.op == "add" else entry + bias
            return select(call("eq", bias, 0), unbiased, typed)
    return None
