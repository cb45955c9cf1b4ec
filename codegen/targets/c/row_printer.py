"""The steps of a row kernel, in words that serve both one row and a bundle of them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from ...program import Operand, Program
from ..printer import COMPARISON, Code
from ..programs import is_condition
from .spelling import CPrinter


class RowPrinter(CPrinter):
    """A number or condition that a row shares, and that outlives its block, is in an array."""

    def __init__(self, program: Program, arguments: Sequence[str]) -> None:
        super().__init__(program, arguments)
        self.shared: set[str] = set()
        self.in_lanes: Collection[Operand] = ()  # those that this pass reads once for each lane

    def code(self, operand: Operand) -> Code:
        code = super().code(operand)
        if code.text not in self.shared:
            return code
        entry = f"all_{code.text}[lane]" if operand in self.in_lanes else f"{code.text}[row]"
        is_test = is_condition(self.program, operand)
        return Code(f"{entry} != 0", COMPARISON) if is_test else Code(entry)

    def assignment(self, name: str, text: str, is_condition: bool) -> str:
        if name not in self.shared:
            return super().assignment(name, text, is_condition)
        return f"{name}[row] = {f'gen_select({text}, 1, 0)' if is_condition else text};"

    def share(self, values: Iterable[Operand]) -> list[str]:
        labels = list(map(self.label, values))
        self.shared.update(labels)
        return labels
