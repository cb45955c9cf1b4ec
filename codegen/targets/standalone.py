"""One Python file that holds every op for one array library and needs nothing else."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from textwrap import shorten

from gen_ops.symbolic.domain import REALS, Domain, FiniteSet

from ..program import DTYPES, Dtype, Op, Partial, Piece, Program, Rows
from . import declare, describe, formulas, rows, series
from .environment import render_template
from .layout import INDENT, WIDTH, bracketed, excuse_users_text, float_literal, printable, wrap
from .names import Names, global_names, unshadow
from .printer import Dialect, statements, suits_both_dtypes

# What a template's own version of a primitive calls.
_BUILT_ON = {"atanh": "log1p", "softplus": "log1p", "gamma": "lgamma"}
_LONGEST_FORM = 120  # in a comment: the code below it has the rest


@dataclass(frozen=True)
class Function:
    name: str
    arguments: Sequence[str]
    body: Sequence[str]

    @property
    def parameters(self) -> list[str]:
        return [f"{argument}: Any" for argument in self.arguments]


@dataclass(frozen=True)
class ResultCode:
    formula: str  # the name of the function that builds the plain formula
    commutes: bool
    partials: Sequence[str]  # `wrt: function` entries


@dataclass(frozen=True)
class OpCode:
    op: Op
    rule: str  # the name of the op's `_Rule`
    functions: Sequence[Function]
    results: Sequence[ResultCode]
    domains: Sequence[str]  # `param: domain` entries
    kernels: Sequence[str] = ()  # of a row-wise op, by order

    @property
    def body(self) -> str:
        """Of the op's public function."""
        names, several = [v.name for v in self.op.spec.variables], self.op.spec.returns_tuple
        if self.op.rows:
            closing = ")" if several else ")[0]"
            return bracketed("return _apply_rows(", [self.rule, "axis", *names], closing, INDENT)
        opening = "return _apply_all(" if several else "return _apply("
        return bracketed(opening, [self.rule, *names], ")", INDENT)


def render_module(ops: Sequence[Op], template: str, dialect: Dialect, **extras: object) -> str:
    """`template` lays out a run time for what `ops` use, then the code of each op."""
    values = _run_time_values(ops, dialect) | extras
    reserved = global_names(render_template(template, codes=(), **values))
    op_names = {op.spec.name for op in ops}
    names = Names(reserved | op_names | {v.name for op in ops for v in op.spec.variables})
    codes = [_op_code(op, dialect, names, reserved) for op in ops]
    source = render_template(template, codes=codes, declare=declare, describe=describe, **values)
    return excuse_users_text(unshadow(source, op_names & reserved))


def _run_time_values(ops: Sequence[Op], dialect: Dialect) -> dict[str, object]:
    used = _steps_in(
        partial.kernel.full[dtype]
        for op in ops
        for result in op.results
        for partial in result.partials
        for dtype in DTYPES
    )
    plain = _steps_in(result.partials[0].plain for op in ops for result in op.results)
    slopes = formulas.slopes(plain)
    spellings = formulas.spellings(slopes, dialect)
    used |= spellings.keys()
    used |= {needed for op, needed in _BUILT_ON.items() if op in used}
    functions = [dialect.functions.get(op, "") for op in used]
    in_rows = _steps_in(p for op in ops if op.rows for _, p in rows.programs(op.rows, dialect))
    in_rows |= {needed for op, needed in _BUILT_ON.items() if op in in_rows}
    functions += [rows.row_dialect(dialect).functions.get(op, "") for op in in_rows]
    return {
        "dialect": dialect,
        "has_rows": any(op.rows for op in ops),
        "own": {name.removeprefix("_") for name in functions if name.startswith("_")},
        "needs_special": any("special." in name for name in functions),
        "series": series,
        "slopes": slopes,
        "spellings": spellings,
    }


def _steps_in(programs: Iterable[Program]) -> set[str]:
    return {step.op for program in programs for step in program.steps}


def _op_code(op: Op, dialect: Dialect, names: Names, reserved: set[str]) -> OpCode:
    spec = op.spec
    local = Names(reserved | {variable.name for variable in spec.variables})
    arguments = [local.fresh(v.name) if v.name in reserved else v.name for v in spec.variables]
    rule = names.fresh(f"_{spec.name}")
    functions: list[Function] = []
    results = []
    for index, result in enumerate(op.results):
        entries = []
        for partial in result.partials:
            stem = f"_{spec.name}_{partial.kernel.name}"
            variants = [
                Function(names.fresh(stem + suffix), arguments, body)
                for suffix, body in _bodies(partial, arguments, dialect)
            ]
            functions += variants
            entries.append(_entry(partial, [function.name for function in variants]))
        formula = names.fresh(f"_{spec.name}_formula{index or ''}")
        body = statements(result.partials[0].plain, arguments, formulas.GRAPH, "float64")
        functions.append(Function(formula, arguments, body))
        results.append(ResultCode(formula, result.commutes, entries))
    domains = [f'"{p.name}": {_domain(p.domain)}' for p in spec.params if p.domain != REALS]
    kernels = []
    for variants in _row_functions(op, op.rows, dialect, names, reserved) if op.rows else ():
        functions += variants
        listed = ", ".join(function.name for function in variants)
        kernels.append(f"_by_dtype({listed})" if len(variants) > 1 else listed)
    return OpCode(op, rule, functions, results, domains, kernels)


def _row_functions(
    op: Op, form: Rows, dialect: Dialect, names: Names, reserved: set[str]
) -> Iterator[list[Function]]:
    """For each kernel, one function, or one for each dtype."""
    named = rows.kernel_names(op.spec, form, reserved)
    for (kernel, program), local in zip(rows.programs(form, dialect), named, strict=False):
        yield [
            Function(names.fresh(f"_{op.spec.name}_{kernel.name}{suffix}"), local.arguments, body)
            for suffix, body in rows.bodies(program, local.arguments, dialect)
        ]


def _entry(partial: Partial, functions: Sequence[str]) -> str:
    if len(functions) == 1:
        return f"{partial.wrt}: {functions[0]}"
    return bracketed(f"{partial.wrt}: _by_dtype(", functions, ")", INDENT * 4)


def _bodies(
    partial: Partial, arguments: Sequence[str], dialect: Dialect
) -> Iterator[tuple[str, list[str]]]:
    """(suffix of the name, body) for one function, or for one a dtype where they differ."""
    full = partial.kernel.full
    shared = full.float32 == full.float64 and suits_both_dtypes(full.float64)
    dtypes: Sequence[Dtype] = ("float64",) if shared else DTYPES
    for dtype in dtypes:
        body = [
            *_comments(partial.pieces[dtype]),
            *statements(full[dtype], arguments, dialect, dtype),
        ]
        yield "" if shared else f"_{dtype}", body


def _comments(pieces: Sequence[Piece]) -> Iterator[str]:
    for piece in pieces:
        if piece.where or piece.reason:
            where = f"Where {piece.where}: " if piece.where else "Computed as "
            reason = f" ({piece.reason})" if piece.reason else ""
            form = shorten(piece.form, _LONGEST_FORM, placeholder=" ...")
            text = printable(where + form + reason)
            yield from (f"# {line}" for line in wrap(text, WIDTH - len(INDENT + "# "), INDENT))


def _domain(domain: Domain) -> str:
    if isinstance(domain, FiniteSet):
        return f"{{{', '.join(map(float_literal, dict.fromkeys(domain.values)))}}}"
    opening, closing = "(["[domain.includes_low], ")]"[domain.includes_high]
    ends = f"{float_literal(domain.low)}, {float_literal(domain.high)}"
    return f'_Interval("{opening}", {ends}, "{closing}")'
