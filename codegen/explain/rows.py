"""The story of a row-wise or a shaped op, which has gradients but no partials and no ranges."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from gen_ops.symbolic.expr import Expr, call, fold, loads, rebuild, value_only, variable
from gen_ops.symbolic.rows import REDUCTIONS, Levels, pull_back
from gen_ops.symbolic.text import to_text

from ..notation.rows import as_typed
from ..notation.summarise import summarise
from ..notation.tidy import tidy
from ..program import Op, Program, Rows
from ..spec import OpSpec
from ..targets.describe import caveats
from ..targets.rows import kernel_names, title_of


@dataclass(frozen=True)
class RowStory:
    heads: tuple[str, ...]  # the name of each result's gradient
    gradients: Mapping[str, str]  # by name, as in `x_grad`
    forms: tuple[str, ...]  # how each result is computed
    operations: Mapping[str, str]  # by kernel
    caveats: tuple[str, ...]
    stretches: tuple[str, ...] = ()


def story_of(op: Op) -> RowStory | None:
    """None for an elementwise op. A shaped op's gradients, by entry, would be too long to read."""
    if not (shaped := op.shaped):
        return row_story(op.spec, op.rows) if op.rows else None
    atoms = {atom.spec.name: f"g{k}" for k, atom in enumerate(shaped.atoms, 1)}

    def named(node: Expr, args: list[Expr]) -> Expr:
        return call(atoms[node.op], *args) if node.op in atoms else rebuild(node, args)

    return RowStory(
        heads=(),
        gradients={},
        forms=tuple(to_text(value_only(fold(loads(text), named))) for text in shaped.stable),
        operations={title_of(k.order): str(len(k.program.steps)) for k in shaped.kernels},
        caveats=tuple(caveats(op)),
        stretches=tuple(
            f"{name}({', '.join(v.name for v in atom.spec.variables)}) = {atom.spec.formula}"
            for name, atom in zip(atoms.values(), shaped.atoms, strict=True)
        ),
    )


def row_story(spec: OpSpec, rows: Rows) -> RowStory:
    def shown(root: Expr) -> Expr:
        return as_typed(root, spec.inputs[0].name, rows.labels)

    names = list(kernel_names(spec, rows, set()))
    heads = tuple(names[1].arguments[-len(spec.results) :])
    reduced = [head for head, one in zip(heads, rows.kernels[0].reduced, strict=True) if one]
    levels = Levels([*rows.labels, *(param.name for param in spec.params), *reduced])
    seeds = list(zip(spec.results, map(variable, heads), strict=True))
    gradients = pull_back(seeds, [x.name for x in spec.inputs], levels)
    return RowStory(
        heads=heads,
        gradients={
            name: to_text(tidy(shown(gradient)))
            for name, gradient in zip(names[1].results, gradients, strict=True)
        },
        forms=tuple(summarise(shown(loads(result.stable))).text for result in rows.results),
        operations={n.title: _count(k.program) for n, k in zip(names, rows.kernels, strict=True)},
        caveats=rows.caveats,
        stretches=rows.stretches,
    )


def _count(program: Program) -> str:
    steps = Counter(step.op in REDUCTIONS for step in program.steps)
    return f"{steps[False]} elementwise, {steps[True]} along the row"
