"""Curves and ticks in the coordinates of a small SVG picture."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gen_ops.accuracy.measure import ROUNDINGS, Array

WIDTH, HEIGHT = 300, 120
_STRETCH = 2.0  # of the error axis, which gives ordinary inputs as much room as extreme ones
_REACH = 37  # powers of ten
_BEST, _WORST = 0.25, 1e7  # roundings, at the bottom and the top of an error plot


class Tick(NamedTuple):
    at: int
    label: str


@dataclass(frozen=True)
class Plot:
    paths: Mapping[str, str]  # SVG path data, by the curve's name
    x_ticks: Sequence[Tick]
    y_ticks: Sequence[Tick]
    rule: int | None = None  # the height of the line that matters: zero, or the accuracy limit


def value_plot(xs: Array, ys: Array) -> Plot:
    finite = np.sort(ys[np.abs(ys) < 1e300])
    low, high = _visible_range(finite) if finite.size else (-1.0, 1.0)

    def across(x: Array) -> Array:
        return np.interp(x, xs[[0, -1]], [0, WIDTH])

    def up(y: Array) -> Array:
        return np.interp(y, [2 * low - high, 2 * high - low], [2 * HEIGHT, -HEIGHT])

    x_ticks, y_ticks = _round_ticks(xs[0], xs[-1]), _round_ticks(low, high)
    return Plot(
        {"value": _path(across(xs), up(ys), breaks=_jumps(up(ys)))},
        [Tick(round(at), _label(x)) for at, x in zip(across(x_ticks), x_ticks, strict=True)],
        [Tick(round(at), _label(y)) for at, y in zip(up(y_ticks), y_ticks, strict=True)],
        rule=round(float(up(np.zeros(())))) if low < 0 < high else None,
    )


class ErrorAxis:
    """Powers of ten of each sign that a domain has, squeezed towards the extremes."""

    def __init__(self, low: float, high: float, count: int) -> None:
        ends = self._place(np.clip([low, high], -(10.0**_REACH), 10.0**_REACH))
        self._start, self._length = float(ends[0]), float(ends[1] - ends[0]) or 1.0
        places = self._start + self._length * (np.arange(count) + 0.5) / count
        edge = math.asinh(_REACH * _STRETCH)
        self.values: Array = np.sign(places) * 10 ** (np.sinh(np.abs(places) - edge) / _STRETCH)

    def plot(self, xs: Array, roundings: Mapping[str, Array]) -> Plot:
        def up(errors: Array) -> Array:
            powers = np.log(np.maximum(errors, _BEST))
            return np.interp(powers, np.log([_BEST, _WORST]), [HEIGHT - 3, 3])

        levels = {1.0: "1", ROUNDINGS: str(ROUNDINGS), 1e4: "1e4", _WORST: "≥1e7"}
        return Plot(
            {name: _path(self._across(xs), up(errors)) for name, errors in roundings.items()},
            self._ticks(),
            [Tick(round(float(up(np.array(y)))), label) for y, label in levels.items()],
            rule=round(float(up(np.array(ROUNDINGS)))),
        )

    def _ticks(self) -> list[Tick]:
        """Those that fit, the plainest first."""
        ticks: list[Tick] = []
        for size in (1, 0, 1e30, 100, 1e-3, 1e6, 1e-9, 0.1, 10, 0.5):
            for x in (size, -size):
                at = round(float(self._across(np.array(x))))
                if 0 <= at <= WIDTH and all(abs(at - tick.at) > 27 for tick in ticks):
                    ticks.append(Tick(at, _label(x)))
        return sorted(ticks)

    def _across(self, xs: Array) -> Array:
        return (self._place(xs) - self._start) / self._length * WIDTH

    @staticmethod
    def _place(xs: Array) -> Array:
        powers = np.log10(np.maximum(np.abs(xs), 10.0**-_REACH))
        place: Array = np.sign(xs) * (np.arcsinh(powers * _STRETCH) + np.arcsinh(_REACH * _STRETCH))
        return place


def _visible_range(ordered: Array) -> tuple[float, float]:
    """All the values, unless a pole would flatten the rest."""
    low, high = np.quantile(ordered, [0.06, 0.94])
    reach = 1.5 * (high - low) or math.inf
    low, high = max(ordered[0], low - reach), min(ordered[-1], high + reach)
    margin = 0.08 * (high - low) if high - low > 1e-9 * abs(high) else abs(high) or 1.0
    return float(low - margin), float(high + margin)


def _round_ticks(low: float, high: float) -> Array:
    rough = (high - low) / 5 or 1.0
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(digit * power for digit in (1, 2, 5, 10) if digit * power >= rough)
    ticks: Array = np.arange(math.ceil(low / step), math.floor(high / step) + 1) * step
    return ticks


def _label(value: float) -> str:
    text = f"{value:.0e}" if abs(value) == 1e-3 else f"{value + 0.0:.4g}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-").replace("-", "\u2212")


def _jumps(ys: Array) -> Array:
    """Steps not to be joined up: far larger than their neighbours, or large and against both."""
    steps = np.diff(ys, prepend=ys[0], append=ys[-1])
    before, after, size = np.roll(steps, 1), np.roll(steps, -1), np.abs(steps)
    across_a_pole = (size > HEIGHT / 2) & (steps * before <= 0) & (steps * after <= 0)
    jumps: Array = (size > 5 * np.maximum(np.abs(before), np.abs(after)) + 4) | across_a_pole
    return jumps[:-1]


def _path(xs: Array, ys: Array, breaks: Array | None = None) -> str:
    """NaN lifts the pen. A point in the middle of a level stretch is left out."""
    heights = np.round(ys, 1)
    starts = np.isnan(np.append(np.nan, heights[:-1])) | (False if breaks is None else breaks)
    level = (np.diff(heights, prepend=np.nan) == 0) & (np.diff(heights, append=np.nan) == 0)
    drawn = np.flatnonzero(~np.isnan(heights) & ~level)
    return "".join(f"{'M' if starts[i] else ' '}{xs[i]:.4g},{heights[i]:g}" for i in drawn)
