"""Fence the steps that XLA's algebraic simplifier would merge, undoing a stable form."""

from __future__ import annotations

from ..program import Argument, Constant, Operand, Program, Step, Temporary
from .printer import CALL

FENCE = "fence"
# For each step, the steps that XLA merges into it: (a/b)/c becomes a/(b*c), and so on.
_MERGED = {
    "div": {"div", "exp", "pow", "sqrt"},
    "log": {"exp", "pow", "sqrt"},
    "pow": {"exp", "pow"},
    "sqrt": {"mul"},
}
_ASSOCIATIVE = ({"add", "sub"}, {"mul", "div"})


def fenced(program: Program) -> Program:
    reads: list[frozenset[int]] = []

    def variables(operand: Operand) -> frozenset[int]:
        if isinstance(operand, Temporary):
            return reads[operand.position]
        return frozenset([operand.position] if isinstance(operand, Argument) else [])

    def source(operand: Operand) -> Step:
        return program.steps[operand.position] if isinstance(operand, Temporary) else Step("", ())

    def is_at_risk(outer: Step, side: int) -> bool:
        inner, other = source(outer.operands[side]), outer.operands[side - 1]
        if outer.op.startswith(CALL) or inner.op.startswith(CALL):
            return bool(inner.op)  # XLA sees both sides of a call, and this function does not
        if inner.op in _MERGED.get(outer.op, ()):
            return outer.op != "div" or inner.op == "div" or side == 1
        if outer.op == "mul" and inner.op == source(other).op == "exp":
            return True
        if not any({outer.op, inner.op} <= family for family in _ASSOCIATIVE):
            return False
        # XLA gathers constants, and under jit any of the variables may be one.
        a, b = map(variables, inner.operands)
        rest = map(variables, (other, *source(other).operands * (source(other).op == inner.op)))
        return any(not a <= b | c or not b <= a | c for c in rest)

    steps: list[Step] = []
    moved: dict[Operand, Operand] = {}

    def append(step: Step) -> Temporary:
        steps.append(step)
        return Temporary(len(steps) - 1)

    for position, step in enumerate(program.steps):
        operands = [moved.get(operand, operand) for operand in step.operands]
        for side, operand in enumerate(operands):
            if not isinstance(operand, Constant) and is_at_risk(step, side):
                operands[side] = append(Step(FENCE, (operand,)))
        reads.append(frozenset().union(*map(variables, step.operands)))
        moved[Temporary(position)] = append(Step(step.op, tuple(operands)))
    return Program(tuple(steps), tuple(moved.get(result, result) for result in program.results))
