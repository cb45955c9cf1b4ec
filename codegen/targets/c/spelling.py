"""Names, numbers and the steps of a program, as C."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Sequence

from ...program import Constant, Dtype, Operand, Program, Step
from ..layout import INDENT, WIDTH, float_text
from ..printer import (
    ATOM,
    CALL,
    COMPARISON,
    OPERATORS,
    PREFIX,
    RESCUE,
    Code,
    Printer,
    call,
    operator,
)
from ..programs import Pair, paired, to_float32

REAL: dict[Dtype, str] = {"float32": "float", "float64": "double"}
SUFFIX: dict[Dtype, str] = {"float32": "f32", "float64": "f64"}

_OPERATORS = {**OPERATORS, "not": ("!", PREFIX)}
_SHARED_START = re.compile(r"(const \w+ )|out\[|GEN_OUT")
_EXACT_INTEGERS = 2**24  # in float32


def identifier(name: str) -> str:
    """`name` in ASCII, which every compiler takes. Different names stay different."""
    return re.sub(r"[^\x00-\x7f]|_(?=U[0-9A-F]{6})", lambda m: f"_U{ord(m[0]):06X}", name)


def comment(text: str) -> str:
    """One line of text that cannot end, nest or continue a comment, or hide what follows it."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", shown)


class CPrinter(Printer):
    """With no `dtype`, the code serves both."""

    def __init__(
        self, program: Program, arguments: Sequence[str], dtype: Dtype | None = None
    ) -> None:
        # Pairing a program with itself marks the constants that float32 cannot hold.
        super().__init__(program if dtype else paired(program, program) or program, arguments)
        self._dtype = dtype

    def statements(
        self,
        uses: Sequence[tuple[str, Operand]],
        given: Collection[Operand] = (),
        named: Sequence[Operand] = (),
        depth: int = 1,
    ) -> list[str]:
        """Short declarations of one type share a line, and so do short stores."""
        lines: list[str] = []
        for line in super().statements(uses, given, named, depth):
            start = _SHARED_START.match(line)
            if start and lines and lines[-1].startswith(start[0]):
                both = f"{lines[-1][:-1]}, {line.removeprefix(start[1] or '')}"
                if len(INDENT * depth + both) <= WIDTH:
                    lines[-1] = both
                    continue
            lines.append(line)
        return lines

    def assignment(self, name: str, text: str, is_condition: bool) -> str:
        return f"const {'bool' if is_condition else 'gen_real'} {name} = {text};"

    def step(self, step: Step) -> Code:
        op, operands = step.op, step.operands
        # clang warns of `&` between two calls, and `&&` would be a branch.
        if op in ("and", "or") and all(re.search(r"\w\(", self.code(o).text) for o in operands):
            self.assign(operands[1])
        codes = list(map(self.code, operands))
        if op in ("and", "or") and codes[0].binding == PREFIX:  # gcc warns of `!a & b`
            codes[0] = Code(codes[0].within(ATOM))
        if op in _OPERATORS:
            return operator(_OPERATORS[op], codes, isinstance(operands[0], Constant))
        if op.startswith(RESCUE):
            slow = call(f"GEN_SLOW_PATH({op.removeprefix(RESCUE)})", codes[2:])
            return Code(f"{codes[0].within(PREFIX)} ? {slow.text} : {codes[1].text}", COMPARISON)
        is_generated = op.startswith(CALL)
        return call(f"GEN_T({op.removeprefix(CALL)})" if is_generated else f"gen_{op}", codes)

    def constant(self, constant: Constant) -> Code:
        if isinstance(constant, Pair):
            both = [_literal(constant.single, "float32"), _literal(constant.value, "float64")]
            return call("GEN_PICK", both)
        return _literal(constant.value, self._dtype)


def _literal(value: float, dtype: Dtype | None) -> Code:
    value = to_float32(value) if dtype == "float32" else float(value)
    text = float_text(value)
    if not math.isfinite(value):
        text = text.replace("inf", "GEN_INF").replace("nan", "GEN_NAN")
    elif value.is_integer() and abs(value) <= _EXACT_INTEGERS and text != "-0.0":
        text = text.removesuffix(".0")
    else:
        text = {None: "(gen_real){}", "float32": "{}f", "float64": "{}"}[dtype].format(text)
    return Code(text, PREFIX if text[0] in "-(" else ATOM)
