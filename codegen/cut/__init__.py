"""Cut a formula of several variables into atoms: functions of one, which the search is good at."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.expr import Expr, is_exact
from gen_ops.symbolic.naming import Wrt

from ..derive import derive
from ..graph.clamps import with_flat_roots
from ..graph.identities import in_careful_terms
from ..stabilise import Pole, Stabilised, stabilised
from ..verify.simulate import Simulator
from .atoms import Atoms, Stabiliser
from .divergence import by_quotient, with_log_ratios
from .logistic import by_gaps
from .magnitudes import by_magnitudes, without_idle_abs
from .piecewise import joins_of
from .poles import by_logarithms, by_norms
from .ratio import by_ratio
from .removable import removable_poles
from .symbols import Symbols
from .ties import without_patches
from .zero_bases import zero_bases

__all__ = ["Stabiliser", "solve", "stabilise_atom"]


def stabilise_atom(subject: Subject) -> Stabilised:
    return stabilised(subject, derive(subject.formula, subject.inputs, subject.order))


def solve(
    subject: Subject, stabiliser: Stabiliser = stabilise_atom
) -> tuple[Mapping[Wrt, Expr], Stabilised]:
    """The plain and the stable partials. `stabiliser` is asked for each atom, and may cache it."""
    if is_exact(subject.formula):
        formula = in_careful_terms(without_idle_abs(subject.formula))
        subject = replace(subject, formula=with_flat_roots(formula, subject.inputs))
    plain = derive(subject.formula, subject.inputs, subject.order)
    symbols = Symbols(bare := replace(subject, formula=without_patches(subject)))
    atoms = Atoms(subject, stabiliser)
    poles = [*removable_poles(bare, atoms), *zero_bases(bare, atoms)]
    if len(symbols.homes(subject.formula)) < 2:
        stable = stabiliser(subject)
        if left := [pole for pole in poles if _is_nan(stable, subject, pole)]:
            stable = stabilised(subject, plain, poles=left)
        return plain, stable
    if not is_exact(subject.formula):
        return plain, stabilised(subject, plain)
    formula, found = by_gaps(by_ratio(symbols), symbols)
    if is_final := formula is not bare.formula:
        rewritten = replace(subject, formula=formula)
    else:
        formula = with_log_ratios(by_quotient(by_magnitudes(formula, symbols), symbols), symbols)
        rewritten, (formula, found) = subject, by_norms(formula, subject)
        if not found:
            formula, found = by_logarithms(formula, subject)
    joins = joins_of(bare, formula, found, atoms, is_final)
    return plain, stabilised(subject, plain, joins, rewritten, poles)


def _is_nan(stable: Stabilised, subject: Subject, pole: Pole) -> bool:
    value = Simulator(subject.names, [pole.point], "float64").value
    return any(math.isnan(*value(form.float64)) for form in stable.forms.values())
