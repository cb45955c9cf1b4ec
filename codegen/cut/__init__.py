"""Cut a formula of several variables into atoms: functions of one, which the search is good at."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.expr import Expr, is_exact, select
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.text import to_text

from ..derive import derive
from ..graph.machine import to_machine
from ..program import Dtype, Outline
from ..stabilise import Joined, Joins, Stabilised, stabilised
from .atoms import Atoms, Stabiliser
from .join import Joiner
from .narrow import TooWide
from .symbols import Symbols

__all__ = ["Stabiliser", "solve", "stabilise_atom"]

_DEEPEST_BRANCH = 3


def stabilise_atom(subject: Subject) -> Stabilised:
    return stabilised(subject, derive(subject.formula, subject.inputs, subject.order))


def solve(
    subject: Subject, stabiliser: Stabiliser = stabilise_atom
) -> tuple[Mapping[Wrt, Expr], Stabilised]:
    """The plain and the stable partials. `stabiliser` is asked for each atom, and may cache it."""
    plain = derive(subject.formula, subject.inputs, subject.order)
    if len(Symbols(subject).homes(subject.formula)) < 2:
        return plain, stabiliser(subject)
    return plain, stabilised(subject, plain, _joins(subject, stabiliser))


def _joins(subject: Subject, stabiliser: Stabiliser) -> Joins | None:
    if not is_exact(subject.formula):
        return None
    try:
        atoms = Atoms(subject, stabiliser)
        return _by_branch(subject, subject.formula, atoms, _DEEPEST_BRANCH)
    except TooWide:
        return None


def _by_branch(subject: Subject, formula: Expr, atoms: Atoms, depth: int) -> Joins:
    try:
        return Joiner(subject, formula, atoms).forms
    except TooWide:
        if formula.op != "select" or not depth:
            raise
    yes, no = (_by_branch(subject, side, atoms, depth - 1) for side in formula.args[1:])

    def forms(wrt: Wrt, dtype: Dtype) -> Iterator[Joined]:
        a, b = next(yes(wrt, dtype)), next(no(wrt, dtype))
        condition = to_text(formula.args[0], one_line=True)
        outline = Outline(
            f"{a.outline.text} if {condition} else {b.outline.text}",
            a.outline.cuts + b.outline.cuts,
            a.outline.atoms + b.outline.atoms,
        )
        yield Joined(select(to_machine(formula.args[0]), a.form, b.form), outline)

    return forms
