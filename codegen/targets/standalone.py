"""One Python file that holds every op for one array library and needs nothing else."""

from __future__ import annotations

import functools
import itertools
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from gen_ops.symbolic.domain import REALS, Domain, FiniteSet
from gen_ops.symbolic.expr import Expr, dumps, postorder, substitute, variable

from ..program import DTYPES, Op, Partial, Rows
from . import declare, describe, rows, series, shaped
from .dialect import Dialect, PythonPrinter
from .environment import render_template
from .excerpt import Copy
from .layout import INDENT, WIDTH, bracketed, excuse_users_text, fit, float_literal, printable, wrap
from .names import Names, global_names, unshadow
from .printer import RESCUE
from .programs import rescued
from .sharing import Function, Library, Variants, merged

_BUILD = '"the checksum"'  # which is known only once the rest of the file is
_MOST_SLOW_STEPS = 300  # over all partials; XLA takes seconds to compile more


@dataclass(frozen=True)
class OpCode:
    op: Op
    rule: str  # the name of the op's `_Rule`
    partials: Sequence[Sequence[str]]  # for each result, `wrt: function` entries
    kernels: Sequence[str]  # of a row-wise op, by order

    @property
    def domains(self) -> list[str]:
        params = self.op.spec.params
        return [f'"{p.name}": {_domain(p.domain)}' for p in params if p.domain != REALS]

    @property
    def has_long_slow_path(self) -> bool:
        forms = (p.slow.form for result in self.op.results for p in result.partials if p.slow)
        return sum(len(postorder([form])) for form in forms) > _MOST_SLOW_STEPS

    def body(self, takes_dim: bool) -> str:
        """Of the op's public function."""
        names, several = [v.name for v in self.op.spec.variables], self.op.spec.returns_tuple
        if self.op.shaped:
            return bracketed("return _apply_shaped(", [self.rule, *names], ")", INDENT)
        if self.op.rows:
            closing = ")" if several else ")[0]"
            axes = ["axis", *["None" if "dim" in names else "dim"] * takes_dim]
            return bracketed("return _apply_rows(", [self.rule, *axes, *names], closing, INDENT)
        opening = "return _apply_all(" if several else "return _apply("
        return bracketed(opening, [self.rule, *names], ")", INDENT)


def render_module(ops: Sequence[Op], template: str, dialect: Dialect, run_time: Copy) -> str:
    """`template` lays out the run time, then the code of each op."""
    values = {"dialect": dialect, "run_time": run_time, "series": series, "build": _BUILD}
    reserved = global_names(render_template(template, codes=(), **values))
    op_names = {op.spec.name for op in ops}
    names = Names(reserved | op_names | {v.name for op in ops for v in op.spec.variables})
    library, codes, ends = Library(names), [], []
    slow = _SlowPaths(names)
    for op in shaped.with_atoms(ops):
        rule = names.fresh(f"_{op.spec.name.lstrip('_')}")
        partials = [
            [f"{p.wrt}: {_partial(op, p, library, reserved, slow)}" for p in result.partials]
            for result in op.results
        ]
        kernels = list(_row_kernels(op, op.rows, dialect, library, reserved)) if op.rows else []
        codes.append(OpCode(op, rule, partials, kernels))
        ends.append(library.last)
    functions = library.finish()
    texts = [
        slow.first_used_by(each) + _definition(name, each, rows.extended(dialect))
        for name, each in functions.items()
    ]
    cuts = [0, *(list(functions).index(end) + 1 if end else 0 for end in ends)]
    values["functions"] = [texts[start:end] for start, end in itertools.pairwise(cuts)]
    source = render_template(template, codes=codes, declare=declare, describe=describe, **values)
    source = unshadow(source, op_names & reserved)
    source = run_time.with_engine(source, op_names, reserved - op_names)
    return excuse_users_text(source.replace(_BUILD, f'"{zlib.crc32(source.encode()):08x}"', 1))


class _SlowPaths:
    """The forms that `_rescued` evaluates, each stored once as text."""

    def __init__(self, names: Names) -> None:
        self._names = names
        self._named: dict[str, str] = {}
        self._unwritten: dict[str, str] = {}

    def name(self, op: Op, partial: Partial) -> str:
        if not partial.slow:
            return ""
        text = _stored(partial.slow.form, *(v.name for v in op.spec.variables))
        if text not in self._named:
            self._named[text] = self._names.fresh(f"_{op.spec.name}_{partial.kernel.name}_slow")
            self._unwritten[self._named[text]] = text
        return self._named[text]

    def first_used_by(self, variants: Variants) -> str:
        steps = (step for function in variants.values() for step in function.program.steps)
        used = [step.op.removeprefix(RESCUE) for step in steps if step.op.startswith(RESCUE)]
        texts = {name: self._unwritten.pop(name) for name in used if name in self._unwritten}
        lines = {name: "\n".join(wrap(text, WIDTH)) for name, text in texts.items()}
        return "".join(f'{name} = """\n{text}\n"""\n\n\n' for name, text in lines.items())


@functools.lru_cache(1024)
def _stored(form: Expr, *names: str) -> str:
    text = dumps(substitute(form, {variable(n): variable(f"x{k}") for k, n in enumerate(names)}))
    return re.sub(r"#(\S{24,})", lambda long: f"#{float(Fraction(long[1]))!r}", text)


def _partial(
    op: Op, partial: Partial, library: Library, reserved: set[str], slow: _SlowPaths
) -> str:
    """The name of the function that computes `partial`. It may be an earlier op's."""
    local = Names(reserved | {variable.name for variable in op.spec.variables})
    arguments = [local.fresh(v.name) if v.name in reserved else v.name for v in op.spec.variables]
    variants = {
        dtype: Function(
            arguments,
            rescued(partial, dtype, RESCUE + slow.name(op, partial), len(arguments)),
            list(describe.branches(partial.pieces[dtype])),
        )
        for dtype in DTYPES
    }
    return library.define_both(f"_{op.spec.name.lstrip('_')}_{partial.kernel.name}", variants)


def _row_kernels(
    op: Op, form: Rows, dialect: Dialect, library: Library, reserved: set[str]
) -> Iterator[str]:
    named = rows.kernel_names(op.spec, form, reserved)
    both = zip(*(rows.programs(form[dtype], dialect) for dtype in DTYPES), strict=True)
    for programs, kernel, local in zip(both, form.kernels, named, strict=False):
        variants = {d: Function(local.arguments, p) for d, p in zip(DTYPES, programs, strict=True)}
        yield library.define_both(f"_{op.spec.name}_{kernel.name}", variants)


def _definition(name: str, variants: Variants, dialect: Dialect) -> str:
    def body(function: Function, single: bool = False) -> Iterator[str]:
        indent = INDENT * (1 + single)
        for note in function.notes:
            lines = wrap(printable(note), WIDTH - len(indent + "# "), INDENT)
            yield from (f"{indent}# {line}" for line in lines)
        printer = PythonPrinter(function.program, function.parameters, dialect, single)
        yield from (fit(indent + line, in_brackets=True) for line in printer.body())

    function = merged(variants) or variants.get("float64") or variants["float32"]
    lines = [bracketed(f"def {name}(", (f"{p}: Any" for p in function.parameters), ") -> Any:")]
    if function is variants.get("float64") and "float32" in variants:
        lines += [f"{INDENT}if _is_float32({function.parameters[0]}):"]
        lines += body(variants["float32"], single=True)
    return "\n".join([*lines, *body(function)])


def _domain(domain: Domain) -> str:
    if isinstance(domain, FiniteSet):
        return bracketed("{", map(float_literal, dict.fromkeys(domain.values)), "}", INDENT * 3)
    opening, closing = "(["[domain.includes_low], ")]"[domain.includes_high]
    ends = f"{float_literal(domain.low)}, {float_literal(domain.high)}"
    return f'_Interval("{opening}", {ends}, "{closing}")'
