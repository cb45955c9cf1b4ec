"""Choose, for each partial and dtype, an accurate form to compute, and say where there is none.

Rounds of search and test alternate. Each test uses points that the search has not seen; if it
finds a failure, those points join the evidence and the search goes on.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.caveat import Caveat
from gen_ops.symbolic.expr import NAN, Expr, call, select
from gen_ops.symbolic.naming import Wrt

from ..graph.machine import RARELY
from ..program import DTYPES, ByDtype, Dtype, Outline, Piece
from ..spec import OpSpec
from ..verify.exclude import with_domain
from .joined import Joined, Joins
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
    # The float32 partials that mostly give way to float64, each with a quicker form if it has one.
    widened: Mapping[Wrt, Expr | None] = field(default_factory=dict)
    trusts_float64: bool = False

    @property
    def flagged(self) -> dict[Wrt, ByDtype[Expr]]:
        """The forms, with a rare branch that stands for the slow path."""

        def flag(wrt: Wrt, dtype: Dtype) -> Expr:
            form, risk = self.forms[wrt][dtype], self.unsafe[wrt][dtype]
            return select(call(RARELY, risk), NAN, form) if risk.variables else form

        return {wrt: ByDtype(*(flag(wrt, dtype) for dtype in DTYPES)) for wrt in self.forms}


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
        widened=single.widened,
        trusts_float64=single.trusts_float64,
    )
