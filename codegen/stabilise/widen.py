"""Find where each float32 form gives way to float64, which has 29 bits to spare."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.expr import Expr

from ..graph.machine import to_machine
from ..verify.bounds import Region, within
from ..verify.evidence import Batch, Evidence
from ..verify.regions import DOUBTFUL, Sizes, failing_regions
from ..verify.sieve import Comparison, Sieve
from ..verify.simulate import Simulator
from ..verify.symptoms import gaps_to_edges, symptoms
from ..verify.verdict import GRAVE, Finished, scouted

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
    outlines: dict[Finished, list[Row]] = {form: [] for form in forms}
    for sieved in range(_MOST_SIEVES):
        left = [form for form in found if ordinary_share(evidence, found[form].widened) < 1]
        if not left:
            break
        comparisons = [Comparison(form.form, form.slow, found[form].widened) for form in left]
        strays = sieve.strays(comparisons, exact_data=True, reaches_far=True)
        if suspects := strays.suspects():
            evidence.batches.append(batch(suspects))
        flips = sieve.flips(strays.table)
        fresh = {form: strays.outline(k, flips) for k, form in enumerate(left)}
        failing = [form for form in left if fresh[form] or not sieved]
        if not failing:
            break
        excesses = dict(zip(failing, scouted(evidence, failing, batch), strict=True))
        # A search that ran out of steps with grave failures leaves holes too thin for any sample.
        spent = (excess for form, excess in excesses.items() if form.is_spent)
        is_hard = any((excess[evidence.moderate] > GRAVE).any() for excess in spent)
        for form, excess in excesses.items():
            outlines[form] += fresh[form]
            if is_hard and (excess[evidence.moderate] > DOUBTFUL).any():
                found[form] = form.giving_way([()])
            elif excess.max() > 1 or outlines[form]:
                found[form] = _beside_failures(evidence, form, excess, outlines[form])
        if all(found[form] is form for form in found):
            break
    return [found[form] for form in forms]


def ordinary_share(evidence: Evidence, condition: Expr) -> float:
    """Of a wide spread of points or of those near 1, whichever it holds for oftener."""
    wide = evidence.batches[0].simulator.value(condition)[evidence.batches[0].ordinary]
    return float(max(wide.sum() / max(wide.size, 1), evidence.near_one.value(condition).mean()))


def _beside_failures(
    evidence: Evidence, form: Finished, excess: Array, outline: Sequence[Row]
) -> Finished:
    """The form's own steps cost a kernel nothing more to test."""
    sieved, common = Simulator(evidence.subject.names, outline, evidence.dtype), evidence.near_one

    def value(node: Expr) -> Array:
        return np.concatenate([points.value(node) for points in (evidence, sieved, common)])

    # Common points are taken for sound, which keeps a region off the params' defaults if it can.
    rows = [*evidence.rows, *outline, *zip(*common.columns.values(), strict=True)]
    excess = np.concatenate([excess, np.full(sieved.count, np.inf), np.zeros(common.count)])
    gaps = gaps_to_edges(to_machine(evidence.subject.formula))
    own = [*symptoms(form.form, value, excess > 1), *gaps, form.form]
    sizes = Sizes(dict.fromkeys(own, _OWN), value)
    regions = failing_regions(evidence.subject, rows, excess, sizes, _UNUSUAL_PRICE)
    found = form.giving_way([_by_its_cause(evidence, region) for region in regions])
    return form.giving_way([()]) if ordinary_share(evidence, found.widened) > _SCATTERED else found


def _by_its_cause(evidence: Evidence, region: Region) -> Region:
    """A cancellation alone, unless the other bounds spare much ordinary data."""
    cause = tuple(bound for bound in region if bound.name == _OWN)
    narrow, wide = (ordinary_share(evidence, within([each])) for each in (region, cause))
    return cause if cause and wide < narrow + _SLIGHT else region
