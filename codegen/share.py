"""Let a kernel compute `exp(-abs(x - y))` once, however each of its partials spells it.

No result changes by a bit: `y - x` is `-(x - y)` but for the sign of 0, and it is rewritten only
under a step that cannot see that sign.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gen_ops.symbolic.expr import ZERO, Expr, call, fold, postorder, rebuild

_EVEN = frozenset({"abs", "cos", "cosh"})
_BLIND = _EVEN | {"exp", "exp2", "erfc", "erfcx"}


def share_mirrored(roots: Sequence[Expr]) -> list[Expr]:
    differences = {node.args: node for node in postorder(roots) if node.op == "sub"}
    mirrored = {
        differences[b, a]: -node
        for (a, b), node in differences.items()
        if (b, a) in differences and a.digest < b.digest
    }

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if mirrored and node.op in _BLIND:
            args = [_up_to_zeros(arg, mirrored) for arg in args]
            if node.op in _EVEN and args[0].op == "neg":
                args = [-args[0]]
        return rebuild(node, args)

    known: dict[Expr, Expr] = {}
    return [fold(root, visit, known) for root in roots]


def _up_to_zeros(node: Expr, mirrored: Mapping[Expr, Expr]) -> Expr:
    if node.op == "neg":
        return -_up_to_zeros(node.args[0], mirrored)
    if node.op != "select" or node.args[0].op not in ("lt", "le"):
        return mirrored.get(node, node)
    condition, *sides = node.args
    low, high, yes, no = (
        part if part.op == "select" else _up_to_zeros(part, mirrored)
        for part in (*condition.args, *sides)
    )
    if ZERO not in (low, high) or yes is not -no:
        return node
    negative = low if high is ZERO else -high  # where the condition holds
    size = call("abs", -yes if yes.op == "neg" else yes)
    return -size if yes is negative else size if no is negative else node
