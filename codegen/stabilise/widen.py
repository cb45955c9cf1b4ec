"""Find where each float32 form gives way to float64, which has 29 bits to spare."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.expr import Expr

from ..verify.bounds import Region, within
from ..verify.evidence import Batch, Evidence
from ..verify.regions import DOUBTFUL, Sizes, failing_regions
from ..verify.sieve import Comparison, Sieve
from ..verify.symptoms import symptoms
from ..verify.verdict import Finished, scouted

_MOST_SIEVES = 3
_SCATTERED = 0.25  # of ordinary points; regions that hold so many have not found the cause
_SLIGHT = 0.03  # of ordinary points
_OWN = "a step"  # the name of a bound that is never printed
_UNUSUAL_PRICE = 0.25  # of a sound point that is not ordinary: wide regions miss the fewest holes


def widen(
    evidence: Evidence,
    forms: Sequence[Finished],
    sieve: Sieve,
    batch: Callable[[Sequence[Row]], Batch],
) -> list[Finished]:
    """Each form gives way where it was seen to fail, until the sieve finds no other place."""
    found = dict(zip(forms, forms, strict=True))
    failing = list(found)
    for sieved in itertools.count():
        excesses = dict(zip(failing, scouted(evidence, failing, batch), strict=True))
        # A search that ran out of steps leaves holes that are too thin for any sample.
        is_hard = any(f.is_spent and (e[evidence.moderate] > 1).any() for f, e in excesses.items())
        for form, excess in excesses.items():
            if is_hard and (excess[evidence.moderate] > DOUBTFUL).any():
                found[form] = form.giving_way([()])
            elif excess.max() > 1:
                found[form] = _beside_failures(evidence, form, excess)
        left = [form for form in found.values() if ordinary_share(evidence, form.widened) < 1]
        comparisons = [Comparison(f.form, f.slow, f.widened) for f in left]
        may_go_on = left and sieved < _MOST_SIEVES
        if not (may_go_on and (rows := sieve.suspects(comparisons, exact_data=True))):
            break
        unseen = batch(rows)
        failing = [f for f, new in found.items() if new in left and new.excess(unseen).max() > 1]
        if not failing:
            break
        evidence.batches.append(unseen)
    return [found[form] for form in forms]


def ordinary_share(evidence: Evidence, condition: Expr) -> float:
    """Of a wide spread of points or of those near 1, whichever it holds for oftener."""
    wide = evidence.batches[0].simulator.value(condition)[evidence.batches[0].ordinary]
    return float(max(wide.sum() / max(wide.size, 1), evidence.near_one.value(condition).mean()))


def _beside_failures(evidence: Evidence, form: Finished, excess: Array) -> Finished:
    """The form's own steps cost a kernel nothing more to test."""
    own = [*symptoms(form.form, evidence.value, excess > 1), form.form]
    sizes = Sizes(dict.fromkeys(own, _OWN), evidence.value)
    regions = failing_regions(evidence.subject, evidence.rows, excess, sizes, _UNUSUAL_PRICE)
    found = form.giving_way([_by_its_cause(evidence, region) for region in regions])
    return form.giving_way([()]) if ordinary_share(evidence, found.widened) > _SCATTERED else found


def _by_its_cause(evidence: Evidence, region: Region) -> Region:
    """A cancellation alone, unless the other bounds spare much ordinary data."""
    cause = tuple(bound for bound in region if bound.name == _OWN)
    narrow, wide = (ordinary_share(evidence, within([each])) for each in (region, cause))
    return cause if cause and wide < narrow + _SLIGHT else region
