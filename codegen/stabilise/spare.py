"""The plain form in float64, for a float32 partial that gives way to float64 in any case.

It is often several times quicker than float64's own form, which must keep 29 more bits.
"""

from __future__ import annotations

import itertools

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.reference import Status
from gen_ops.symbolic.expr import Expr, any_of

from ..graph.machine import flagged, usual_cost
from ..safety import cancelled, unsafe
from ..verify.evidence import Batch, Evidence
from ..verify.simulate import Simulator
from ..verify.verdict import Finished
from .conventions import Conventions

_WORTHWHILE = 0.75  # of the cost of float64's form
_SATURATED = 32  # a logit past this is rare
_MOST_DOUBTED, _NEAR = 0.15, 2.0**-7


def spare_form(single: Finished, evidence: Evidence, conventions: Conventions) -> Expr | None:
    """It has a rare branch wherever float64's own form must serve after all."""
    subject, plain, slow, wrt = evidence.subject, single.plain, single.slow, single.wrt
    doubt = any_of([cancelled(plain, subject.domains), unsafe(plain, subject, "float64")])
    form = conventions.applied(flagged(plain, doubt), plain, plain)
    if usual_cost(form) > _WORTHWHILE * usual_cost(slow, unsafe(slow, subject, "float64")):
        return None
    for batch in evidence.batches:
        wide, truth = Simulator(subject.names, batch.rows, "float64"), batch.expected(wrt)
        doubted = wide.value(doubt)
        with np.errstate(over="ignore"):
            wrong = ~doubted & (truth.excess(wide.value(form).astype("float32")) > 1)
        if wrong.any() and (batch.slow_excess(slow, wrt, wrong) <= 1).any():
            return None
        # A rare branch is slow, and data can be full of zeros at which the plain form is NaN.
        lost = np.isnan(wide.value(plain)) & (truth.status == Status.KNOWN)
        lost &= batch.moderate & (np.abs(batch.rows) < _SATURATED).all(axis=1)
        for row in itertools.compress(batch.rows, lost):
            if all(x in subject.domain(name) for name, x in zip(subject.names, row, strict=True)):
                return None
        if batch is evidence.batches[0] and _share(doubted, batch) > _MOST_DOUBTED:
            return None
    return form


def _share(chosen: Array, batch: Batch) -> float:
    """Of the ordinary points, less the near ties, which are far commoner than in data."""
    apart = batch.usual.copy()
    for a, b in itertools.combinations(np.transpose(batch.rows), 2):
        apart &= ~np.isclose(a, b, rtol=_NEAR, atol=0)
    return float(chosen[apart].sum() / max(apart.sum(), 1))
