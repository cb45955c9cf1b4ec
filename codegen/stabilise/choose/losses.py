"""What a point costs a candidate, in units that a step of run time is priced in too."""

from __future__ import annotations

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.reference import Status
from gen_ops.symbolic.expr import all_of
from gen_ops.symbolic.naming import Wrt

from ...verify.evidence import Batch
from ..candidate import Candidate

STEP = 3
NEEDS_WORK = 30  # within the measure, but with too little to spare
FAILS = 1000
_NEAR_MISSES = ((0.7, 1), (0.8, 4), (0.9, NEEDS_WORK), (0.95, 100))
_NO_LIMIT, _NAN, UNGUARDED = 1400, 2200, 3000


def losses_at(batch: Batch, option: Candidate, wrt: Wrt) -> Array:
    excess, value = batch.excess(option.form, wrt), batch.simulator.value(option.form)
    loss, wrong = np.zeros(len(excess), np.int32), excess > 1
    for level, price in _NEAR_MISSES:
        loss[excess > level] = price
    loss[wrong] = FAILS + 25 * np.frexp(np.minimum(excess[wrong], 2.0**40))[1]
    # Where a limit is not found, NaN is more honest than a wrong number.
    nan = wrong & np.isnan(value)
    loss[nan] = np.where(batch.awkward[nan], _NO_LIMIT, _NAN)
    # A branch fitted to these would give NaN at the edge itself, in place of an infinity.
    loss[batch.at_an_edge & (batch.expected(wrt).status == Status.NOT_REAL)] = 0
    unlucky = batch.chaotic & np.isfinite(value)
    loss[unlucky] = np.minimum(loss[unlucky], NEEDS_WORK)
    loss[~batch.simulator.value(all_of(option.guards))] = UNGUARDED
    return loss
