"""A `Program` as statements that read like formulas. A subclass spells them in one language."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..program import Argument, Constant, Operand, Program, Step, Temporary
from .layout import INDENT, WIDTH
from .names import Names
from .programs import is_condition, needed

CALL = "call "  # and a name: the step that calls another generated function
RESCUE = "rescue "  # and a name: (unsafe, value, *variables), which takes that slow path if unsafe
# How tightly Python binds, loosest first. C needs no brackets that this order leaves out.
COMPARISON, OR, AND, SUM, PRODUCT, PREFIX, ATOM = range(7)
OPERATORS = {
    "lt": ("<", COMPARISON),
    "le": ("<=", COMPARISON),
    "eq": ("==", COMPARISON),
    "ne": ("!=", COMPARISON),
    "or": ("|", OR),
    "and": ("&", AND),
    "add": ("+", SUM),
    "sub": ("-", SUM),
    "mul": ("*", PRODUCT),
    "div": ("/", PRODUCT),
    "neg": ("-", PREFIX),
    "not": ("~", PREFIX),
}
_MIRRORED = {"<": ">", "<=": ">=", "==": "==", "!=": "!="}


class Code(NamedTuple):
    text: str
    binding: int = ATOM

    def within(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


def call(function: str, codes: Sequence[Code]) -> Code:
    return Code(f"{function}({', '.join(code.text for code in codes)})")


def operator(spelling: tuple[str, int], codes: Sequence[Code], constant_first: bool) -> Code:
    symbol, binding = spelling
    if binding == PREFIX:
        return Code(symbol + codes[0].within(ATOM), binding)
    if binding == COMPARISON and constant_first:
        symbol, codes = _MIRRORED[symbol], codes[::-1]
    # C compilers warn of a bare `&` inside `|`.
    tighter = SUM if binding <= AND else binding + 1
    left = codes[0].text if codes[0].binding == binding else codes[0].within(tighter)
    return Code(f"{left} {symbol} {codes[1].within(tighter)}", binding)


class Printer(ABC):
    """A step that is used once is written inside its user, as far as the line has room."""

    def __init__(self, program: Program, arguments: Sequence[str]) -> None:
        self.program, self.arguments = program, arguments
        self._names = Names(arguments)
        self._labels: dict[Operand, str] = {Argument(k): name for k, name in enumerate(arguments)}
        self._nested: dict[Operand, Code] = {}
        self._lines: list[str] = []

    @abstractmethod
    def constant(self, constant: Constant) -> Code: ...

    @abstractmethod
    def step(self, step: Step) -> Code: ...

    @abstractmethod
    def assignment(self, name: str, text: str, is_condition: bool) -> str: ...

    def statements(
        self,
        uses: Sequence[tuple[str, Operand]],
        given: Collection[Operand] = (),
        named: Sequence[Operand] = (),
        depth: int = 1,
    ) -> list[str]:
        """The steps that `uses` need, then each of its lines with the operand in place of `{}`.

        `given` values already have their labels, and `named` ones are left under theirs.
        """
        roots = [*named, *(operand for _, operand in uses)]
        positions = needed(self.program, roots, given)
        counts = Counter([*roots, *(o for p in positions for o in self.program.steps[p].operands)])
        self._lines, self._nested, width = [], {}, WIDTH - depth * len(INDENT)
        for position in positions:
            value = Temporary(position)
            self._nested[value] = self._fitted(self.program.steps[position], width)
            if counts[value] > 1 or value in named:
                self.assign(value)
        for line, operand in uses:
            if len(line.format(self.code(operand).text)) > width:
                self.assign(operand)
        return [*self._lines, *(line.format(self.code(operand).text) for line, operand in uses)]

    def label(self, value: Operand) -> str:
        if value not in self._labels:
            letter = "c" if is_condition(self.program, value) else "t"
            number = len(self._labels) - len(self.arguments)
            self._labels[value] = self._names.fresh(f"{letter}{number}")
        return self._labels[value]

    def code(self, operand: Operand) -> Code:
        if isinstance(operand, Constant):
            return self.constant(operand)
        return self._nested.get(operand) or Code(self.label(operand))

    def assign(self, value: Operand) -> None:
        """Give a step that would have been written inside its user a line of its own."""
        if code := self._nested.pop(value, None):
            is_test = is_condition(self.program, value)
            self._lines.append(self.assignment(self.label(value), code.text, is_test))

    def _fitted(self, step: Step, width: int) -> Code:
        """The step's code, after naming its longest operands until it fits on a line."""
        nested = [operand for operand in step.operands if operand in self._nested]
        for operand in sorted(nested, key=lambda operand: -len(self._nested[operand].text)):
            if len(self.assignment("t10", (code := self.step(step)).text, False)) <= width:
                return code
            self.assign(operand)
        return self.step(step)
