"""Cheaper forms of some primitives, for an argument that is known to lie between two bounds."""

from __future__ import annotations

import math
from collections.abc import Mapping

from gen_ops.symbolic.expr import Expr, call, number, select, substitute, variable
from gen_ops.symbolic.ranges import value_range

from ...program import Argument, Constant, Operand, Program, Temporary
from ..programs import needed

_NEGATIVE, _POSITIVE = {"negative": (-math.inf, 0)}, {"positive": (0, math.inf)}
# The last part of each form's name, and its bounds. Where two hold, the later is cheaper.
_FORMS: dict[str, Mapping[str, tuple[float, float]]] = {
    "exp": _NEGATIVE,
    "expm1": _NEGATIVE,
    "log1p": _POSITIVE | {"unit": (0, 1)},
    "erfc": _POSITIVE,
    "erfcx": _POSITIVE,
}


def narrow_forms(program: Program) -> dict[int, str]:
    """The function that can stand in for a step's own, by the step's position."""
    candidates = {i: step for i, step in enumerate(program.steps) if step.op in _FORMS}
    exprs: dict[Operand, Expr] = {}

    def expr(operand: Operand) -> Expr:
        if isinstance(operand, Argument):
            return variable(f"x{operand.position}")
        return number(operand.value) if isinstance(operand, Constant) else exprs[operand]

    for position in needed(program, [step.operands[0] for step in candidates.values()]):
        step = program.steps[position]
        operands = [expr(operand) for operand in step.operands]
        if step.op == "exp":
            operands = [_knowing_the_side(operands[0])]
        exprs[Temporary(position)] = call(step.op, *operands)

    forms = {}
    for position, step in candidates.items():
        low, high = value_range(_knowing_the_side(expr(step.operands[0])), {})
        for name, (lowest, highest) in _FORMS[step.op].items():
            if lowest <= low and high <= highest:
                forms[position] = f"{step.op}_{name}"
    return forms


def _knowing_the_side(node: Expr) -> Expr:
    """An equal expression whose bounds show that `2*x if x < 0 else -2*x` is never positive."""
    if node.op != "select" or node.args[0].op not in ("lt", "le"):
        return node
    condition, yes, no = node.args
    left, right = condition.args
    if left.variables and right.variables:
        return node
    tested, cut = (left, right) if left.variables else (right, left)
    below, above = call("min", tested, cut), call("max", tested, cut)
    if_yes, if_no = (below, above) if tested is left else (above, below)
    return select(condition, _bounded(yes, tested, if_yes), _bounded(no, tested, if_no))


def _bounded(node: Expr, tested: Expr, bounded: Expr) -> Expr:
    known = {tested: bounded}
    if tested.op == "sub":  # `b - a` is exactly `-(a - b)`, but for the sign of 0
        known[call("sub", *reversed(tested.args))] = call("neg", bounded)
    return substitute(node, known)
