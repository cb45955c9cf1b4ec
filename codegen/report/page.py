"""From finished ops to the text of the page."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from markupsafe import Markup

from ..explain.lines import lines
from ..explain.rows import story_of
from ..explain.study import LineStory, PartialStory, Study, studies
from ..explain.write import result_names
from ..holes.findings import Findings
from ..notation.markup import MATHML
from ..notation.typeset import derivative, equations
from ..program import DTYPES, Dtype, Op
from ..targets.describe import call_text, caveats, domains, shapes, typed_lines
from ..targets.environment import render_template
from .panels import Strip, strip
from .plots import HEIGHT, WIDTH

_LONGEST_TYPESET = 1500  # characters; anything longer reads no better as maths


@dataclass(frozen=True)
class Maths:
    equations: Sequence[Markup]
    text: str = ""  # instead, for a formula that is too long


@dataclass(frozen=True)
class Section:
    """About one result."""

    derivatives: Sequence[Maths]
    strips: Sequence[Strip]
    forms: Mapping[Dtype, Sequence[PartialStory]]
    lines: Sequence[LineStory]
    caveats: Sequence[str]


def card(op: Op, findings: Findings | None = None, is_verified: bool = False) -> str:
    """The part of the page about one op."""
    spec = op.spec
    sections = list(map(_section, result_names(spec), studies(op)))
    story = story_of(op)
    gradients = story.gradients if story else {}
    return render_template(
        "report/card.html.j2",
        spec=spec,
        signature=call_text(spec),
        typed="\n".join(typed_lines(spec.formula)),
        formula=_maths(spec.name, (), spec.formula),
        domains=shapes(spec) + domains(spec),
        sections=sections,
        rows=story,
        kind="shaped" if op.shaped else "row-wise" if op.rows else "",
        gradients=[_maths(name, (), text) for name, text in gradients.items()],
        warnings=len(caveats(op)),
        findings=findings,
        is_verified=is_verified,
        width=WIDTH,
        height=HEIGHT,
    )


def page(title: str, ops: Sequence[Op], cards: Sequence[str]) -> str:
    warned = {op.spec.name for op in ops if caveats(op)}
    return render_template(
        "report/page.html.j2",
        title=title,
        names=[op.spec.name for op in ops],
        warned=warned,
        cards=list(map(Markup, cards)),
        dtypes=DTYPES,
    )


def _section(function: str, study: Study) -> Section:
    return Section(
        derivatives=[_maths(function, wrt, text) for wrt, text in study.derivatives.items()],
        strips=[strip(study, line) for line in lines(study.subject)],
        forms={dtype: study.partials(dtype) for dtype in DTYPES},
        lines=study.lines(),
        caveats=study.warnings(),
    )


def _maths(function: str, wrt: Sequence[str], text: str) -> Maths:
    left = derivative(function, wrt, MATHML)
    if len(text) <= _LONGEST_TYPESET:
        with suppress(RecursionError):  # hundreds of factors in a row
            return Maths(list(map(Markup, equations(left, text, MATHML))))
    return Maths([Markup(MATHML.row(left, MATHML.sign("=")))], text)
