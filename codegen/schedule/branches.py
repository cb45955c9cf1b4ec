"""A row kernel whose rare branches are real ones, for a GPU, which cannot give up on a row."""

from __future__ import annotations

from gen_ops.symbolic.expr import Expr, any_of, call, fold, postorder, rebuild
from gen_ops.symbolic.rows import REDUCTIONS, Levels, Stage, computed

from ..graph.conditions import shortened
from ..graph.machine import RARELY, step_cost, usual_steps
from .usual import without_rare_branches

_LEAST_SAVING = 40  # multiplications; a branch costs a test of each element, and registers


def with_branches(stage: Stage) -> list[Expr] | None:
    """The `marked_values` of a stage, or None if there is little to gain.

    A result or a reduction's term may be `branch(condition, full, usual)`, which is a `select`.
    """
    levels = Levels(stage.per_row)

    def own(node: Expr) -> tuple[Expr, ...]:
        return node.args if node.op == RARELY or levels.varies(node) else ()

    def work(*roots: Expr) -> int:
        return sum(step_cost(node) for node in postorder(roots, own) if own(node))

    def branched(root: Expr, is_stored: bool = False) -> Expr:
        known = {node: node for node in postorder([root], own) if not own(node)}
        usual = fold(root, without_rare_branches, known)
        marks = (node for node in usual_steps([root], own) if node.op == RARELY)
        condition = shortened(any_of(known[mark.args[0]] for mark in marks))
        # A result's branch may cost a long row a further pass, so it must save half.
        least = (left := work(usual, condition)) + max(left * is_stored, _LEAST_SAVING)
        gains = condition.variables and work(root) >= least
        return call("branch", condition, root, usual) if gains else root

    def visit(node: Expr, args: list[Expr]) -> Expr:
        return rebuild(node, list(map(branched, args)) if node.op in REDUCTIONS else args)

    known: dict[Expr, Expr] = {}
    results = tuple(branched(fold(result, visit, known), True) for result in stage.results)
    return None if results == stage.results else computed(results, levels)
