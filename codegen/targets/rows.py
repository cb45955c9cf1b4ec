"""A row-wise op's functions in the standalone Python files, and the names of its operands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gen_ops.symbolic.primitives import PRIMITIVES

from ..program import Constant, Operand, Program, Rows, Step, Temporary
from ..spec import OpSpec
from .dialect import Dialect
from .names import Names

_FUNCTIONS = {
    "row_sum": "_row_sum",
    "row_max": "_row_max",
    "row_peak": "_row_max",
    "declared": "_declared",
}
_TITLES = ("value", "backward", "double backward")


@dataclass(frozen=True)
class KernelNames:
    title: str
    arguments: Sequence[str]
    results: Sequence[str]


def title_of(order: int) -> str:
    return _TITLES[order] if order < len(_TITLES) else f"backward, {order} times"


def kernel_names(spec: OpSpec, rows: Rows, reserved: set[str]) -> Iterator[KernelNames]:
    """For each kernel, names for its arguments and results: `x_grad` is the gradient of `x`."""
    names = Names(reserved | {variable.name for variable in spec.variables})
    operands = [names.fresh(v.name) if v.name in reserved else v.name for v in spec.variables]
    extras = [names.fresh("length"), *(names.fresh(f"at_{label}") for label in rows.labels)]
    moving = operands[: len(spec.inputs)]
    count = len(rows.results)
    results = [names.fresh(f"y{i}" if count > 1 else "y") for i in range(count)]
    for kernel in rows.kernels:
        yield KernelNames(title_of(kernel.order), [*extras, *operands], results)
        heads = [names.fresh(f"{result}_grad") for result in results]
        results = [f"{name}_grad" for name in moving]
        operands, moving = operands + heads, moving + heads


def extended(dialect: Dialect) -> Dialect:
    """`dialect` with the steps that `programs` marks, which rows spell in their own way."""
    own = {**_FUNCTIONS, **(dialect.differentiable or {})}
    return replace(dialect, functions={**dialect.functions, **{f"row {op}": own[op] for op in own}})


def programs(rows: Rows, dialect: Dialect) -> Iterator[Program]:
    """Each kernel, giving a list. A library with its own autodiff needs only the value."""
    known, kernels = extended(dialect).functions, [kernel.program for kernel in rows.kernels]
    for program in [rows.differentiable] if dialect.differentiable else kernels:
        steps: list[Step] = []
        frozen: set[Operand] = set()  # no gradient passes these, so they keep the usual spelling
        for i, step in enumerate(program.steps):
            still = all(o in frozen or isinstance(o, Constant) for o in step.operands)
            if still or step.op == "stop_grad":
                frozen.add(Temporary(i))
            is_own = f"row {step.op}" in known and not (still and step.op in PRIMITIVES)
            steps.append(replace(step, op=f"row {step.op}") if is_own else step)
        steps.append(Step("list", program.results))
        yield replace(program, steps=tuple(steps), results=(Temporary(len(program.steps)),))
