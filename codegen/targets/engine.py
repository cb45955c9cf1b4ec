"""The package's `__init__.py`, which declares each op to the engine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from gen_ops.runtime.package import FORMAT

from ..program import Op
from . import declare, describe
from .environment import render_template
from .layout import INDENT, bracketed, excuse_users_text


def render(ops: Sequence[Op]) -> dict[str, str]:
    source = render_template(
        "engine/__init__.py.j2",
        ops=ops,
        format=FORMAT,
        fields=_fields,
        describe=describe,
        arguments=_arguments,
    )
    return {"__init__.py": excuse_users_text(source)}


def _fields(op: Op) -> list[str]:
    """The arguments of the op's decorator."""
    spec, names = op.spec, declare.names(op, "inputs", "data", "labels")
    fields = [bracketed(f"{kind}=[", each, "]", INDENT) for kind, each in names]
    if domains := declare.domains(spec):
        fields.append(bracketed("domains={", domains, "}", INDENT))
    if op.shaped:
        fields.append(bracketed("cores=[", declare.shapes(spec), "]", INDENT))
    fields += [f"order={spec.order}", _listed("results=[", _results(op), "]", INDENT)]
    return fields + ["returns_tuple=True"] * spec.returns_tuple


def _results(op: Op) -> Iterator[str]:
    def made(kind: str, texts: Sequence[str], *rest: str) -> str:
        items = [*map(declare.long_string, texts), *rest]
        return _listed(f"_runtime.{kind}(", items, ")", INDENT * 2)

    for row in op.rows.results if op.rows else ():
        yield made("RowResult", [row.formula, row.stable], f"spread_by={row.spread_by}")
    for formula in op.shaped.formulas if op.shaped else ():
        yield made("Result", [formula])
    for result in op.results:
        yield made("Result", [result.formula], *["commutes=False"] * (not result.commutes))


def _listed(head: str, items: Iterable[str], tail: str, indent: str) -> str:
    """On one line, or else with a line for each item, as a formatter would have it."""
    items = list(items)
    if "\n" not in (short := bracketed(head, items, tail, indent)):
        return short
    return "\n".join([head, *(f"{indent}{INDENT}{item}," for item in items), indent + tail])


def _arguments(op: Op) -> list[str]:
    return [variable.name for variable in op.spec.variables] + ["axis"] * bool(op.rows)
