"""A `Program` as readable Python, for any array library given a table of its spellings."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from gen_ops.symbolic.expr import CONDITIONS

from ..program import Argument, Constant, Dtype, Operand, Program, Step, Temporary
from .names import Names

_LONGEST_EXPRESSION = 84
# How tightly Python binds, loosest first.
_COMPARISON, _OR, _AND, _SUM, _PRODUCT, _PREFIX, _ATOM = range(7)
OPERATORS = {
    "lt": ("<", _COMPARISON),
    "le": ("<=", _COMPARISON),
    "eq": ("==", _COMPARISON),
    "ne": ("!=", _COMPARISON),
    "or": ("|", _OR),
    "and": ("&", _AND),
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _PRODUCT),
    "div": ("/", _PRODUCT),
    "neg": ("-", _PREFIX),
    "not": ("~", _PREFIX),
}
_MIRRORED = {"<": ">", "<=": ">=", "==": "==", "!=": "!="}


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


@dataclass(frozen=True)
class _Code:
    text: str
    binding: int = _ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def statements(
    program: Program, arguments: Sequence[str], dialect: Dialect, dtype: Dtype
) -> list[str]:
    """The body of a function of `arguments` that returns the program's one result."""
    return _Printer(dialect.protect(program), arguments, dialect, dtype).run()


def suits_both_dtypes(program: Program) -> bool:
    """Whether every constant can be left for the library to round to float32."""
    operands = [operand for step in program.steps for operand in step.operands]
    values = [abs(o.value) for o in [*operands, *program.results] if isinstance(o, Constant)]
    return not any(float(np.finfo("float32").max) < value < math.inf for value in values)


class _Printer:
    def __init__(
        self, program: Program, arguments: Sequence[str], dialect: Dialect, dtype: Dtype
    ) -> None:
        self.program, self.arguments, self.dialect, self.dtype = program, arguments, dialect, dtype
        self.names = Names(arguments)
        self.lines: list[str] = []
        self.codes: list[_Code] = []

    def run(self) -> list[str]:
        operands = [operand for step in self.program.steps for operand in step.operands]
        [result] = self.program.results
        uses = Counter(o.position for o in [*operands, result] if isinstance(o, Temporary))
        for position, step in enumerate(self.program.steps):
            self.codes.append(self.fitted(step))
            if uses[position] > 1:
                self.assign(position)
        return [*self.lines, f"return {self.operand(result, typed=True).text}"]

    def assign(self, position: int) -> None:
        letter = "c" if self.program.steps[position].op in CONDITIONS else "t"
        name = self.names.fresh(f"{letter}{len(self.lines)}")
        self.lines.append(f"{name} = {self.codes[position].text}")
        self.codes[position] = _Code(name)

    def fitted(self, step: Step) -> _Code:
        """The step's code, after naming its longest operands until it fits on a line."""
        positions = [o.position for o in step.operands if isinstance(o, Temporary)]
        for position in sorted(positions, key=lambda p: -len(self.codes[p].text)):
            code = self.step(step)
            if len(code.text) <= _LONGEST_EXPRESSION:
                return code
            if not self.codes[position].text.isidentifier():
                self.assign(position)
        return self.step(step)

    def step(self, step: Step) -> _Code:
        op, operands = step.op, step.operands
        if op in ("ne", "eq") and operands[0] == operands[1]:
            test = self.call(self.dialect.functions["isnan"], [self.operand(operands[0])])
            return test if op == "ne" else _Code(f"~{test.text}", _PREFIX)
        # Two Python numbers leave a select with no dtype to follow.
        untyped = op == "select" and all(isinstance(o, Constant) for o in operands[1:])
        codes = [self.operand(o, untyped or op in self.dialect.arrays_only) for o in operands]
        if op in self.dialect.functions:
            return self.call(self.dialect.functions[op], codes)
        constant_first = isinstance(operands[0], Constant)
        if constant_first and op in self.dialect.reflected and operands[0] != Constant(1):
            return self.call(self.dialect.reflected[op], codes)
        symbol, binding = OPERATORS[op]
        if binding == _PREFIX:
            return _Code(symbol + codes[0].within(_ATOM), binding)
        if binding == _COMPARISON and constant_first:
            symbol, codes = _MIRRORED[symbol], codes[::-1]
        left, right = codes[0].within(max(binding, _OR)), codes[1].within(binding + 1)
        return _Code(f"{left} {symbol} {right}", binding)

    def call(self, function: str, codes: Sequence[_Code]) -> _Code:
        return _Code(f"{function}({', '.join(code.text for code in codes)})")

    def operand(self, operand: Operand, typed: bool = False) -> _Code:
        if isinstance(operand, Argument):
            return _Code(self.arguments[operand.position])
        if isinstance(operand, Temporary):
            return self.codes[operand.position]
        number = self.number(operand.value)
        if typed:
            return _Code(self.dialect.typed.format(number=number, like=self.arguments[0]))
        return _Code(number, _PREFIX if number.startswith("-") else _ATOM)

    def number(self, value: float) -> str:
        if self.dtype == "float32":
            with np.errstate(over="ignore"):
                value = float(np.format_float_scientific(np.float32(value)))
        text = repr(float(value)).replace("e+", "e")
        for name in ("inf", "nan"):
            text = text.replace(name, f"{self.dialect.module}.{name}")
        return text
