"""Say where the finished forms still fail, and by how much."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from gen_ops.accuracy.measure import ROUNDINGS, Array
from gen_ops.accuracy.reference import Status
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.caveat import (
    LOSES_DIGITS,
    NAN,
    NEARLY_ALL,
    NO_LIMIT,
    SLIGHT,
    SPENT,
    Caveat,
)
from gen_ops.symbolic.expr import (
    FALSE,
    INF,
    TRUE,
    Expr,
    any_of,
    call,
    value_only,
    variable,
)
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.text import to_text

from ..graph.machine import to_machine
from ..program import partial_label
from ..safety import unsafe
from .bounds import Region, within
from .evidence import Batch, Evidence
from .regions import DOUBTFUL, Sizes, failing_regions, has_a_short_name
from .symptoms import gaps_to_edges, symptoms

__all__ = ["Finished", "failing_regions", "scouted", "verdict"]

_UNSEEN = 3  # times the simulated error: what a real library's functions may make of it
GRAVE = 256  # times the tolerance; a slight failure loses under four digits
_FRINGE = 8  # so few slight failures may be the edge of a severe one
_OFTEN = 0.25  # of the failing points, for a partial to be named in a range
_SCOUTINGS, _SCOUTS = 2, 200  # rounds around the failures, and points in each


class Finished(NamedTuple):
    wrt: Wrt
    plain: Expr
    form: Expr
    slow: Expr  # for where `form` is unsafe
    is_spent: bool  # whether its search ran out of steps
    is_final: bool = False  # its atoms' errors cancel in ways that the estimate cannot follow
    widened: Expr = FALSE  # where else `slow` serves, for its spare digits

    def giving_way(self, regions: Sequence[Region]) -> Finished:
        where = within(regions)
        anywhere = [call("le", -INF, variable(x)) for x in sorted(self.slow.variables)]
        return self._replace(widened=any_of(anywhere[:1]) if where is TRUE else where)

    def risk(self, subject: Subject, dtype: str) -> Expr:
        """Where `slow` serves."""
        return any_of([unsafe(self.form, subject, dtype), self.widened])

    def excess(self, batch: Batch) -> Array:
        excess = batch.excess(self.form, self.wrt, self.slow)
        if self.is_final:
            seen = batch.expected(self.wrt).excess(batch.simulator.value(self.form))
            with np.errstate(over="ignore"):
                excess = np.minimum(excess, _UNSEEN * seen)
        # Spare digits do no harm, but `slow` may lack a patch that `form` has.
        may_differ = (excess > DOUBTFUL) | batch.awkward
        if (wanted := batch.simulator.value(self.widened) & may_differ).any():
            excess[wanted] = batch.slow_excess(self.slow, self.wrt, wanted)
        return excess


def scouted(
    evidence: Evidence, forms: Sequence[Finished], batch: Callable[[Sequence[Row]], Batch]
) -> Array:
    """Each form's excess at each point, once some around the failures have joined the evidence."""
    subject = evidence.subject
    sampler = Sampler(subject, evidence.dtype, "verdict")

    def judged(points: Batch) -> Array:
        excess = [form.excess(points) for form in forms]
        return np.where(points.simulator.value(to_machine(subject.serves)), excess, 0)

    excess = np.hstack(list(map(judged, evidence.batches)))
    for _ in range(_SCOUTINGS if (excess > 1).any() and len(subject.formula.variables) > 1 else 0):
        rows = evidence.rows
        failing = [rows[i] for i in np.flatnonzero(excess.max(axis=0) > 1)]
        count = int(_SCOUTS * max(subject.density, 0.3))
        scouts = (_scout(sampler.choice(failing), sampler) for _ in range(count))
        evidence.batches.append(batch([failing[0], *filter(sampler.admits, scouts)]))
        excess = np.hstack([excess, judged(evidence.batches[-1])])
    return excess


def verdict(
    evidence: Evidence, forms: Sequence[Finished], batch: Callable[[Sequence[Row]], Batch]
) -> list[Caveat]:
    """All the partials that have one fault share its regions, as they share one warning."""
    subject, dtype = evidence.subject, evidence.dtype
    excess = scouted(evidence, forms, batch)
    rows = evidence.rows
    status = np.array([[truth.status[form.wrt] for truth in evidence.truths] for form in forms])
    no_limit = status == Status.NO_LIMIT
    for i in np.flatnonzero(no_limit.any(axis=0)):  # at an open end, the user has been told
        no_limit[:, i] &= all(
            x in subject.domain(n) for n, x in zip(subject.names, rows[i], strict=True)
        )
    is_slight = (excess <= GRAVE) & _has_two_causes(evidence, excess.max(axis=0))
    slight, excess = np.where(is_slight, excess, 0), np.where(is_slight, 0, excess)
    is_nan = np.isnan([evidence.value(finished.form) for finished in forms])
    fault = NAN if is_nan[excess > 1].all() else LOSES_DIGITS
    if any(f.is_spent for f, own in zip(forms, excess, strict=True) if own.max() > 1):
        fault = SPENT + fault
    caveats = []
    causes = {NO_LIMIT: np.where(no_limit, np.inf, 0), fault: excess, SLIGHT: slight}
    for text, amounts in causes.items():
        if (worst := amounts.max(axis=0)).max() > 1:
            is_neutral = (worst == 0) & (status >= Status.FREE).all(axis=0)
            is_neutral |= (text == SLIGHT) & (excess > 1).any(axis=0) & (worst <= 1)
            sizes = _named_sizes(evidence, forms, amounts)
            regions = failing_regions(subject, rows, np.where(is_neutral, np.nan, worst), sizes)
            first = evidence.batches[0]  # the later ones crowd around the failures
            usual, share = first.usual, None
            if first.simulator.value(within(regions))[usual].sum() > NEARLY_ALL * usual.sum():
                share = float((worst[: len(usual)][usual] > 1).mean())
            caveats += [
                Caveat(
                    form.wrt,
                    partial_label(subject.inputs, form.wrt),
                    dtype,
                    text,
                    regions,
                    float(own.max()) * ROUNDINGS,
                    share=share,
                )
                for form, own in zip(forms, amounts, strict=True)
                if (own[worst > 1] > DOUBTFUL).any()
            ]
    return caveats


def _named_sizes(evidence: Evidence, forms: Sequence[Finished], excess: Array) -> Sizes:
    """The partials that fail most, and the parts of the formula that cancel there."""
    subject, counts = evidence.subject, (excess > 1).sum(axis=1)
    typed, failing = value_only(subject.formula), excess.max(axis=0) > 1
    parts = symptoms(typed, lambda node: evidence.value(to_machine(node)), failing)
    parts += gaps_to_edges(typed)
    often = itertools.compress(forms, counts > _OFTEN * failing.sum())
    sizes = {part: to_text(part) for part in parts if has_a_short_name(part)}
    sizes |= {form.plain: partial_label(subject.inputs, form.wrt) for form in often}
    return Sizes(sizes, evidence.value)


def _has_two_causes(evidence: Evidence, excess: Array) -> bool:
    """Whether moderate arguments lose a few digits, away from the places that lose most."""
    rows, severe = evidence.rows, excess > GRAVE
    moderate = evidence.moderate & np.isfinite(rows).all(axis=1)
    slight = (excess > 1) & ~severe & moderate
    if not (slight.any() and (severe & moderate).any()):
        return bool(slight.any() and severe.any())
    subject = evidence.subject
    regions = failing_regions(subject, rows, np.where(severe, excess, 0))
    return bool((slight & ~evidence.value(within(regions))).sum() > _FRINGE)


def _scout(row: Row, sampler: Sampler) -> Row:
    """`row` with a variable or two changed, which shows whether the failure depends on them."""
    names, values = sampler.subject.names, list(row)
    used = [i for i, name in enumerate(names) if name in sampler.subject.formula.variables]
    kind = sampler.uniform()
    moved = (
        used if kind > 0.85 else [sampler.choice(used) for _ in range(sampler.choice((1, 1, 2)))]
    )
    other, shift = (
        sampler.rows(1, 0.25)[0],
        sampler.choice((-1, 1)) * 2 ** int(sampler.uniform() * 5),
    )
    for i in moved:
        mantissa, power = math.frexp(values[i])
        power = power // 2 if 0.4 < kind < 0.55 else power + shift
        values[i] = other[i] if kind < 0.4 or power > sampler.top else math.ldexp(mantissa, power)
    return tuple(values)
