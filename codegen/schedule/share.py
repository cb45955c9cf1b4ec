"""Give `-abs(u)` one short spelling, so that a kernel computes `exp(-abs(u))` once and cheaply.

No result changes by a bit: `y - x` is `-(x - y)`, and `u if u < 0 else -u` is `-abs(u)`, but for
the sign of 0, and they are rewritten only under a step that cannot see that sign.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from gen_ops.symbolic.expr import ZERO, Expr, fold, postorder, rebuild

_EVEN = frozenset({"abs", "cos", "cosh"})
_BLIND = _EVEN | {"exp", "exp2", "erfc", "erfcx"}


def share_magnitudes(roots: Sequence[Expr]) -> list[Expr]:
    differences = {node.args: node for node in postorder(roots) if node.op == "sub"}
    mirrored = {
        differences[b, a]: -node
        for (a, b), node in differences.items()
        if (b, a) in differences and a.digest < b.digest
    }
    # expm1 sees the sign of 0, and shares most of its work with an exp of the very same argument.
    kept = {node.args for node in postorder(roots) if node.op == "expm1"}

    def visit(node: Expr, args: list[Expr]) -> Expr:
        if node.op in _BLIND and node.args not in kept:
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
    sign = _sign_against(yes, low if high is ZERO else -high)
    size = abs(-yes if yes.op == "neg" else yes)
    return node if not sign else -size if sign > 0 else size


def _sign_against(node: Expr, base: Expr) -> int:
    """1 if `node` is a positive multiple of `base`, -1 if a negative one, and otherwise 0."""
    sign = 1
    while node not in (base, -base):
        if node.op != "neg" and not (node.op == "mul" and node.args[0].value):
            return 0
        sign *= -1 if node.op == "neg" or node.args[0].value < 0 else 1
        node = node.args[-1]
    return sign if node is base else -sign
