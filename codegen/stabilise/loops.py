"""Choose what a float32 loop computes, given that float64 can take any element over.

A form with a search's exceptions is right for any element. Without them it is shorter and right
for most, and a loop that leaves the others to float64 is often quicker.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gen_ops.symbolic.expr import Expr, any_of, fold
from gen_ops.symbolic.naming import Wrt

from ..graph.conditions import not_finite
from ..graph.machine import flagged, never_rare, usual_cost
from ..safety import unsafe
from ..verify.evidence import Evidence
from ..verify.verdict import Finished
from .conventions import Conventions
from .spare import spare_form
from .widen import ordinary_share

_FLOAT64_PRICE = 2.7  # of a step: half the lanes, and longer polynomials
_SCALAR_PRICE = 12
_GATHER_COST = 200  # multiplications, to move an element to the float64 loop and back
_WORTH_A_TRY = 0.85  # of the finished forms' cost
_LEAST_SAVING = 10  # multiplications more, which the test for its failures may cost
_MOST_FAILING = 0.08  # of ordinary points, for a short form
_MOST_ONE_AT_A_TIME = 0.04  # of ordinary points
_DIVERGENT = 0.02  # of ordinary points: then most of a GPU's warps would wait for the slow path


class Loops(NamedTuple):
    """Each form has a rare branch wherever another must serve."""

    widened: Mapping[Wrt, Expr | None] = {}  # for float64 everywhere, with a quicker form if any
    quick: Mapping[Wrt, Expr] = {}  # float32 forms that a CPU computes in place of any other
    trusts_float64: bool = False  # whether that dtype's forms may serve any float32 element


class LoopChooser:
    """Where a partial is `doubtful`, float64 may lose more than its spare digits."""

    def __init__(
        self, evidence: Evidence, conventions: Conventions, doubtful: Mapping[Wrt, Expr]
    ) -> None:
        self._evidence, self._conventions, self._doubtful = evidence, conventions, doubtful
        self._subject = evidence.subject

    def worth_trying(self, forms: Sequence[Finished], short: Mapping[Wrt, Expr]) -> list[Finished]:
        """`forms`, with those of the `short` ones that seldom fail, where a kernel gains enough."""

        def shorter(form: Finished) -> Finished:
            if short.get(form.wrt, form.form) is form.form:
                return form
            other = form._replace(form=short[form.wrt], is_final=False)
            failing = other.excess(first := self._evidence.batches[0])[first.ordinary] > 1
            return other if failing.sum() < _MOST_FAILING * failing.size else form

        found = []
        for group in _kernels(forms):
            others = list(map(shorter, group))
            saves = self._cost(others) + _LEAST_SAVING < _WORTH_A_TRY * self._cost(group)
            found += others if saves else group
        return found

    def affordable(self, forms: Sequence[Finished]) -> list[Finished]:
        """Unless the float64 loop may take them, rare elements are computed one at a time."""
        most = 1 if all(map(self._trusts, forms)) else _MOST_ONE_AT_A_TIME
        return [
            form.giving_way([()]) if ordinary_share(self._evidence, form.widened) > most else form
            for form in forms
        ]

    def chosen(self, forms: Sequence[Finished], short: Sequence[Finished]) -> Loops:
        """Both lists give way where they fail."""
        trusts, least = all(map(self._trusts, forms)), _DIVERGENT
        shares = {form: ordinary_share(self._evidence, form.widened) for form in forms}
        if not trusts:  # a joint kernel takes sound partials to float64 along with the others
            least = 1 if any(shares[form] == 1 for form in forms if len(form.wrt) < 2) else math.inf
        widened: dict[Wrt, Expr | None] = {}
        quick: dict[Wrt, Expr] = {}
        for own, others in zip(_kernels(forms), _kernels(short), strict=True):
            common = [form for form in own if shares[form] >= least]
            spare = {
                form.wrt: spare_form(form, self._evidence, self._conventions)
                for form in own
                if form in common or (trusts and _is_far_longer_than_plain(form))
            }
            if not spare and others == own:
                continue
            options = [own, *[others] * all(map(self._is_as_good, others, own))]
            best = min(options, key=lambda option: self._price(option, trusts))
            if spare and self._wide_cost(own, spare) < self._price(best, trusts):
                widened |= spare
            elif common or best != own:
                widened |= spare if common else {}
                quick |= {form.wrt: self._flagged(form, forms[0].form) for form in best}
        return Loops(widened, quick, trusts)

    def _trusts(self, form: Finished) -> bool:
        """Whether float64 is right wherever float32 is, which may have a patch that it lacks."""
        for batch in self._evidence.batches:
            if (wanted := batch.simulator.value(self._doubtful[form.wrt])).any():
                wanted = wanted & (form.excess(batch) <= 1)
                if (batch.slow_excess(form.slow, form.wrt, wanted) > 1).any():
                    return False
        return True

    def _is_as_good(self, short: Finished, form: Finished) -> bool:
        """Wherever a loop keeps it, at points that came after its regions too."""
        return short == form or not any(
            (~batch.simulator.value(self._tests([short])) & (short.excess(batch) > 1)).any()
            for batch in self._evidence.batches
        )

    def _flagged(self, form: Finished, value: Expr) -> Expr:
        whole = self._conventions.applied(form.form, form.plain, value)
        return flagged(whole, any_of([self._tests([form]), not_finite(form.form)]))

    def _price(self, forms: Sequence[Finished], trusts: bool) -> float:
        own, share = self._cost(forms), ordinary_share(self._evidence, self._tests(forms))
        again = self._wide_cost(forms, {}) if trusts else _SCALAR_PRICE * own
        return own + share * (_GATHER_COST + again)

    def _wide_cost(self, forms: Sequence[Finished], spare: Mapping[Wrt, Expr | None]) -> float:
        tests = (fold(unsafe(f.slow, self._subject, "float64"), never_rare) for f in forms)
        stable = map(flagged, (form.slow for form in forms), tests)
        pairs = zip(forms, stable, strict=True)
        return _FLOAT64_PRICE * usual_cost(*(spare.get(f.wrt) or own for f, own in pairs))

    def _tests(self, forms: Sequence[Finished]) -> Expr:
        return any_of(form.risk(self._subject, "float32") for form in forms)

    def _cost(self, forms: Sequence[Finished]) -> int:
        return usual_cost(*(form.form for form in forms), fold(self._tests(forms), never_rare))


def _is_far_longer_than_plain(form: Finished) -> bool:
    """And fails somewhere even so. A spare form may then be quicker."""
    is_long = usual_cost(form.form) > _FLOAT64_PRICE * usual_cost(form.plain)
    return is_long and bool(form.widened.variables)


def _kernels(forms: Sequence[Finished]) -> list[list[Finished]]:
    """Those of each order, which a loop computes together."""
    return [[*group] for _, group in itertools.groupby(forms, lambda form: len(form.wrt))]
