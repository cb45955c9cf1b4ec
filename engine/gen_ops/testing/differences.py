"""Finite differences that know their own error."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array

_SHRINK = 2.3  # not a whole number, so that the steps cannot all fall on a function's period
_DEPTH = 6  # of Richardson's extrapolation
_SAFETY = 4


class Estimate(NamedTuple):
    slope: float
    error: float  # left by the extrapolation
    rounding: float  # what rounding of the function's values can add
    scale: float  # the size of the terms that `slope` sums
    step: float
    moved: Array  # which of the function's values have changed at all


def estimates(
    function: Callable[[float], Array], at: float, weights: Array, noise: Array, eps: float
) -> Iterator[Estimate]:
    """The slope of `weights @ function(x)`, from ever smaller steps.

    Values are differenced before they are summed, so those that do not move add no rounding.
    """
    step, smallest = max(abs(at), 1) / 8, (min(abs(at), 1) or 1) * math.sqrt(eps)
    previous: list[float] = []
    moved = np.zeros(weights.shape, bool)
    while step > max(smallest, abs(at) * eps * 16):
        right, left = at + step, at - step
        high, low = function(right), function(left)
        terms = np.where(high == low, 0, weights * (high - low) / (right - left))
        if np.isfinite(terms).all():
            moved = moved | (high != low)
            blur = np.abs(weights) * (noise + eps * (np.abs(high) + np.abs(low)))
            row = [float(terms.sum())]
            for depth, coarser in enumerate(previous[:_DEPTH], 1):
                row.append(row[-1] + (row[-1] - coarser) / (_SHRINK ** (2 * depth) - 1))
            if len(row) > 2:
                error, slope = min(
                    (max(abs(row[k] - row[k - 1]), abs(row[k] - previous[k - 1])), row[k])
                    for k in range(1, len(row))
                )
                rounding = _SAFETY * float(blur[moved].sum()) / step
                yield Estimate(slope, error, rounding, float(np.abs(terms).sum()), step, moved)
            previous = row
        else:
            previous = []  # the step left the domain
        step /= _SHRINK


def rounding_noise(
    function: Callable[[Array], Array], at: Array, eps: float, rng: np.random.Generator
) -> Array:
    """How far each value jitters, which exceeds its last digit where there is cancellation.

    Over steps this short a smooth function is a parabola, so third differences are all rounding.
    """
    sizes = np.where(np.isfinite(at) & (at != 0), at, 1)
    nudge = eps**0.7 * sizes * rng.uniform(-1, 1, at.shape)
    samples = [function(at + t * nudge) for t in range(1, 11)]
    jitter = np.abs(np.diff(samples, 3, axis=0)).max(axis=0)
    return np.where(np.isfinite(jitter), jitter, 0)
