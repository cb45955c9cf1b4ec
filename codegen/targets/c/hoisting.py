"""Which steps of a program can leave the loop, because they depend on params alone."""

from __future__ import annotations

from collections.abc import Iterable

from gen_ops.symbolic.primitives import PRIMITIVES

from ...program import Argument, Constant, Operand, Program, Temporary
from ..programs import needed

_MOST_HOISTED = 16  # the run time's limit
_WORTH_HOISTING = 4  # multiplications; anything cheaper costs as much to load


def hoistable(program: Program, first_param: int) -> list[Temporary]:
    """The costliest steps that depend on params alone and feed a step that does not."""
    invariant: set[Operand] = set()
    frontier = list(program.results)
    for position, step in enumerate(program.steps):
        fixed = all(
            operand in invariant
            or isinstance(operand, Constant)
            or (isinstance(operand, Argument) and operand.position >= first_param)
            for operand in step.operands
        )
        if fixed:
            invariant.add(Temporary(position))
        else:
            frontier += step.operands
    savings = {
        value: cost(program, needed(program, [value]))
        for value in frontier
        if isinstance(value, Temporary) and value in invariant
    }
    worthwhile = [value for value, saving in savings.items() if saving >= _WORTH_HOISTING]
    chosen = sorted(worthwhile, key=lambda value: -savings[value])[:_MOST_HOISTED]
    return sorted(chosen, key=lambda value: value.position)


def cost(program: Program, positions: Iterable[int]) -> int:
    ops = [program.steps[position].op.removesuffix("_near") for position in positions]
    return sum(PRIMITIVES[op].cost if op in PRIMITIVES else 1 for op in ops)
