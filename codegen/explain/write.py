"""An op's story as plain text, or as LaTeX."""

from __future__ import annotations

from ..notation.markup import LATEX
from ..notation.typeset import derivative, equations
from ..program import Dtype, Op
from ..spec import OpSpec
from ..targets.describe import call_text, domains, shapes, typed_lines
from ..targets.environment import render_template
from .rows import story_of
from .study import studies


def as_text(op: Op, dtype: Dtype) -> str:
    return render_template(
        "explain/rowwise.j2" if not op.results else "explain/elementwise.j2",
        spec=op.spec,
        signature=call_text(op.spec),
        formula=typed_lines(op.spec.formula),
        domains=shapes(op.spec) + domains(op.spec),
        stories=[study.story(dtype) for study in studies(op)],
        story=story_of(op),
        dtype=dtype,
    )


def as_latex(op: Op) -> str:
    """One `aligned` block, for any display environment."""
    lines = equations(derivative(op.spec.name, (), LATEX), op.spec.formula, LATEX)
    for function, study in zip(result_names(op.spec), studies(op), strict=False):
        for wrt, formula in study.derivatives.items():
            lines += equations(derivative(function, wrt, LATEX), formula, LATEX)
    story = story_of(op)
    for name, formula in story.gradients.items() if story else ():
        lines += equations(derivative(name, (), LATEX), formula, LATEX)
    rows = " \\\\\n".join("  " + line.replace(" = ", " &= ", 1) for line in lines)
    return f"\\begin{{aligned}}\n{rows}\n\\end{{aligned}}\n"


def result_names(spec: OpSpec) -> list[str]:
    several = spec.returns_tuple
    return [f"{spec.name}_{i}" for i in range(len(spec.results))] if several else [spec.name]
