"""Take a part out of a program, and lay two dtypes' programs over each other."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from gen_ops.symbolic.expr import CONDITIONS, postorder

from ..program import Argument, Call, Constant, Dtype, Operand, Partial, Program, Step, Temporary

_NAN = Constant(math.nan)  # one object, so that programs which hold it can be equal


@dataclass(frozen=True)
class Pair(Constant):
    """A constant whose `value` is for float64 alone."""

    single: float


def to_float32(value: float) -> float:
    """The shortest decimal that float32 reads as it would read `value`."""
    with np.errstate(over="ignore", under="ignore"):
        return float(np.format_float_scientific(np.float32(value)))


def arguments(count: int) -> list[Operand]:
    return [Argument(position) for position in range(count)]


def is_condition(program: Program, operand: Operand) -> bool:
    op = program.steps[operand.position].op if isinstance(operand, Temporary) else ""
    return op in CONDITIONS or op.startswith("is_")  # the tests of the C maths header


def operands(program: Program) -> list[Operand]:
    """Each operand, as often as a step or a result reads it."""
    return [*(operand for step in program.steps for operand in step.operands), *program.results]


def needed(
    program: Program, roots: Iterable[Operand], given: Collection[Operand] = ()
) -> list[int]:
    """The positions of the steps that compute `roots` from the arguments and `given`.

    They come depth first, so their order depends on nothing else that the program holds.
    """
    known = {value.position for value in given if isinstance(value, Temporary)}

    def unknown(values: Iterable[Operand]) -> list[int]:
        return [x.position for x in values if type(x) is Temporary and x.position not in known]

    return postorder(unknown(roots), lambda position: unknown(program.steps[position].operands))


def inputs(program: Program, root: Operand, given: Collection[Operand] = ()) -> list[Operand]:
    """The arguments and `given` values that `root` is computed from."""
    read = (o for p in needed(program, [root], given) for o in program.steps[p].operands)
    return [o for o in dict.fromkeys(read) if isinstance(o, Argument) or o in given]


def extract(program: Program, roots: Sequence[Operand], given: Sequence[Operand]) -> Program:
    """The program for `roots` whose arguments are `given`. A condition is passed as a number."""
    moved = dict(zip(given, arguments(len(given)), strict=True))
    steps: list[Step] = []

    def new(operand: Operand) -> Operand:
        if isinstance(operand, Constant):
            return _NAN if math.isnan(operand.value) else operand
        return moved[operand]

    for value in given:
        if is_condition(program, value):
            steps.append(Step("ne", (moved[value], Constant(0))))
            moved[value] = Temporary(len(steps) - 1)
    for position in needed(program, roots, given):
        step = program.steps[position]
        steps.append(Step(step.op, tuple(map(new, step.operands))))
        moved[Temporary(position)] = Temporary(len(steps) - 1)
    calls = []
    for call in program.calls:
        results = tuple(r for r in map(moved.get, call.results) if isinstance(r, Temporary))
        if results:
            passed = tuple(filter(None, map(moved.get, call.operands)))
            calls.append(Call(call.name, call.program, passed, results))
    return Program(tuple(steps), tuple(map(new, roots)), tuple(calls))


def rescued(partial: Partial, dtype: Dtype, op: str, count: int) -> Program:
    """The partial's whole program. If it has a slow path, the last step is `op`, which chooses."""
    guarded = partial.slow and partial.slow.guarded[dtype]
    if not guarded:
        return partial.kernel.full[dtype]
    steps = (*guarded.steps, Step(op, (*guarded.results[::-1], *arguments(count))))
    return Program(steps, (Temporary(len(guarded.steps)),), guarded.calls)


def paired(single: Program, double: Program) -> Program | None:
    """One program for float32 and float64, if theirs differ in nothing but constants."""

    def shape(program: Program) -> list[object]:
        read = [None if isinstance(o, Constant) else o for o in operands(program)]
        return [*((step.op, len(step.operands)) for step in program.steps), *read]

    def pair(first: Operand, second: Operand) -> Operand:
        if not (isinstance(first, Constant) and isinstance(second, Constant)):
            return second
        rounded = to_float32(first.single if isinstance(first, Pair) else first.value)
        keeps_its_size = math.isclose(rounded, second.value, rel_tol=1e-6) or math.isnan(rounded)
        is_alike = keeps_its_size and repr(rounded) == repr(to_float32(second.value))
        return second if is_alike else Pair(second.value, rounded)

    if shape(single) != shape(double):
        return None
    both = zip(single.steps, double.steps, strict=True)
    steps = tuple(Step(a.op, tuple(map(pair, a.operands, b.operands))) for a, b in both)
    return Program(steps, tuple(map(pair, single.results, double.results)))
