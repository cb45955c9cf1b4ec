"""Choose the function of the maths header for each step. Every step keeps its position."""

from __future__ import annotations

import functools
import math
from collections import Counter
from dataclasses import replace

from ...program import Constant, Operand, Program, Step, Temporary
from ..programs import operands
from .narrowing import narrow_forms

# A bound that cannot be NaN saves a comparison.
_BOUNDED = {"max": "at_least", "min": "at_most"}


@functools.lru_cache(maxsize=256)
def selected(program: Program) -> Program:
    """`program` with cheaper forms where they hold, and with the steps of Horner's rule fused.

    Any other `a*b + c` keeps its two roundings: `x/6 + 0.5` must stay exactly 0 at -3.
    """
    steps, uses = list(program.steps), Counter(operands(program))
    shifted: set[Operand] = set()  # sums with a constant
    for position, form in narrow_forms(program).items():
        steps[position] = Step(form, steps[position].operands)
    for position, step in enumerate(program.steps):
        match step.op, sorted(step.operands, key=lambda operand: isinstance(operand, Constant)):
            case "max" | "min", [value, Constant() as bound] if not math.isnan(bound.value):
                steps[position] = Step(_BOUNDED[step.op], (value, bound))
            case "add", [term, Constant() as constant]:
                shifted.add(Temporary(position))
                if isinstance(term, Temporary) and uses[term] == 1:
                    inner = program.steps[term.position]
                    if inner.op == "mul" and _is_horner_step(inner, shifted):
                        steps[position] = Step("fma", (*inner.operands, constant))
    return replace(program, steps=tuple(steps))


def _is_horner_step(product: Step, shifted: set[Operand]) -> bool:
    has_constant = any(isinstance(factor, Constant) for factor in product.operands)
    return not has_constant and not shifted.isdisjoint(product.operands)
