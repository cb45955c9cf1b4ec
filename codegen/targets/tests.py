"""The package's own tests: a table of cases for `gen_ops.testing.suite` to check."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from gen_ops.symbolic.caveat import Bound, Caveat

from ..program import DTYPES, Op
from . import declare
from .environment import render_template
from .layout import INDENT, bracketed, excuse_users_text, float_literal, string_literal
from .programs import to_float32

# Each way to run an op, and the targets that it needs.
_IMPLEMENTATIONS = {
    "c": {"engine", "c"},
    "numpy": {"engine"},
    "numpy_ops": {"numpy"},
    "torch": {"torch"},
    "torch_alone": {"torch", "c"},
    "jax": {"jax"},
}


def implementations(targets: Collection[str]) -> list[str]:
    return [name for name, needs in _IMPLEMENTATIONS.items() if needs <= set(targets)]


def render(ops: Sequence[Op], targets: Collection[str]) -> dict[str, str]:
    kinds = {
        "tests/test_elementwise.py": [op for op in ops if op.results],
        "tests/test_rowwise.py": [op for op in ops if not op.results],
    }
    files = {path: _source(path, chosen, targets) for path, chosen in kinds.items() if chosen}
    package = {"tests/__init__.py": render_template("tests/__init__.py.j2")}
    return package | files if files and implementations(targets) else {}


def _source(path: str, ops: Sequence[Op], targets: Collection[str]) -> str:
    source = render_template(
        f"{path}.j2",
        ops=ops,
        is_elementwise=bool(ops[0].results),
        implementations=implementations(targets),
        dtypes=DTYPES,
        frameworks=[name for name in implementations(targets) if name in ("torch", "jax")],
        declare=declare,
        has_domains=any(declare.domains(op.spec) for op in ops),
        rows=_rows,
        caveat_call=_caveat,
    )
    return excuse_users_text(source)


def _rows(rows: Sequence[Sequence[float]], dtype: str) -> str:
    """In the fewest digits that give each number back in `dtype`."""
    shortest = to_float32 if dtype == "float32" else float
    return " ".join(repr(shortest(x)) for row in rows for x in row)


def _caveat(caveat: Caveat, indent: str) -> str:
    def as_tuple(items: list[str], depth: int) -> str:
        text = bracketed("(", items, ")", indent + INDENT * depth)
        return text if items[1:] or "\n" in text or not items else f"({items[0]},)"

    inner = indent + INDENT * 3
    regions = [as_tuple([_bound(b, inner) for b in region], 2) for region in caveat.regions]
    words = map(string_literal, (caveat.label, caveat.dtype, caveat.fault))
    share = [] if caveat.share is None else [f"share={caveat.share:.3f}"]
    arguments = [str(caveat.wrt), *words, as_tuple(regions, 1), *share]
    return bracketed("suite.Caveat(", arguments, ")", indent)


def _bound(bound: Bound, indent: str) -> str:
    ends = [float_literal(bound.low), float_literal(bound.high)]
    depth = len(indent) // len(INDENT) + 1
    formula = [declare.long_string(bound.formula, depth)] if bound.formula else []
    arguments = [string_literal(bound.name), *ends, str(bound.magnitude), *formula]
    return bracketed("suite.Bound(", arguments, ")", indent)
