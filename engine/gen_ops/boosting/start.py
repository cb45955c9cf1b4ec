"""The constant scores that fit the labels best."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.optimize import brentq, minimize

from ..core.arrays import Array
from .loss import Loss, Rows

_MOST_STEPS = 200
_SWEEPS = 2  # of one score at a time, which find each one's scale before all move together
_Mean = Callable[[Any], tuple[float, Any]]  # from scores to the mean loss and its slope


def best_constants(loss: Loss, rows: Rows) -> Array:
    """One for each score, or one in all for a loss of pairs."""
    length = 1 if loss.is_of_pairs else loss.length(rows.scores)
    domains = [loss.op.domains[n] for n in loss.scores for _ in range(loss.width([n], length))]
    weights = np.ones(len(rows.labels)) if rows.weights is None else rows.weights[:, 0]
    # Classes and counts repeat, so few rows are left.
    labels, which = np.unique(rows.labels.astype(np.float64), axis=0, return_inverse=True)
    shape, weights = (len(labels), rows.scores.shape[1]), np.bincount(which.ravel(), weights)

    def mean(scores: Array) -> tuple[float, Array]:
        if any(score not in domain for score, domain in zip(scores, domains, strict=True)):
            return math.nan, scores * math.nan
        at = Rows(np.broadcast_to(scores, shape), labels, None)
        with np.errstate(all="ignore"):
            value, slope = (np.average(a, 0, weights) for a in loss.derivatives(at, 1))
        return float(value.mean()), slope.reshape(len(scores), -1).mean(1)

    def along(k: int, score: float) -> tuple[float, float]:
        value, slope = mean(np.where(np.arange(len(best)) == k, score, best))
        return value, slope[k]

    # A robust loss is flat far from the labels, and one on a log or logit scale overflows there.
    finite = rows.labels[np.isfinite(rows.labels)].astype(np.float64)
    finite = finite if finite.size else np.zeros(1)
    guesses = [float(finite.mean()), *np.quantile(finite, [0.25, 0.5, 0.75]).tolist()]
    best = np.array([next((x for x in (0, 1, 0.5, 2) if x in d), 0) for d in domains], float)
    step = min(float(finite.std()), 1) or 1
    for k in [*range(len(best))] * (_SWEEPS if best[1:].size else 1):
        best[k] = _along_one(functools.partial(along, k), [best[k], *guesses], step)
        if math.isnan(best[k]):
            raise ValueError(
                f"no constant score minimises {loss.name} on these labels, as happens when they "
                "are all of one class, or a class is missing: choose the starting score yourself"
            )
    if best[1:].size:
        found = minimize(mean, best, jac=True, method="BFGS", options={"gtol": 1e-10})
        best = found.x if found.fun <= mean(best)[0] else best
    return best


def _along_one(mean: _Mean, guesses: Sequence[float], step: float) -> float:
    """Where the mean slope changes sign, which needs no curvature and so suits kinked losses."""

    def slope(score: float) -> float:
        return float(np.clip(mean(score)[1], -1e300, 1e300))  # brentq cannot use infinities

    near = min(guesses, key=lambda guess: np.nan_to_num(mean(guess)[0], nan=math.inf))
    if (first_slope := slope(near)) == 0:
        return near
    step = -math.copysign(step, first_slope)
    for _ in range(_MOST_STEPS):
        far_slope = slope(near + step)
        if math.isnan(far_slope):
            step /= 2
        elif far_slope * step > 0:
            return float(brentq(slope, near, near + step, xtol=abs(step) * 1e-15, maxiter=1000))
        else:
            near, step = near + step, 2 * step
    return math.nan
