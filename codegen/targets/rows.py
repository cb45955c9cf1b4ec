"""A row-wise op's functions in the standalone Python files, and the names of its operands."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from ..program import DTYPES, Program, RowKernel, Rows, Step, Temporary
from ..spec import OpSpec
from .names import Names
from .printer import Dialect, statements, suits_both_dtypes

_FUNCTIONS = {
    "row_sum": "_row_sum",
    "row_max": "_row_max",
    "row_peak": "_row_max",
    "declared": "_declared",
    "tuple": "",
}
_TITLES = ("value", "backward", "double backward")


@dataclass(frozen=True)
class KernelNames:
    title: str
    arguments: Sequence[str]
    results: Sequence[str]


def kernel_names(spec: OpSpec, rows: Rows, reserved: set[str]) -> Iterator[KernelNames]:
    """For each kernel, names for its arguments and results: `x_grad` is the gradient of `x`."""
    names = Names(reserved | {variable.name for variable in spec.variables})
    operands = [names.fresh(v.name) if v.name in reserved else v.name for v in spec.variables]
    extras = [names.fresh("length"), *(names.fresh(f"at_{label}") for label in rows.labels)]
    moving = operands[: len(spec.inputs)]
    count = len(rows.results)
    results = [names.fresh(f"y{i}" if count > 1 else "y") for i in range(count)]
    for kernel in rows.kernels:
        title = _TITLES[kernel.order] if kernel.order < 3 else f"backward, {kernel.order} times"
        yield KernelNames(title, [*extras, *operands], results)
        heads = [names.fresh(f"{result}_grad") for result in results]
        results = [f"{name}_grad" for name in moving]
        operands, moving = operands + heads, moving + heads


def programs(rows: Rows, dialect: Dialect) -> list[tuple[RowKernel, Program]]:
    """A library with its own autodiff needs only the value."""
    if dialect.differentiable is not None:
        return [(rows.kernels[0], rows.differentiable)]
    return [(kernel, kernel.program) for kernel in rows.kernels]


def row_dialect(dialect: Dialect) -> Dialect:
    functions = {**dialect.functions, **_FUNCTIONS, **(dialect.differentiable or {})}
    return replace(dialect, functions=functions)


def bodies(
    program: Program, arguments: Sequence[str], dialect: Dialect
) -> Iterator[tuple[str, list[str]]]:
    """(suffix of the name, body) for a function that returns a tuple, or for one a dtype."""
    steps = (*program.steps, Step("tuple", program.results))
    whole = Program(steps, (Temporary(len(program.steps)),))
    shared = suits_both_dtypes(whole)
    for dtype in DTYPES[shared:]:
        suffix = "" if shared else f"_{dtype}"
        *lines, last = statements(whole, arguments, row_dialect(dialect), dtype)
        results = last.removeprefix("return (").removesuffix(")")
        yield (
            suffix,
            [*lines, f"return {results}" if program.results[1:] else f"return ({results},)"],
        )
