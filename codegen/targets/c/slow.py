"""A partial's slow path: float64 for float32, and scaled arithmetic for float64."""

from __future__ import annotations

from collections.abc import Sequence

from gen_ops.symbolic.expr import COMPARISONS
from gen_ops.symbolic.scaled import SCALED_STEPS

from ...program import Argument, Constant, Operand, Program, Step, Temporary
from .spelling import CPrinter


class ScaledPrinter(CPrinter):
    """Every number is a `gen_scaled`. A step that has no scaled form is computed on doubles."""

    def __init__(self, program: Program, arguments: Sequence[str]) -> None:
        super().__init__(_with_conversions(program), arguments, "float64")

    def assignment(self, name: str, text: str, is_condition: bool) -> str:
        is_scaled = text.startswith(("gen_widen(", "gen_scaled_"))
        kind = "bool" if is_condition else "gen_scaled" if is_scaled else "double"
        return f"const {kind} {name} = {text};"


def _with_conversions(program: Program) -> Program:
    written: list[Step] = []
    steps: dict[Step, Temporary] = {}
    scaled: dict[Operand, Operand] = {}
    plain: dict[Operand, Operand] = {}

    def add(op: str, *operands: Operand) -> Temporary:
        step = Step(op, operands)
        if step not in steps:
            steps[step] = Temporary(len(written))
            written.append(step)
        return steps[step]

    def is_plain(x: Operand) -> bool:
        return x in plain or isinstance(x, Argument | Constant)

    def narrow(x: Operand) -> Operand:
        return plain.get(x, x) if is_plain(x) else add("narrow", scaled[x])

    def widen(x: Operand) -> Operand:
        if isinstance(x, Constant):  # a step for each use, so that it is written in place
            written.append(Step("widen", (x,)))
            return Temporary(len(written) - 1)
        return scaled.get(x) or add("widen", narrow(x))

    for position, step in enumerate(program.steps):
        op, operands, value = step.op, step.operands, Temporary(position)
        if op in ("select", "abs", "neg") and all(map(is_plain, operands)):
            plain[value] = add(op, *map(narrow, operands))
        elif op == "select":
            scaled[value] = add("scaled_select", narrow(operands[0]), *map(widen, operands[1:]))
        elif op in SCALED_STEPS:
            scaled[value] = add(f"scaled_{op}", *map(widen, operands))
        elif op in COMPARISONS and not all(map(is_plain, operands)):
            plain[value] = add(op, add("compared", *map(widen, operands)), Constant(0))
        else:
            plain[value] = add(op, *map(narrow, operands))
    result = narrow(program.results[0])
    return Program(tuple(written), (result,))
