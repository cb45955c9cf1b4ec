"""Choose, for each partial and dtype, an accurate form to compute, and say where there is none.

Rounds of search and test alternate. Each test uses points that the search has not seen; if it
finds a failure, those points join the evidence and the search goes on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.caveat import Caveat
from gen_ops.symbolic.expr import TRUE, Expr, call
from gen_ops.symbolic.naming import Wrt

from ..graph.machine import flagged
from ..program import DTYPES, ByDtype, Outline, Piece
from ..spec import OpSpec
from ..verify.exclude import with_domain
from .joined import Joined, Joins
from .loops import Loops
from .poles import Beside, Pole
from .rounds import Rounds, Shared

__all__ = [
    "Beside",
    "Joined",
    "Joins",
    "Pole",
    "Stabilised",
    "stabilise",
    "stabilised",
    "subject_of",
]


@dataclass(frozen=True)
class Stabilised:
    forms: Mapping[Wrt, ByDtype[Expr]]
    pieces: Mapping[Wrt, ByDtype[tuple[Piece, ...]]]
    caveats: tuple[Caveat, ...]
    probes: ByDtype[tuple[Row, ...]]
    outlines: Mapping[Wrt, ByDtype[Outline | None]] = field(default_factory=dict)
    unsafe: Mapping[Wrt, ByDtype[Expr]] = field(default_factory=dict)  # where `slow` serves
    slow: Mapping[Wrt, Expr] = field(default_factory=dict)
    loops: Loops = field(default_factory=Loops)
    on_domain: Expr = TRUE  # elsewhere the forms are plain, and have no slow path

    def rescued(self, wrt: Wrt) -> ByDtype[Expr]:
        return ByDtype(*(call("and", self.unsafe[wrt][d], self.on_domain) for d in DTYPES))

    @property
    def flagged(self) -> dict[Wrt, ByDtype[Expr]]:
        """The forms, with a rare branch that stands for the slow path."""
        return {
            wrt: ByDtype(*(flagged(form[d], self.unsafe[wrt][d]) for d in DTYPES))
            for wrt, form in self.forms.items()
        }


def subject_of(spec: OpSpec, formula: Expr) -> Subject:
    return Subject(
        formula,
        inputs=tuple(v.name for v in spec.inputs),
        data=tuple(v.name for v in spec.data),
        params={v.name: v.default or 0.0 for v in spec.params},
        domains={v.name: v.domain for v in spec.variables},
        order=spec.order,
    )


def stabilise(spec: OpSpec, formula: Expr, plain: Mapping[Wrt, Expr]) -> Stabilised:
    return stabilised(subject_of(spec, formula), plain)


def stabilised(
    subject: Subject,
    plain: Mapping[Wrt, Expr],
    joins: Joins | None = None,
    rewritten: Subject | None = None,
    poles: Sequence[Pole] = (),
) -> Stabilised:
    """`rewritten` is an equal formula, which shows better where the op is not real."""
    shared = Shared(subject, plain, joins, rewritten, poles)
    double, single = (Rounds(shared, dtype).run() for dtype in reversed(DTYPES))
    return Stabilised(
        forms={wrt: ByDtype(single.forms[wrt], double.forms[wrt]) for wrt in plain},
        pieces={wrt: ByDtype(single.pieces[wrt], double.pieces[wrt]) for wrt in plain},
        caveats=with_domain(subject, single.caveats + double.caveats),
        probes=ByDtype(single.probes, double.probes),
        outlines={wrt: ByDtype(single.outlines[wrt], double.outlines[wrt]) for wrt in plain},
        unsafe={wrt: ByDtype(single.unsafe[wrt], double.unsafe[wrt]) for wrt in plain},
        slow=shared.slow,
        loops=single.loops,
        on_domain=double.on_domain,
    )
