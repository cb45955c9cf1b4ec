"""The story of a row-wise op, which has gradients but no partials and no ranges."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from gen_ops.symbolic.expr import Expr, loads, variable
from gen_ops.symbolic.rows import REDUCTIONS, Levels, pull_back
from gen_ops.symbolic.text import to_text

from ..notation.rows import as_typed
from ..notation.summarise import summarise
from ..notation.tidy import tidy
from ..program import Program, Rows
from ..spec import OpSpec
from ..targets.rows import kernel_names


@dataclass(frozen=True)
class RowStory:
    heads: tuple[str, ...]  # the name of each result's gradient
    gradients: Mapping[str, str]  # by name, as in `x_grad`
    forms: tuple[str, ...]  # how each result is computed
    operations: Mapping[str, str]  # by kernel
    caveats: tuple[str, ...]
    stretches: tuple[str, ...] = ()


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
