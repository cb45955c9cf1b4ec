"""Which steps of a program can leave the loop, because they depend on params alone."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from gen_ops.symbolic.primitives import PRIMITIVES

from ...program import Argument, Constant, Operand, Program, Step, Temporary

COPY = "copy"  # a step that gives its one operand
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


def deciding(program: Program, condition: Operand, holds: bool) -> Program:
    """`program` with the same positions, in which a select on `condition` needs only one side."""

    def decided(step: Step) -> Step:
        if step.op != "select" or step.operands[0] != condition:
            return step
        return Step(COPY, (step.operands[1 if holds else 2],))

    return Program(tuple(map(decided, program.steps)), program.results)


def needed(
    program: Program, roots: Iterable[Operand], given: Collection[Operand] = ()
) -> list[int]:
    """The positions of the steps that compute `roots` from the arguments and `given`."""
    wanted = set(roots)
    positions = []
    for position, step in reversed(list(enumerate(program.steps))):
        if Temporary(position) in wanted and Temporary(position) not in given:
            wanted.update(step.operands)
            positions.append(position)
    return positions[::-1]


def cost(program: Program, positions: Iterable[int]) -> int:
    ops = [program.steps[position].op for position in positions]
    return sum(PRIMITIVES[op].cost if op in PRIMITIVES else 1 for op in ops)
