"""A quicker kernel for ordinary rows, with the conditions under which it must give way."""

from __future__ import annotations

from collections.abc import Sequence

from gen_ops.symbolic.expr import FALSE, NAN, ZERO, Expr, call, fold, postorder, rebuild
from gen_ops.symbolic.rows import Levels, Stage, computed

from ..graph.exponentials import is_dominated


def undominated(forms: Sequence[Expr]) -> tuple[list[Expr], list[Expr]]:
    """`forms` for a row that no entry dominates, and the conditions that this took to be false."""
    assumed: list[Expr] = []

    def visit(old: Expr, args: list[Expr]) -> Expr:
        node = rebuild(old, args)
        match node.op, node.args:
            case "and", (_, below) if below.op == "lt" and below.args[0].op == "row_sum":
                if node is is_dominated(below.args[0]):
                    assumed.append(node)
                    return FALSE
            case "eq", (_, other) if other is NAN:
                return FALSE
        return node

    known: dict[Expr, Expr] = {}
    return [fold(form, visit, known) for form in forms], assumed


def usual_values(stage: Stage, assumed: Sequence[Expr]) -> list[Expr] | None:
    """The stage's results and then its conditions, or None if there is nothing to gain.

    A gradient is multiplied without looking for a 0. That matters only where it makes a NaN.
    """
    levels = Levels(stage.per_row)

    def is_guard(node: Expr) -> bool:
        return node.op in ("times", "both") and levels.varies(node)

    def visit(node: Expr, args: list[Expr]) -> Expr:
        return args[0] * args[1] if is_guard(node) else rebuild(node, args)

    known: dict[Expr, Expr] = {}
    results = [fold(result, visit, known) for result in stage.results]
    unguarded = [
        levels.total(plain)
        for plain, guarded in zip(results, stage.results, strict=True)
        if any(map(is_guard, postorder([guarded])))
    ]
    total = sum(unguarded, ZERO)
    conditions = [*assumed, *([call("ne", total, total)] if unguarded else [])]
    return computed([*results, *conditions], levels) if conditions else None
