"""Names, numbers and the steps of a program, as C."""

from __future__ import annotations

import copy
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from gen_ops.symbolic.expr import CONDITIONS

from ...program import Argument, Constant, Dtype, Operand, Program, Step, Temporary
from .hoisting import COPY
from .narrowing import narrow_forms

REAL: dict[Dtype, str] = {"float32": "float", "float64": "double"}
SUFFIX: dict[Dtype, str] = {"float32": "f32", "float64": "f64"}

_INFIX = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|"}
_INFIX |= {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_PREFIX = {"neg": "-", "not": "!", COPY: ""}


def identifier(name: str) -> str:
    """`name` in ASCII, which every compiler takes. Different names stay different."""
    return re.sub(r"[^\x00-\x7f]|_(?=U[0-9A-F]{6})", lambda m: f"_U{ord(m[0]):06X}", name)


def comment(text: str) -> str:
    """One line of text that cannot end, nest or continue a comment, or hide what follows it."""
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", shown)


def literal(value: float, dtype: Dtype) -> str:
    with np.errstate(over="ignore", under="ignore"):
        rounded = np.dtype(dtype).type(value)
    if not np.isfinite(rounded):
        name = "GEN_NAN" if math.isnan(value) else "GEN_INF" if value > 0 else "-GEN_INF"
        return f"{name}_{SUFFIX[dtype]}"
    return repr(float(np.format_float_scientific(rounded))) + "f" * (dtype == "float32")


class Printer:
    """Spells one program. `arguments` are the C names of its variables."""

    def __init__(self, program: Program, dtype: Dtype, arguments: Sequence[str]) -> None:
        self._steps, self._dtype, self._arguments = program.steps, dtype, arguments
        self._narrow = narrow_forms(program)
        operands = [operand for step in program.steps for operand in step.operands]
        self._uses = Counter([*operands, *program.results])
        self._fused: dict[int, tuple[Temporary, Constant]] = {}
        self._find_polynomials()

    def of(self, variant: Program) -> Printer:
        """A printer for a program with the same positions, which rounds every step as this does."""
        printer = copy.copy(self)
        printer._steps = variant.steps
        return printer

    def operand(self, operand: Operand) -> str:
        match operand:
            case Argument(position):
                return self._arguments[position]
            case Constant(value):
                return literal(value, self._dtype)
        return f"t{operand.position}"

    def load(self, operand: Operand, element: str) -> str:
        """The statement that reads an operand from an array of numbers."""
        if isinstance(operand, Temporary) and self._steps[operand.position].op in CONDITIONS:
            return f"const bool {self.operand(operand)} = {element} != 0;"
        return f"const {REAL[self._dtype]} {self.operand(operand)} = {element};"

    def statements(self, positions: Iterable[int], forms: Mapping[str, str]) -> Iterator[str]:
        """`forms` names the function to call in place of a primitive's own."""
        absorbed = {product.position for product, _ in self._fused.values()}
        for position in positions:
            if position not in absorbed:
                kind = "bool" if self._steps[position].op in CONDITIONS else REAL[self._dtype]
                yield f"const {kind} t{position} = {self._value(position, forms)};"

    def call(self, function: str, *arguments: str) -> str:
        return f"gen_{function}_{SUFFIX[self._dtype]}({', '.join(arguments)})"

    def _value(self, position: int, forms: Mapping[str, str]) -> str:
        step = self._steps[position]
        if position in self._fused:
            product, constant = self._fused[position]
            factors = self._steps[product.position].operands
            return self.call("fma", *map(self.operand, (*factors, constant)))
        operands = [self.operand(operand) for operand in step.operands]
        if step.op in _INFIX:
            return f" {_INFIX[step.op]} ".join(operands)
        if step.op in _PREFIX:
            return _PREFIX[step.op] + operands[0]
        if step.op in ("max", "min"):
            return self._extreme(step)
        return self.call(self._narrow.get(position) or forms.get(step.op, step.op), *operands)

    def _extreme(self, step: Step) -> str:
        """A bound that cannot be NaN saves a comparison."""
        value, bound = sorted(step.operands, key=lambda operand: isinstance(operand, Constant))
        form = step.op
        if isinstance(bound, Constant) and not math.isnan(bound.value):
            form = "at_least" if step.op == "max" else "at_most"
        return self.call(form, self.operand(value), self.operand(bound))

    def _find_polynomials(self) -> None:
        """Fuse the steps of Horner's rule.

        Any other `a*b + c` keeps its two roundings: `x/6 + 0.5` must stay exactly 0 at -3.
        """
        shifted: set[Operand] = set()  # sums with a constant
        for position, step in enumerate(self._steps):
            match step.op, sorted(step.operands, key=lambda operand: isinstance(operand, Constant)):
                case "add", [term, Constant() as constant]:
                    shifted.add(Temporary(position))
                    if isinstance(term, Temporary) and self._uses[term] == 1:
                        inner = self._steps[term.position]
                        if inner.op == "mul" and self._is_horner_step(inner, shifted):
                            self._fused[position] = term, constant

    @staticmethod
    def _is_horner_step(product: Step, shifted: set[Operand]) -> bool:
        has_constant = any(isinstance(factor, Constant) for factor in product.operands)
        return not has_constant and not shifted.isdisjoint(product.operands)
