"""What a user's template sees of an op. Users' templates depend on every public name here."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from gen_ops.symbolic.expr import CONDITIONS

from .. import program
from ..program import DTYPES, Argument, Constant, Dtype, Operand, Program
from ..schedule.lower import in_one_program
from ..spec import OpSpec
from ..spec import Variable as SpecVariable
from ..targets.c.spelling import identifier
from ..targets.describe import caveats
from ..targets.rows import kernel_names
from ..targets.shaped import entry_labels, written_out
from .spellings import Spelling, constant, spell


@dataclass(frozen=True)
class Variable:
    name: str
    identifier: str
    domain: str
    default: float | None
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class Step:
    name: str
    op: str
    operands: tuple[str, ...]
    value: str
    is_condition: bool


@dataclass(frozen=True)
class Code:
    steps: tuple[Step, ...]
    results: tuple[str, ...]
    unused: tuple[str, ...]  # arguments

    @property
    def result(self) -> str:
        return self.results[0]


@dataclass(frozen=True)
class Kernel:
    name: str
    label: str
    arguments: tuple[str, ...]
    _programs: program.ByDtype[Program] = field(repr=False)

    def code(self, dtype: Dtype, spelling: Spelling) -> Code:
        if dtype not in DTYPES:
            raise ValueError(f"the dtype is {' or '.join(DTYPES)}, not {dtype!r}")
        source = self._programs[dtype]

        def text(operand: Operand) -> str:
            if isinstance(operand, Constant):
                return constant(spelling, operand.value, dtype)
            position = operand.position
            return self.arguments[position] if isinstance(operand, Argument) else f"t{position}"

        steps = []
        for i, step in enumerate(source.steps):
            operands = tuple(map(text, step.operands))
            value = spell(spelling, step.op, operands)
            steps.append(Step(f"t{i}", step.op, operands, value, step.op in CONDITIONS))
        results = tuple(map(text, source.results))
        used = {*results, *(operand for step in steps for operand in step.operands)}
        return Code(tuple(steps), results, tuple(a for a in self.arguments if a not in used))


@dataclass(frozen=True)
class Partial(Kernel):
    wrt: tuple[int, ...]
    formula: str


@dataclass(frozen=True)
class Result:
    partials: tuple[Partial, ...]
    commutes: bool

    def partial(self, *wrt: int) -> Partial:
        wanted = tuple(sorted(wrt)) if self.commutes else wrt
        for partial in self.partials:
            if partial.wrt == wanted:
                return partial
        raise LookupError(f"there is no partial {wrt}: check the op's `inputs` and `order`")


@dataclass(frozen=True)
class Op:
    name: str
    identifier: str
    doc: str
    formula: str
    inputs: tuple[Variable, ...]
    data: tuple[Variable, ...]
    params: tuple[Variable, ...]
    order: int
    results: tuple[Result, ...]
    row_kernels: tuple[Kernel, ...]
    caveats: tuple[str, ...]
    shaped_kernels: tuple[Kernel, ...] = ()

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.inputs + self.data + self.params

    @property
    def rowwise(self) -> bool:
        return bool(self.row_kernels)


def view(op: program.Op) -> Op:
    spec = op.spec
    return Op(
        name=spec.name,
        identifier=identifier(spec.name),
        doc=spec.doc.strip(),
        formula=spec.formula.strip(),
        inputs=tuple(map(_variable, spec.inputs)),
        data=tuple(map(_variable, spec.data)),
        params=tuple(map(_variable, spec.params)),
        order=spec.order,
        results=tuple(
            _result(spec, result) for result in (op.shaped.scalars if op.shaped else op.results)
        ),
        row_kernels=_row_kernels(spec, op.rows) if op.rows else (),
        caveats=tuple(caveats(op)),
        shaped_kernels=_shaped_kernels(spec, op.shaped) if op.shaped else (),
    )


def _arguments(names: Sequence[str]) -> tuple[str, ...]:
    """No keyword and no temporary starts with this prefix."""
    return tuple(f"v_{identifier(name)}" for name in names)


def _variable(variable: SpecVariable) -> Variable:
    [argument] = _arguments([variable.name])
    return Variable(variable.name, argument, str(variable.domain), variable.default, variable.shape)


def _result(spec: OpSpec, result: program.Result) -> Result:
    arguments = _arguments([variable.name for variable in spec.variables])
    names = [variable.name for variable in spec.variables]

    def programs(partial: program.Partial) -> program.ByDtype[Program]:
        return program.ByDtype(*(in_one_program(partial, dtype, names) for dtype in DTYPES))

    partials = (
        Partial(p.kernel.name, p.label, arguments, programs(p), p.wrt, p.text)
        for p in result.partials
    )
    return Result(tuple(partials), result.commutes)


def _row_kernels(spec: OpSpec, rows: program.Rows) -> tuple[Kernel, ...]:
    return tuple(
        Kernel(k.name, n.title, _arguments(n.arguments), program.ByDtype(single.program, k.program))
        for single, k, n in zip(
            rows["float32"].kernels, rows.kernels, kernel_names(spec, rows, set()), strict=True
        )
    )


def _shaped_kernels(spec: OpSpec, shaped: program.Shaped) -> tuple[Kernel, ...]:
    return tuple(
        Kernel(
            k.name,
            n.title,
            _arguments(n.arguments),
            program.ByDtype(*(written_out(k.program, shaped, dtype) for dtype in DTYPES)),
        )
        for k, n in zip(shaped.kernels, entry_labels(spec, shaped), strict=True)
    )
