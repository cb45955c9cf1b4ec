"""An op's variables and formulas as Python literals, for the files that declare the op."""

from __future__ import annotations

import textwrap

from gen_ops.symbolic.domain import REALS, Domain, FiniteSet

from ..program import Op
from ..spec import OpSpec
from .layout import INDENT, WIDTH, bracketed, float_literal, string_literal
from .shaped import cores


def names(op: Op, *kinds: str) -> list[tuple[str, list[str]]]:
    """Each of `kinds` that the op has, with the names of that kind."""
    by_kind = {
        "inputs": [variable.name for variable in op.spec.inputs],
        "data": [variable.name for variable in op.spec.data],
        "params": [variable.name for variable in op.spec.params],
        "labels": list(op.rows.labels if op.rows else ()),
    }
    return [(kind, list(map(string_literal, by_kind[kind]))) for kind in kinds if by_kind[kind]]


def shapes(spec: OpSpec) -> list[str]:
    return list(map(str, cores(spec)))


def defaults(spec: OpSpec) -> list[str]:
    return [f"{string_literal(p.name)}: {float_literal(p.default or 0)}" for p in spec.params]


def domains(spec: OpSpec) -> list[str]:
    """Entries of a dict, in a file that knows `gen_ops.runtime` as `_runtime`."""
    return [_entry(v.name, v.domain) for v in spec.variables if v.domain != REALS]


def _entry(name: str, domain: Domain) -> str:
    key, indent = string_literal(name), INDENT * 2
    if isinstance(domain, FiniteSet):
        values = [float_literal(value) for value in domain.values]
        closing = ",))" if len(values) == 1 else "))"
        return bracketed(f"{key}: _runtime.FiniteSet((", values, closing, indent)
    ends = [
        float_literal(end).replace("1e999", "_runtime.inf") for end in (domain.low, domain.high)
    ]
    closed = [f"{end}=True" for end in ("includes_low", "includes_high") if getattr(domain, end)]
    return bracketed(f"{key}: _runtime.Interval(", ends + closed, ")", indent)


def keyword(name: str, text: str, depth: int) -> str:
    """The argument `name=text`, with brackets only if it takes several lines."""
    indent, short = INDENT * depth, f"{name}={string_literal(text)}"
    if len(f"{indent}{short},") <= WIDTH:
        return short
    return f"{name}=(\n{indent}{INDENT}{long_string(text, depth + 1)}\n{indent})"


def long_string(text: str, depth: int = 3) -> str:
    """Literals that join up to `text`, one a line. The caller indents the first."""
    indent = INDENT * depth
    lines = textwrap.wrap(
        text, WIDTH - len(indent + '"",'), drop_whitespace=False, break_on_hyphens=False
    )
    return f"\n{indent}".join(map(string_literal, lines or [""]))
