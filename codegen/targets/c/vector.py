"""What a kernel computes inside a vectorised loop, and what it leaves to other code."""

from __future__ import annotations

from dataclasses import replace

from ...program import FAR, Constant, Dtype, Kernel, Operand, Program, Step, Temporary
from ...spec import OpSpec
from ..programs import arguments, extract, needed
from .hoisting import cost, hoistable
from .selection import selected

_CHEAP_EXPONENTS = 12  # multiplications, which a loop pays twice to learn whether they are whole


class VectorForm:
    """`x**gamma` with gamma = 2 is a multiplication, but only the call says what gamma is. So
    there can be variants: "whole" for such exponents, "mixed" for some, and "" for any."""

    def __init__(self, spec: OpSpec, kernel: Kernel, dtype: Dtype) -> None:
        program, self.switch = kernel.usual[dtype] or kernel.full[dtype], None
        if kernel.special:
            self.switch, *results = kernel.special[dtype].results
            program = replace(kernel.special[dtype], results=tuple(results))
        self._plain, self.program = program, selected(program)
        self.variables = arguments(len(spec.variables))
        self.hoisted = hoistable(program, first_param=len(spec.inputs + spec.data))
        self.given = [*self.variables, *self.hoisted]
        self._inner = [self.program.steps[p] for p in needed(program, program.results, self.given)]
        general = self._deciding(program, holds=False)
        self.cost = cost(general, needed(general, general.results, self.given))
        self._count = len(kernel.partials)
        self.exponents = self._cheap_exponents() if self.switch is None else []
        self.variants = (
            ["", "whole", "mixed"] if self.switch else ["", "whole"][: 1 + bool(self.exponents)]
        )

    def variant(self, name: str) -> Program:
        """A result for each partial. A further one says that the element needs the full form."""
        forms = {op: f"{op}_near" for op in FAR}
        if name == "whole" and self.switch is None:
            forms["pow"] = "pow_small_whole"
        program = self.program if name == "mixed" else self._deciding(self.program, name == "whole")
        steps = [Step(forms.get(step.op, step.op), step.operands) for step in program.steps]
        rare = program.results[self._count :]
        for test in dict.fromkeys(Step(FAR[s.op], s.operands) for s in self._inner if s.op in FAR):
            steps += [test, *(Step("or", (earlier, Temporary(len(steps)))) for earlier in rare)]
            rare = (Temporary(len(steps) - 1),)
        return replace(program, steps=tuple(steps), results=program.results[: self._count] + rare)

    def hoisted_steps(self) -> list[tuple[Step, ...]]:
        """What each hoisted value is, in a form that another kernel's can be compared with."""
        return [extract(self.program, [value], self.variables).steps for value in self.hoisted]

    def _deciding(self, program: Program, holds: bool) -> Program:
        """`program` with the same positions, in which nothing reads the switch's other side."""
        sides: dict[Operand, Operand] = {}
        known: dict[Operand | None, bool] = {self.switch: holds}
        steps = []
        for position, step in enumerate(program.steps):
            value, operands = Temporary(position), tuple(sides.get(o, o) for o in step.operands)
            steps.append(Step(step.op, operands))
            decided = [o for o in operands[: 1 if step.op == "select" else 2] if o in known]
            if decided and step.op == "not":
                known[value] = not known[decided[0]]
            elif decided and value not in self.hoisted:
                truth, other = known[decided[0]], operands[operands[0] == decided[0]]
                if step.op == "select":
                    sides[value] = operands[1 if truth else 2]
                else:
                    sides[value] = other if truth == (step.op == "and") else decided[0]
        results = tuple(sides.get(result, result) for result in program.results)
        return replace(program, steps=tuple(steps), results=results)

    def _cheap_exponents(self) -> list[Operand]:
        exponents = list(dict.fromkeys(s.operands[1] for s in self._inner if s.op == "pow"))
        price = cost(self._plain, needed(self._plain, exponents, self.given))
        is_known = any(isinstance(exponent, Constant) for exponent in exponents)
        return [] if is_known or price > _CHEAP_EXPONENTS else exponents
