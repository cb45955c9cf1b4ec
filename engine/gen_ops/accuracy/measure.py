"""The measure: error <= 16*eps*(|exact| + sum of |x * d exact/dx|) + tiny/eps."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..symbolic.naming import Wrt
from .reference import Status, Truth

Array: TypeAlias = NDArray[Any]
ROUNDINGS = 16
_OVERFLOW_MARGIN = 2  # this near the largest float, an infinity is as good as the exact value


@dataclass(frozen=True)
class Expected:
    """One partial at many points, for one dtype."""

    status: Array
    exact: Array
    tolerance: Array
    dtype: str

    def excess(self, got: Array) -> Array:
        """Each point's error as a multiple of what is allowed, so that more than 1 fails."""
        got, top = np.asarray(got, np.float64), float(np.finfo(self.dtype).max) / _OVERFLOW_MARGIN
        with np.errstate(all="ignore"):
            ratio = np.abs(got - self.exact) / self.tolerance
            reach = np.sign(got) * self.exact + self.tolerance
        ratio[np.isinf(got) & (reach >= top)] = 0
        ratio[np.isinf(self.exact) & (np.where(self.exact < 0, -got, got) >= top)] = 0
        ratio[np.isnan(ratio)] = np.inf
        nan = np.isnan(got)
        ratio = np.where(self.status == Status.KNOWN, ratio, 0.0)
        ratio[(self.status == Status.UNKNOWN) & nan] = np.inf
        ratio[(self.status == Status.DIVERGES) & np.isfinite(got)] = np.inf
        ratio[(self.status >= Status.NOT_REAL) & ~nan] = np.inf
        return ratio


def tolerance(scale: Array, dtype: str) -> Array:
    info = np.finfo(dtype)
    allowed: Array = ROUNDINGS * float(info.eps) * scale + float(info.tiny) / float(info.eps)
    return allowed


def expected(truths: Sequence[Truth], wrt: Wrt, dtype: str) -> Expected:
    eps, floor = float(np.finfo(dtype).eps), float(tolerance(np.zeros(()), dtype))
    status = np.array([truth.status[wrt] for truth in truths], np.int8)
    exact, allowed = np.zeros(len(truths)), np.full(len(truths), floor)
    for i, truth in enumerate(truths):
        if truth.nearest_branch < 4 * eps:  # rounding alone decides the branch
            status[i] = Status.FREE
        elif wrt in truth.known:
            estimate = truth.known[wrt]
            slack = estimate.scale * (ROUNDINGS * eps)
            value, room = float(estimate.value), float(slack) + floor
            if math.isinf(value):  # an overflow must have the right sign, if that means anything
                value, room = (0.0, math.inf) if slack > abs(estimate.value) else (value, floor)
            exact[i], allowed[i] = value, room
    return Expected(status, exact, allowed, dtype)
