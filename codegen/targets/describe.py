"""What every target says about an op: its signature and its documentation."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator

from gen_ops.symbolic.caveat import summarised
from gen_ops.symbolic.domain import REALS
from gen_ops.symbolic.rows import is_rowwise

from ..program import Op, Piece
from ..spec import OpSpec
from .layout import INDENT, WIDTH, docstring_literal, float_literal, wrap
from .shaped import cores

_ROWWISE = (
    "Works along `axis`. Sums, exponentials and norms are made stable; other steps are computed "
    "as typed."
)
_LONGEST_FORM = 120  # in a comment: the code below it has the rest


def parameters(spec: OpSpec, annotation: str, takes_dim: bool = False) -> list[str]:
    """Inputs, data, then keyword-only params with their defaults."""
    positional = [f"{variable.name}: {annotation}" for variable in spec.inputs + spec.data]
    keywords = [
        f"{param.name}: {annotation}"
        + ("" if param.default is None else f" = {float_literal(param.default)}")
        for param in spec.params
    ]
    if is_rowwise(spec.results):
        takes_dim &= all(variable.name != "dim" for variable in spec.variables)
        keywords += ["axis: _Axis = -1", *["dim: _Axis | None = None"] * takes_dim]
    return [*positional, "*", *keywords] if keywords else positional


def call_text(spec: OpSpec) -> str:
    """As in `focal(f, y, *, gamma=2.0)`."""
    positional = [variable.name for variable in spec.inputs + spec.data]
    keywords = [f"{param.name}={param.default}" for param in spec.params]
    keywords += ["axis=-1"] * is_rowwise(spec.results)
    return f"{spec.name}({', '.join(positional + ['*'] * bool(keywords) + keywords)})"


def return_annotation(op: Op, annotation: str) -> str:
    if op.spec.returns_tuple and not op.results:
        return f"tuple[{annotation}, ...]"
    if op.spec.returns_tuple:
        return f"tuple[{', '.join([annotation] * len(op.results))}]"
    return annotation


def docstring(op: Op, indent: str = INDENT, with_derivatives: bool = True) -> str:
    """The description as a Python literal. The caller indents the opening quotes."""
    return docstring_literal(description(op, WIDTH - len(indent + '"""'), with_derivatives), indent)


def description(op: Op, width: int, with_derivatives: bool = True) -> list[str]:
    """Doc, formula, derivatives and caveats as plain lines, which a target must still escape."""
    spec = op.spec
    doc = typed_lines(spec.doc) or [f"The op `{spec.name}`."]
    lines = [part for line in doc for part in wrap(line, width)]
    sections = {
        "Formula": typed_lines(spec.formula),
        "Shapes, after any leading axes": shapes(spec),
        "Domain": domains(spec),
        "Declared derivatives": [
            line for name, text in spec.overrides for line in _labelled(f"d/d{name}", text)
        ],
        "Derivatives": list(_derivatives(op)) if with_derivatives else [],
        "Caveats": caveats(op),
        "Row-wise": [_ROWWISE] if op.rows else [],
    }
    for title, entries in sections.items():
        if entries:
            lines += ["", f"{title}:"]
            lines += [part for entry in entries for part in wrap(INDENT + entry, width, INDENT)]
    return lines


def domains(spec: OpSpec) -> list[str]:
    return [f"{v.name} in {v.domain}" for v in spec.variables if v.domain != REALS]


def shapes(spec: OpSpec) -> list[str]:
    names = [*(v.name for v in spec.variables), *["the result"] * len(spec.results)]
    listed = ", ".join(
        f"{n} {list(core)}" for n, core in zip(names, cores(spec), strict=True) if core
    )
    return [listed] if listed else []


def caveats(op: Op) -> list[str]:
    """The op's accuracy warnings."""
    if op.rows:
        return list(op.rows.caveats)
    if op.shaped:
        warned = ((a, summarised([a.results[0].caveats], None)) for a in op.shaped.atoms)
        inner = (f"in {atom.spec.formula}, {text}" for atom, texts in warned for text in texts)
        return [*op.shaped.caveats, *inner]
    declared = {variable.name: variable.domain for variable in op.spec.variables}
    return summarised([result.caveats for result in op.results], declared)


def branches(pieces: Iterable[Piece], with_forms: bool = False) -> Iterator[str]:
    """A line on each branch of a kernel: where it is taken, and why."""
    for piece in pieces:
        form = textwrap.shorten(piece.form, _LONGEST_FORM, placeholder=" ...")
        where = f"where {piece.where}: " if piece.where else ""
        if with_forms:
            yield where + form + f" ({piece.reason})" * bool(piece.reason)
        elif piece.reason:
            yield where + piece.reason


def typed_lines(text: str) -> list[str]:
    return textwrap.dedent(text.replace("\r\n", "\n").expandtabs(4)).strip().splitlines()


def _prefixes(op: Op) -> list[str]:
    return [f"result {i}, " if op.spec.returns_tuple else "" for i in range(len(op.results))]


def _derivatives(op: Op) -> Iterator[str]:
    for prefix, result in zip(_prefixes(op), op.results, strict=True):
        for partial in result.partials[1:]:
            yield from _labelled(prefix + partial.label, partial.text)


def _labelled(label: str, formula: str) -> Iterable[str]:
    *assignments, last = typed_lines(formula)
    if not assignments:
        return [f"{label} = {last}"]
    return [f"{label} = {last}, with", *(INDENT + line for line in assignments)]
