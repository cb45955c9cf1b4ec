"""The constant score that fits the labels best."""

from __future__ import annotations

import math

import numpy as np
from scipy.optimize import brentq

from .loss import Loss, Rows

_MOST_STEPS = 200


def best_constant(loss: Loss, rows: Rows) -> float:
    """Where the mean slope changes sign, which needs no curvature and so suits kinked losses."""

    def mean(score: float, order: int) -> float:
        if score not in loss.op.domains[loss.score]:
            return math.nan
        at = rows._replace(scores=np.broadcast_to(np.float64(score), rows.labels.shape))
        with np.errstate(all="ignore"):
            return rows.mean(loss.derivatives(at, order)[order])

    def slope(score: float) -> float:
        return float(np.clip(mean(score, 1), -1e300, 1e300))  # brentq cannot use infinities

    # A robust loss is flat far from the labels, and one on a log or logit scale overflows there.
    labels = rows.labels.astype(np.float64)
    guesses = [0.0, float(labels.mean()), *np.quantile(labels, [0.25, 0.5, 0.75]).tolist()]
    near = min(guesses, key=lambda guess: np.nan_to_num(mean(guess, 0), nan=math.inf))
    if (first_slope := slope(near)) == 0:
        return near
    step = -math.copysign(min(float(labels.std()), 1) or 1, first_slope)
    for _ in range(_MOST_STEPS):
        far_slope = slope(near + step)
        if math.isnan(far_slope):
            step /= 2
        elif far_slope * step > 0:
            return float(brentq(slope, near, near + step, xtol=abs(step) * 1e-15, maxiter=1000))
        else:
            near, step = near + step, 2 * step
    raise ValueError(
        f"no constant score minimises {loss.name} on these labels, as happens when they are all "
        "of one class: choose the starting score yourself"
    )
