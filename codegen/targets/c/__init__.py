"""`c/`: for each op a header of scalar functions, and a file of loops for `gen_ops.native`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from importlib.resources import files

from gen_ops.symbolic.naming import Wrt

from ...program import DTYPES, Dtype, Kernel, Op, Result, RowKernel, Rows
from ...spec import OpSpec
from ...stamp import BANNER
from ..describe import description
from ..environment import render_template
from ..rows import KernelNames, kernel_names
from .functions import scalar_function
from .loops import Loop
from .maths import maths_header
from .rows import RowFunction
from .spelling import REAL, SUFFIX, comment, identifier

# No op can have these names.
MATH_HEADER, KERNEL_HEADER = "gen-ops-math.h", "gen-ops-kernel.h"
_ROW_HEADER, _REDUCTIONS_HEADER = "gen-ops-row.h", "gen-ops-reductions.h"
_COMMENT_WIDTH = 97


def render(ops: Sequence[Op]) -> dict[str, str]:
    interface = files("gen_ops.native").joinpath("src", "kernel.h").read_text(encoding="utf-8")
    rendered = {
        f"c/{MATH_HEADER}": maths_header(),
        f"c/{KERNEL_HEADER}": f"/* {BANNER} */\n\n{interface}",
    }
    for op in ops:
        if op.rows:
            rendered |= _row_headers() | {f"c/{op.spec.name}.c": _row_source(op, op.rows)}
            continue
        rendered[f"c/{op.spec.name}.h"] = _header(op)
        rendered[f"c/{op.spec.name}.c"] = _source(op)
    return rendered


def _row_headers() -> dict[str, str]:
    interface = files("gen_ops.native").joinpath("src", "row.h").read_text(encoding="utf-8")
    reductions = render_template(
        "c/reductions.h.j2",
        headers=[KERNEL_HEADER, MATH_HEADER, _ROW_HEADER],
        dtypes=[(REAL[dtype], SUFFIX[dtype]) for dtype in DTYPES],
    )
    return {
        f"c/{_ROW_HEADER}": f"/* {BANNER} */\n\n{interface}",
        f"c/{_REDUCTIONS_HEADER}": reductions,
    }


def _row_source(op: Op, rows: Rows) -> str:
    def functions(kernel: RowKernel, names: KernelNames, dtype: Dtype) -> list[RowFunction]:
        programs = filter(None, (kernel.program, kernel.usual))
        return [RowFunction(op.spec, rows, kernel, program, names, dtype) for program in programs]

    return render_template(
        "c/row.c.j2",
        description=[comment(line) for line in description(op, _COMMENT_WIDTH)],
        reductions_header=_REDUCTIONS_HEADER,
        kernels=[
            (kernel.name, names.title, [functions(kernel, names, dtype) for dtype in DTYPES])
            for kernel, names in zip(rows.kernels, kernel_names(op.spec, rows, set()), strict=True)
        ],
    )


def _main_kernels(result: Result) -> list[Kernel]:
    kernels = [partial.kernel for partial in result.partials]
    return [*kernels, result.gradient] if result.gradient else kernels


def _header(op: Op) -> str:
    return render_template(
        "c/op.h.j2",
        name=identifier(op.spec.name),
        description=[comment(line) for line in description(op, _COMMENT_WIDTH)],
        math_header=MATH_HEADER,
        functions=[
            scalar_function(op.spec, result, kernel, dtype)
            for result in op.results
            for kernel in (*_main_kernels(result), *result.chains)
            for dtype in DTYPES
        ],
    )


def _deferred_loops(spec: OpSpec, result: Result) -> Iterator[tuple[str, list[Loop]]]:
    """Those that many programs never call. Only a chain has a scalar function of its own."""
    for kernel in result.chains:
        yield kernel.name, [Loop(spec, kernel, dtype) for dtype in DTYPES]
    alone = {partial.wrt: partial.kernel for partial in result.partials}

    def joined(kernel: Kernel, rows: Sequence[Sequence[Wrt]] = ()) -> tuple[str, list[Loop]]:
        scalars = [alone[wrt] for wrt in kernel.partials]
        return kernel.name, [Loop(spec, kernel, dtype, scalars, rows) for dtype in DTYPES]

    if result.value_and_gradient:
        yield joined(result.value_and_gradient)
    for product in result.products:
        yield joined(product.kernel, product.rows)


def _source(op: Op) -> str:
    main = {
        kernel.name: [Loop(op.spec, kernel, dtype) for dtype in DTYPES]
        for result in op.results
        for kernel in _main_kernels(result)
    }
    deferred = dict(loops for result in op.results for loops in _deferred_loops(op.spec, result))
    return render_template(
        "c/op.c.j2",
        header=f"{op.spec.name}.h",
        kernel_header=KERNEL_HEADER,
        params=len(op.spec.params),
        # Each part, under the macro that leaves it out of a build.
        parts={"GEN_OPS_ONLY_CHAINS": main, "GEN_OPS_WITHOUT_CHAINS": deferred},
    )
