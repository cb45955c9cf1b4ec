"""The joined partials of a formula, from those of its branches and regimes."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.calculus import partial_by
from gen_ops.symbolic.expr import (
    COMPARISONS,
    NAN,
    ZERO,
    Expr,
    postorder,
    select,
    substitute,
)
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.text import to_text

from ..graph.machine import to_machine, unmarked
from ..program import Dtype, Outline
from ..stabilise import Joined, Joins
from .atoms import Atoms
from .differences import SPECIAL, Regime, regimes
from .forks import first_fork, sides
from .join import Joiner
from .mixtures import mixtures
from .narrow import TooWide
from .symbols import Symbols

_DEEPEST_BRANCH = 3
_CUT = re.compile(r"(?<=\b_u)\d+")


def joins_of(
    subject: Subject, formula: Expr, found: Sequence[Regime], atoms: Atoms, is_final: bool
) -> Joins | None:
    """`formula` equals the subject's, and so does each of the regimes `found`."""
    with suppress(TooWide):
        joins = _among(subject, formula, found, atoms)
        return _final(joins) if is_final else joins
    with suppress(TooWide):  # the value has the fewest terms
        alone = replace(subject, order=0)
        value = _among(alone, formula, found, Atoms(alone, atoms.stabiliser))
        return lambda wrt, dtype: iter(()) if wrt else value(wrt, dtype)
    return None


def _final(joins: Joins) -> Joins:
    return lambda wrt, dtype: (joined._replace(is_final=True) for joined in joins(wrt, dtype))


def _among(subject: Subject, formula: Expr, found: Sequence[Regime], atoms: Atoms) -> Joins:
    """`formula` serves outside the regimes `found`."""
    joins = _by_branch(subject, formula, atoms, _DEEPEST_BRANCH)
    for condition, main, rest in reversed(found):
        if rest is ZERO:
            joins = _either(condition, _by_branch(subject, main, atoms, _DEEPEST_BRANCH), joins)
        else:
            joins = _either(condition, in_regime(subject, main, atoms, rest), joins)
    return joins


def _by_branch(subject: Subject, formula: Expr, atoms: Atoms, depth: int) -> Joins:
    branches = formula.op == "select" and depth
    if not branches and (found := regimes(formula, Symbols(subject))):
        return _by_regime(subject, formula, atoms, found)
    try:
        if not branches and (found := mixtures(formula, Symbols(subject))):
            return _final(_by_mixture(subject, found, atoms, depth))
        return Joiner(subject, formula, atoms, subject.is_wide and not branches).forms
    except TooWide:
        if not (depth and (test := first_fork(formula, Symbols(subject)))):
            raise
    yes, no = (_by_branch(*side, atoms, depth - 1) for side in sides(subject, formula, test))
    return _either(test, yes, no)


def _by_mixture(subject: Subject, found: Sequence[Regime], atoms: Atoms, depth: int) -> Joins:
    """The parts may cancel as they were typed, so the conditions are joined from atoms too."""
    *earlier, joins = (_by_branch(subject, regime.formula, atoms, depth) for regime in found)
    sizes = (n.args[0] for n in postorder(r.condition for r in found) if n.op in COMPARISONS)
    parts = {size: Joiner(replace(subject, order=0), size, atoms).forms for size in sizes}
    for regime, own in reversed(list(zip(found, earlier, strict=False))):
        joins = _either(regime.condition, own, joins, parts)
    return joins


def _by_regime(subject: Subject, formula: Expr, atoms: Atoms, found: Sequence[Regime]) -> Joins:
    split = whole = in_regime(subject, formula, atoms)
    for condition, main, rest in reversed(found):
        split = _either(condition, in_regime(subject, main, atoms, rest), split)

    def forms(wrt: Wrt, dtype: Dtype) -> Iterator[Joined]:
        if sum(node.op in SPECIAL for node in postorder([_plain(subject, formula, wrt)])) < 2:
            return whole(wrt, dtype)
        return _final(split)(wrt, dtype)

    return forms


def _plain(subject: Subject, formula: Expr, wrt: Wrt) -> Expr:
    return partial_by(formula, (subject.inputs[i] for i in wrt))


def _either(
    condition: Expr, yes: Joins, no: Joins, parts: Mapping[Expr, Joins] | None = None
) -> Joins:
    """`parts` of the condition are computed as those join them."""

    def forms(wrt: Wrt, dtype: Dtype) -> Iterator[Joined]:
        a, b = next(yes(wrt, dtype)), next(no(wrt, dtype))
        first, second = a.outline, _after(a.outline, b.outline)
        chosen = f"({first.text})" if " if " in first.text else first.text
        outline = Outline(
            f"{chosen} if {to_text(unmarked(condition), one_line=True)} else {second.text}",
            first.cuts + second.cuts,
            tuple(dict.fromkeys(first.atoms + second.atoms)),
        )
        known = {to_machine(x): next(joins((), dtype)).form for x, joins in (parts or {}).items()}
        form = select(substitute(to_machine(condition), known), a.form, b.form)
        yield Joined(form, outline, a.is_final or b.is_final, a.has_kinks or b.has_kinks)

    return forms


def _after(first: Outline, second: Outline) -> Outline:
    """`second`, with its cuts numbered on from those of `first`."""
    taken = max((int(name.removeprefix("_u")) for name, _ in first.cuts), default=0)
    renamed = functools.partial(_CUT.sub, lambda number: str(int(number[0]) + taken))
    cuts = tuple((renamed(name), renamed(text)) for name, text in second.cuts)
    return Outline(renamed(second.text), cuts, second.atoms)


def in_regime(subject: Subject, formula: Expr, atoms: Atoms, rest: Expr = ZERO) -> Joins:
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
