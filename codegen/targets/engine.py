"""The package's `__init__.py`, which declares each op to the engine."""

from __future__ import annotations

from collections.abc import Sequence

from gen_ops.runtime.package import FORMAT
from gen_ops.symbolic.domain import REALS, Domain, FiniteSet

from ..program import Op
from ..spec import OpSpec
from . import describe
from .environment import render_template
from .layout import INDENT, WIDTH, bracketed, excuse_users_text, float_literal, string_literal, wrap


def render(ops: Sequence[Op]) -> dict[str, str]:
    source = render_template(
        "engine/__init__.py.j2",
        ops=ops,
        format=FORMAT,
        describe=describe,
        domains=domain_entries,
        formula_lines=joined_literals,
    )
    return {"__init__.py": excuse_users_text(source)}


def domain_entries(spec: OpSpec) -> list[str]:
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


def joined_literals(text: str) -> list[str]:
    """String literals that join up to `text`."""
    if len(INDENT * 3 + string_literal(text) + ",") <= WIDTH:
        return [string_literal(text)]
    *lines, last = wrap(text, WIDTH - len(INDENT * 3 + '" ",'))
    return [string_literal(line) for line in [*(f"{line} " for line in lines), last]]
