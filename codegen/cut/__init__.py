"""Cut a formula of several variables into atoms: functions of one, which the search is good at."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.calculus import partial_by
from gen_ops.symbolic.expr import NAN, ZERO, Expr, is_exact, postorder, select
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.text import to_text

from ..derive import derive
from ..graph.machine import to_machine, unmarked
from ..program import Dtype, Outline
from ..stabilise import Joined, Joins, Pole, Stabilised, stabilised
from ..verify.simulate import Simulator
from .atoms import Atoms, Stabiliser
from .differences import SPECIAL, Regime, regimes
from .divergence import by_quotient
from .join import Joiner
from .logistic import by_gaps
from .narrow import TooWide
from .poles import by_logarithms, by_norms
from .ratio import by_ratio
from .removable import removable_poles
from .symbols import Symbols

__all__ = ["Stabiliser", "solve", "stabilise_atom"]

_DEEPEST_BRANCH = 3
_CUT = re.compile(r"(?<=\b_u)\d+")


def stabilise_atom(subject: Subject) -> Stabilised:
    return stabilised(subject, derive(subject.formula, subject.inputs, subject.order))


def solve(
    subject: Subject, stabiliser: Stabiliser = stabilise_atom
) -> tuple[Mapping[Wrt, Expr], Stabilised]:
    """The plain and the stable partials. `stabiliser` is asked for each atom, and may cache it."""
    plain = derive(subject.formula, subject.inputs, subject.order)
    symbols = Symbols(subject)
    poles = removable_poles(subject, atoms := Atoms(subject, stabiliser))
    if len(symbols.homes(subject.formula)) < 2:
        stable = stabiliser(subject)
        if left := [pole for pole in poles if _is_nan(stable, subject, pole)]:
            stable = stabilised(subject, plain, poles=left)
        return plain, stable
    if not is_exact(subject.formula):
        return plain, stabilised(subject, plain)
    formula, found = by_gaps(by_ratio(symbols), symbols)
    if is_final := formula is not subject.formula:
        rewritten = replace(subject, formula=formula)
    else:
        rewritten, (formula, found) = subject, by_norms(by_quotient(formula, symbols), subject)
        if not found:
            formula, found = by_logarithms(formula, subject)
    joins = _joins(subject, formula, found, atoms, is_final)
    return plain, stabilised(subject, plain, joins, rewritten, poles)


def _is_nan(stable: Stabilised, subject: Subject, pole: Pole) -> bool:
    value = Simulator(subject.names, [pole.point], "float64").value
    return any(math.isnan(*value(form.float64)) for form in stable.forms.values())


def _final(joins: Joins) -> Joins:
    return lambda wrt, dtype: (joined._replace(is_final=True) for joined in joins(wrt, dtype))


def _joins(
    subject: Subject, formula: Expr, found: Sequence[Regime], atoms: Atoms, is_final: bool
) -> Joins | None:
    """`formula` equals the subject's, and so does each of the regimes `found`."""

    def joined(subject: Subject, atoms: Atoms) -> Joins:
        joins = _by_branch(subject, formula, atoms, _DEEPEST_BRANCH)
        for condition, main, rest in found:
            if rest is ZERO:
                joins = _either(condition, _by_branch(subject, main, atoms, _DEEPEST_BRANCH), joins)
            else:
                joins = _either(condition, _in_regime(subject, main, atoms, rest), joins)
        return joins

    with suppress(TooWide):
        joins = joined(subject, atoms)
        return _final(joins) if is_final else joins
    with suppress(TooWide):  # the value has the fewest terms
        alone = replace(subject, order=0)
        value = joined(alone, Atoms(alone, atoms.stabiliser))
        return lambda wrt, dtype: iter(()) if wrt else value(wrt, dtype)
    return None


def _by_branch(subject: Subject, formula: Expr, atoms: Atoms, depth: int) -> Joins:
    branches = formula.op == "select" and depth
    if not branches and (found := regimes(formula, Symbols(subject))):
        return _by_regime(subject, formula, atoms, found)
    try:
        return Joiner(subject, formula, atoms, subject.is_wide and not branches).forms
    except TooWide:
        if not branches:
            raise
    yes, no = (_by_branch(subject, side, atoms, depth - 1) for side in formula.args[1:])
    return _either(formula.args[0], yes, no)


def _by_regime(subject: Subject, formula: Expr, atoms: Atoms, found: Sequence[Regime]) -> Joins:
    split = whole = _in_regime(subject, formula, atoms)
    for condition, main, rest in reversed(found):
        split = _either(condition, _in_regime(subject, main, atoms, rest), split)

    def forms(wrt: Wrt, dtype: Dtype) -> Iterator[Joined]:
        if sum(node.op in SPECIAL for node in postorder([_plain(subject, formula, wrt)])) < 2:
            return whole(wrt, dtype)
        return _final(split)(wrt, dtype)

    return forms


def _plain(subject: Subject, formula: Expr, wrt: Wrt) -> Expr:
    return partial_by(formula, (subject.inputs[i] for i in wrt))


def _either(condition: Expr, yes: Joins, no: Joins) -> Joins:
    def forms(wrt: Wrt, dtype: Dtype) -> Iterator[Joined]:
        a, b = next(yes(wrt, dtype)), next(no(wrt, dtype))
        first, second = a.outline, _after(a.outline, b.outline)
        outline = Outline(
            f"{first.text} if {to_text(unmarked(condition), one_line=True)} else {second.text}",
            first.cuts + second.cuts,
            tuple(dict.fromkeys(first.atoms + second.atoms)),
        )
        form = select(to_machine(condition), a.form, b.form)
        yield Joined(form, outline, a.is_final or b.is_final, a.has_kinks or b.has_kinks)

    return forms


def _after(first: Outline, second: Outline) -> Outline:
    """`second`, with its cuts numbered on from those of `first`."""
    taken = max((int(name.removeprefix("_u")) for name, _ in first.cuts), default=0)
    renamed = functools.partial(_CUT.sub, lambda number: str(int(number[0]) + taken))
    cuts = tuple((renamed(name), renamed(text)) for name, text in second.cuts)
    return Outline(renamed(second.text), cuts, second.atoms)


def _in_regime(subject: Subject, formula: Expr, atoms: Atoms, rest: Expr = ZERO) -> Joins:
    """The joined partials of `formula`, if it can be cut, plus the plain ones of `rest`."""
    if NAN in postorder([formula]):
        return lambda wrt, dtype: iter([Joined(NAN, Outline("nan", (), ()))])
    try:
        joiner = Joiner(subject, formula, atoms)
    except TooWide:
        joiner, rest = Joiner(subject, ZERO, atoms), formula + rest

    def forms(wrt: Wrt, dtype: Dtype) -> Iterator[Joined]:
        form, outline, *_ = next(joiner.forms(wrt, dtype))
        plain = _plain(subject, rest, wrt)
        if plain is not ZERO:
            text = "the plain form" if form is ZERO else f"{outline.text} + series"
            outline = replace(outline, text=text)
        yield Joined(form + to_machine(plain), outline)

    return forms
