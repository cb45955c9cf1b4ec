"""`numpy_ops.py`: the ops on NumPy arrays, and the engine's kernels where there is no compiler."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gen_ops.symbolic.primitives import PRIMITIVES

from ..program import Op
from .layout import INDENT, bracketed
from .printer import OPERATORS, Dialect
from .standalone import OpCode, render_module

# Functions of the template, for what the library lacks or gets wrong.
_OWN = ("sigmoid", "softplus", "polygamma")

DIALECT = Dialect(
    functions={
        name: primitive.numpy.replace("special.", "_special.")
        for name, primitive in PRIMITIVES.items()
        if name not in OPERATORS
    }
    | {name: f"_{name}" for name in _OWN}
    | {"select": "np.where", "isnan": "np.isnan"},
    module="np",
    typed="{like}.dtype.type({number})",
)


def render(ops: Sequence[Op]) -> dict[str, str]:
    source = render_module(ops, "numpy/numpy_ops.py.j2", DIALECT, kernel_entries=_kernel_entries)
    return {"numpy_ops.py": source}


def _kernel_entries(code: OpCode) -> Iterator[str]:
    """The op's part of `_KERNELS`, the table that the engine reads."""

    def entry(name: str, maker: str, *arguments: object) -> str:
        return bracketed(f'"{name}": {maker}(', [code.rule, *map(str, arguments)], "),", INDENT * 2)

    for stage in code.op.rows.kernels if code.op.rows else ():
        yield entry(stage.name, "_row_kernel", stage.order, stage.per_row, stage.reduced)
    for index, result in enumerate(code.op.results):
        kernels = [*(partial.kernel for partial in result.partials), *result.chains]
        for kernel in filter(None, [*kernels, result.gradient]):
            yield entry(kernel.name, "_kernel", index, *kernel.partials)
