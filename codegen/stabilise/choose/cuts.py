"""The best single condition for sharing some points between two candidates."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.symbolic.expr import Expr, call, number

from ...verify.meter import Meter

_PRICE = 10  # of any cut, in the units of a loss
_STEPS_A_FEATURE, _SUMS_A_STEP = 10, 600  # on the `Meter`


class Feature:
    """A condition, or a number to compare with a threshold, with its value at every point."""

    def __init__(self, form: Expr, values: Array, price: int, doubt: int, extreme: bool) -> None:
        self.form, self.values, self.price = form, values, price + _PRICE
        self.doubt = doubt  # a further price, for any threshold but 0
        self.extreme = extreme  # only a threshold near overflow or underflow means anything
        self.is_condition = values.dtype == bool
        # NaN fails every comparison, so it sorts with infinity; true comes before false.
        self.keys = ~values if self.is_condition else np.where(np.isnan(values), np.inf, values)
        self.order = np.argsort(self.keys, kind="stable")


@dataclass(frozen=True)
class Cut:
    condition: Expr
    holds: Array
    price: int
    yes: int  # the best candidate on each side
    no: int


@dataclass(frozen=True)
class _Option:
    total: int
    feature: Feature
    low: float  # any threshold between these is as good
    high: float
    yes: int
    no: int


def best_cut(features: Sequence[Feature], points: Array, losses: Array, costs: Array) -> Cut | None:
    if Meter.reading > Meter.limit:
        return None
    member = np.zeros(losses.shape[1], bool)
    member[points] = True
    by_point = np.ascontiguousarray(losses.T)
    options = (_best_option(feature, member, by_point, costs) for feature in features)
    best = min(filter(None, options), key=lambda option: option.total, default=None)
    if best is None:
        return None
    condition, holds = best.feature.form, best.feature.values
    if not best.feature.is_condition:
        op, threshold = _threshold(best.low, best.high)
        holds = holds < threshold if op == "lt" else holds <= threshold
        condition = call(op, condition, number(threshold))
        if (op, threshold, best.feature.form.op) == ("le", 0, "abs"):
            condition = call("eq", *best.feature.form.args, 0)
    return Cut(condition, holds, best.feature.price, best.yes, best.no)


def _best_option(feature: Feature, member: Array, by_point: Array, costs: Array) -> _Option | None:
    order = feature.order[member[feature.order]]
    keys = feature.keys[order]
    cuts = np.flatnonzero(keys[:-1] < keys[1:])
    if feature.extreme:
        cuts = cuts[(keys[cuts] < 2.0**-40) | (keys[cuts + 1] > 2.0**40)]
    if not cuts.size:
        return None
    Meter.reading += _STEPS_A_FEATURE + len(order) * len(costs) // _SUMS_A_STEP
    running = by_point[order].cumsum(axis=0, dtype=np.int32)
    below = np.ascontiguousarray((running[cuts] + costs).T)
    above = (running[-1] + 2 * costs)[:, None] - below
    best = int((below.min(axis=0) + above.min(axis=0)).argmin())
    yes, no = int(below[:, best].argmin()), int(above[:, best].argmin())
    totals = below[yes] + above[no]
    worse = np.flatnonzero(totals > totals[best])
    if feature.extreme:
        worse = np.union1d(
            worse, np.flatnonzero((keys[cuts] < 2.0**-40) != (keys[cuts[best]] < 2.0**-40))
        )
    first = int(worse[worse < best].max(initial=-1)) + 1
    last = int(worse[worse > best].min(initial=cuts.size)) - 1
    low, high = float(keys[cuts[first]]), float(keys[cuts[last] + 1])
    # A cut with room on both sides is likelier to hold at points not seen yet.
    natural = feature.is_condition or low <= 0 <= high
    snug = 0 if natural else feature.doubt + 12 * (last - first < 3)
    return _Option(int(totals[best]) + feature.price + snug, feature, low, high, yes, no)


def _threshold(low: float, high: float) -> tuple[str, float]:
    """A comparison with a short number that is true at `low` and false at `high`."""
    if low <= 0 <= high:
        return ("le" if low == 0 else "lt"), 0.0
    if high < 0:
        op, threshold = _threshold(-high, -low)
        return ("le" if op == "lt" else "lt"), -threshold
    if high == math.inf and low > 2.0**120:
        return "lt", math.inf
    middle = math.sqrt(low) * math.sqrt(high) if high < math.inf else low * 16
    inner = (low + (middle - low) / 8, high - (high - middle) / 8 if high < math.inf else high)
    mantissa, exponent = math.frexp(middle)
    for bits in range(1, 25):
        short = math.ldexp(
            min(round(mantissa * 2**bits), 2**bits - (exponent > 1023)), exponent - bits
        )
        if inner[0] < short < inner[1]:
            return "lt", short
    return "le", low
