"""`triton.toml`: the programs of the C kernels, from which `gen_ops.gpu` writes Triton's.

A kernel's text depends on which arguments are broadcast and which gradients are wanted, so it can
be written only at the call.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import isfinite, prod

from gen_ops.standalone.graphs import RowGraphs
from gen_ops.symbolic.expr import (
    TRUE,
    ZERO,
    Expr,
    any_of,
    call,
    dumps,
    number,
    select,
    substitute,
    variable,
)
from gen_ops.symbolic.plain import expanded, nearest_float
from gen_ops.symbolic.rows import LENGTH, Levels, computed, mark

from ..program import DTYPES, Dtype, Op, Partial, Program, Rows, Shaped, ShapedKernel
from .c.maths import maths_header
from .c.selection import selected
from .environment import render_template
from .layout import WIDTH, fit, float_text, wrap
from .programs import to_float32
from .shaped import written_out


def render(ops: Sequence[Op]) -> dict[str, str]:
    programs = render_template("triton/triton.toml.j2", tables=list(map(_table, ops)))
    return {"triton.toml": programs, "c/gen-ops-math.h": fit(maths_header())}


def _table(op: Op) -> dict[str, object]:
    names = [each.name for each in op.spec.variables]
    if rows := op.rows:
        labels = list(map(names.index, rows.labels))
        kernels = [kernel.name for kernel in rows.kernels]
        roots = [*_row_kernels(rows, labels), *_readings(op, rows, names)]
    elif shaped := op.shaped:
        labels, kernels = [], [kernel.name for kernel in shaped.kernels]
        roots = list(_shaped_kernels(shaped))
    else:
        partials = [partial for result in op.results for partial in result.partials]
        labels, kernels = [], [partial.kernel.name for partial in partials]
        roots = [_partial(partial, dtype, len(names)) for dtype in DTYPES for partial in partials]
    text = re.sub(r"#(\S+)", lambda found: f"#{_shortest(found[1])}", dumps(call("list", *roots)))
    table = {"name": op.spec.name, "variables": len(names), "kernels": kernels, "labels": labels}
    return table | {"steps": wrap(text, WIDTH - len('"""'))}


def _shortest(fraction: str) -> str:
    return float_text(nearest_float(number(Fraction(fraction)))).removesuffix(".0")


def _operands(count: int) -> list[str]:
    return [f"x{k}" for k in range(count)]


def _graphs(program: Program, names: Sequence[str], dtype: Dtype) -> list[Expr]:
    def constant(value: float) -> Expr:
        value = to_float32(value) if dtype == "float32" else value
        return number(Fraction(repr(value)) if isfinite(value) else value)

    return program.graphs(names, constant)


def _partial(partial: Partial, dtype: Dtype, count: int) -> Expr:
    names, usual = _operands(count), partial.kernel.usual[dtype]
    guarded = partial.slow and partial.slow.guarded[dtype]
    full, *rescue = _graphs(selected(guarded or partial.kernel.full[dtype]), names, dtype)
    value, is_rare = _graphs(selected(usual), names, dtype) if usual else (full, any_of(rescue))
    if partial.slow and rescue:
        rescue += _graphs(partial.slow.program, names, "float64")
    if dtype == "float32" and (widened := partial.kernel.widened):
        value, *rare = _graphs(selected(widened), names, "float64")
        return call("widened", any_of(rare), value, full, *rescue)
    return call("partial", is_rare, value, full, *rescue)


def _row_kernels(rows: Rows, labels: Sequence[int]) -> Iterator[Expr]:
    for dtype in DTYPES:
        for kernel in rows[dtype].kernels:
            names = ["length", *(f"at{i}" for i in labels), *_operands(len(kernel.per_row))]
            yield call("list", *_graphs(selected(kernel.branched or kernel.program), names, dtype))


def _shaped_kernels(shaped: Shaped) -> Iterator[Expr]:
    """Each entry is an operand or a result of its own."""
    for dtype in DTYPES:
        for kernel in shaped.kernels:
            names = _operands(sum(map(prod, kernel.operands)))
            program = selected(written_out(kernel.program, shaped, dtype))
            results = _graphs(program, names, dtype)
            if dtype == "float32":
                yield call("guarded", *results, _is_out_of_reach(kernel, names))
            else:
                yield call("list", *results)


def _is_out_of_reach(kernel: ShapedKernel, names: Sequence[str]) -> Expr:
    entries, spent, reach = map(variable, names), ZERO, kernel.reach
    for shape, above, below in zip(kernel.operands, reach.above, reach.below, strict=True):
        size = sum(map(abs, itertools.islice(entries, prod(shape))), ZERO)
        exponent = call("unbias", call("log_exponent", select(call("eq", size, 0), 1, size)), 127)
        spent += call("max", above * exponent, -below * exponent) if above or below else ZERO
    return call("lt", reach.room, spent)


def _readings(op: Op, rows: Rows, names: Sequence[str]) -> Iterator[Expr]:
    """For each label, whether the row takes a branch that indexes by it."""
    per_row = {*rows.labels, *(param.name for param in op.spec.params)}
    places = {variable(name): variable(f"x{k}") for k, name in enumerate(names)}
    places |= {mark(label): variable(f"at{names.index(label)}") for label in rows.labels}
    for label in rows.labels:
        reading = RowGraphs(op.spec.results, per_row).reading(label)
        if reading is None:
            yield TRUE
            continue
        [is_read] = computed(reading.roots, Levels(per_row))
        yield substitute(call("ne", expanded(is_read), 0), places | {LENGTH: variable("length")})
