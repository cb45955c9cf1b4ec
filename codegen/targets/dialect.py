"""A program as Python, for any array library given a table of its spellings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from gen_ops.symbolic.incomplete_gamma import _INCOMPLETE
from gen_ops.symbolic.primitives import PRIMITIVES

from ..program import Constant, Operand, Program, Step
from .layout import float_text
from .printer import ATOM, CALL, OPERATORS, PREFIX, RESCUE, Code, Printer, call, operator
from .programs import Pair, to_float32

# What every library takes from `gen_ops.standalone.maths`.
SHARED = {op: f'_MATHS.incomplete["{op}"]' for op in _INCOMPLETE} | {"i1e": "_MATHS.i1e"}
SHARED |= {op: f'_MATHS.expansion("{op}")' for op, p in PRIMITIVES.items() if p.expansion}


@dataclass(frozen=True)
class Dialect:
    """How one library spells a program. A step with no entry in `functions` is an operator."""

    functions: Mapping[str, str]  # also `select` and `isnan`
    module: str  # the name that the library goes by, which has `inf` and `nan`
    typed: str  # `{number}` in the dtype of the array `{like}`
    cast: str = "astype"  # the method that gives an array another dtype
    arrays_only: frozenset[str] = frozenset()  # steps whose function refuses a Python number
    # Functions for operators that round differently when the left operand is a Python number.
    reflected: Mapping[str, str] = field(default_factory=dict)
    # For a library that differentiates row-wise formulas itself, the spellings to use in those.
    differentiable: Mapping[str, str] | None = None
    protect: Callable[[Program], Program] = lambda program: program  # from the library's compiler


class PythonPrinter(Printer):
    def __init__(
        self, program: Program, arguments: Sequence[str], dialect: Dialect, single: bool = False
    ) -> None:
        """A program for float32 alone is `single`, and stands one level deeper."""
        super().__init__(dialect.protect(program), arguments)
        self._dialect, self._single = dialect, single

    def body(self) -> list[str]:
        [result] = self.program.results
        if isinstance(result, Constant):
            return [f"return {self._typed(result).text}"]
        return self.statements([("return {}", result)], depth=1 + self._single)

    def assignment(self, name: str, text: str, is_condition: bool) -> str:
        return f"{name} = {text}"

    def step(self, step: Step) -> Code:
        op, operands, dialect = step.op, step.operands, self._dialect
        if op in ("ne", "eq") and operands[0] == operands[1]:
            test = call(dialect.functions["isnan"], [self.code(operands[0])])
            return test if op == "ne" else Code(f"~{test.text}", PREFIX)
        # Two Python numbers leave a select with no dtype to follow.
        untyped = op == "select" and all(isinstance(o, Constant) for o in operands[1:])
        codes = list(
            map(self._typed if untyped or op in dialect.arrays_only else self.code, operands)
        )
        if op.startswith(RESCUE):
            return call("_rescued", [*codes[:2], Code(op.removeprefix(RESCUE)), *codes[2:]])
        if op == "list":
            return Code(f"[{', '.join(code.text for code in codes)}]")
        if op in dialect.functions or op.startswith(CALL):
            return call(dialect.functions.get(op) or op.removeprefix(CALL), codes)
        constant_first = isinstance(operands[0], Constant)
        if constant_first and op in dialect.reflected and operands[0] != Constant(1):
            return call(dialect.reflected[op], codes)
        return operator(OPERATORS[op], codes, constant_first)

    def constant(self, constant: Constant) -> Code:
        if isinstance(constant, Pair):
            both = [self._number(constant.single), self._number(constant.value)]
            return call("_pick", [Code(self.arguments[0]), *both])
        return self._number(to_float32(constant.value) if self._single else constant.value)

    def _typed(self, operand: Operand) -> Code:
        code = self.code(operand)
        if not isinstance(operand, Constant):
            return code
        return Code(self._dialect.typed.format(number=code.text, like=self.arguments[0]))

    def _number(self, value: float) -> Code:
        text = float_text(float(value))
        for name in ("inf", "nan"):
            text = text.replace(name, f"{self._dialect.module}.{name}")
        return Code(text, PREFIX if text.startswith("-") else ATOM)
