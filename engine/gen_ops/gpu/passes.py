"""Which pass along a long row gives each reduction."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..symbolic.expr import Expr, fold, postorder, rebuild
from .maths import REDUCTIONS, SELECT


def in_passes(roots: Sequence[Expr]) -> list[list[Expr]]:
    """Each pass has the reductions that need only those of earlier ones."""
    depths: dict[Expr, int] = {}
    for root in roots:
        fold(root, lambda node, args: max(args, default=0) + (node.op in REDUCTIONS), depths)
    found = [node for node in postorder(roots) if node.op in REDUCTIONS]
    count = max(depths.values(), default=0)
    return [[node for node in found if depths[node] == k + 1] for k in range(count)]


def without(
    late: Sequence[Expr], roots: Sequence[Expr], varies: Callable[[Expr], bool]
) -> tuple[Expr | None, Sequence[Expr]]:
    """A test of an entry, and what `roots` are where it fails, if they need none of `late` there.

    A softmax's gradient needs its last sum only at the largest entry. So the pass that takes the
    sum can store all the others, and only that entry's block is read again.
    """
    gates: set[Expr] = set()

    def visit(node: Expr, args: list[Expr | None]) -> Expr | None:
        if node.op == SELECT and not args[1] and args[2] and args[0] is node.args[0]:
            gates.update(filter(varies, node.args[:1]))
            return args[2] if varies(node.args[0]) else None
        return None if None in args else rebuild(node, list(filter(None, args)))

    # The other reductions are known by then, and stay as they are.
    known: dict[Expr, Expr | None] = {n: n for n in postorder(roots) if n.op in REDUCTIONS}
    known |= dict.fromkeys(late)
    early = [fold(root, visit, known) for root in roots]
    if None in early or len(gates) != 1:
        return None, roots
    return gates.pop(), list(filter(None, early))
