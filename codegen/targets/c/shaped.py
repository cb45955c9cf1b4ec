"""The C of an op with small fixed shapes: its atoms, and one element of each kernel.

Each function is written once and compiled in several ways, as `templates/c/tiles.h.j2` explains.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from math import prod
from typing import NamedTuple

from gen_ops.symbolic.calculus import ATOM_PREFIX, atom_step

from ...program import DTYPES, FAR, Argument, Dtype, Op, Program, Shaped, Step
from ...spec import OpSpec
from ..printer import CALL
from ..programs import operands, paired
from ..shaped import entry_labels
from .functions import RARE, block, by_dtype
from .hoisting import cost
from .selection import selected
from .spelling import CPrinter, identifier

_ATOM_COST = 40  # multiplications, for a typical one


class Element(NamedTuple):
    name: str
    title: str
    cost: int
    text: str


def _callee(step: str) -> str:
    name, *marks = step.split("'")
    return "_".join([name.lstrip("_"), f"d{len(marks)}", *filter(None, marks)])


def _either_way(program: Program, count: int) -> Program:
    """`rare` follows the `count` arguments."""

    def spelt(step: Step) -> Step:
        if step.op.startswith(ATOM_PREFIX):
            return Step(CALL + _callee(step.op), (*step.operands, Argument(count)))
        return Step(f"{step.op}_or_near", step.operands) if step.op in FAR else step

    return replace(program, steps=tuple(map(spelt, selected(program).steps)), calls=())


def atom_functions(atom: Op) -> Iterator[str]:
    given = [variable.name for variable in atom.spec.variables]
    names = [f"v_{identifier(name)}" for name in given] if given[1:] else given

    def text(name: str, program: Program, dtype: Dtype | None) -> str:
        printer = CPrinter(program, [*names, RARE], dtype)
        body = printer.statements([("return {};", printer.program.results[0])])
        listed = [*(f"GEN_UNUSED gen_real {x}" for x in names), f"GEN_UNUSED bool *{RARE}"]
        return block(f"GEN_INLINE gen_real GEN_T({name})({', '.join(listed)})", body)

    for partial in atom.results[0].partials:
        name = _callee(atom_step(atom.spec.name, partial.wrt))
        forms = {dtype: _either_way(partial.kernel.full[dtype], len(names)) for dtype in DTYPES}
        both = paired(*forms.values())
        each = by_dtype({dtype: text(name, forms[dtype], dtype) for dtype in DTYPES})
        yield f"/* {partial.label} */\n{text(name, both, None) if both else each}"


def atom_header(atom: Op) -> str:
    return f"gen-ops{atom.spec.name.replace('_', '-')}.h"


def elements(spec: OpSpec, shaped: Shaped) -> Iterator[Element]:
    for kernel, names in zip(shaped.kernels, entry_labels(spec, shaped), strict=True):
        given: Sequence[str] = [f"v_{identifier(name)}" for name in names.arguments]
        program, used = _either_way(kernel.program, len(given)), set(operands(kernel.program))
        loads = [f"{name} = GEN_IN({k})" for k, name in enumerate(given) if Argument(k) in used]
        printer = CPrinter(program, [*given, RARE])
        stores = [(f"GEN_OUT({k}) = {{}};", r) for k, r in enumerate(printer.program.results)]
        body = [f"const gen_real {', '.join(loads)};"] * bool(loads) + printer.statements(stores)
        atoms = sum(step.op.startswith(CALL) for step in program.steps)
        price = cost(kernel.program, range(len(program.steps))) + _ATOM_COST * atoms
        room, each = kernel.reach.room, (map(prod, kernel.operands), *astuple(kernel.reach)[1:])
        weights = ", ".join(map("{{{}, {}, {}}}".format, *each))
        text = block(f"GEN_OPS_TILE({kernel.name}, {len(stores)}, {room}, {weights})", body)
        yield Element(kernel.name, names.title, price, text)
