"""Every float32 input of an op of one variable, in blocks that stay in the processor's cache."""

from __future__ import annotations

import numpy as np
from gen_ops.accuracy.measure import Array, tolerance
from gen_ops.symbolic.domain import Interval

from ..verify.draw import Draw, admitted
from .hunt import Hunt

_BLOCK, _BINADE = 2**15, 2**23  # floats
_GROUP = 64  # suspects at a time
_FLOOR = float(tolerance(np.zeros(()), "float32"))
_SHARE = float(tolerance(np.ones(()), "float32"))


def sweep(hunt: Hunt, draw: Draw, patterns: range) -> None:
    """The floats with these bit patterns, with the params at their defaults."""
    trial, domain = hunt.trial, draw.domains[0]
    assert isinstance(domain, Interval)
    block = _Block(min(_BLOCK, len(patterns), _BINADE // patterns.step), patterns.step)
    single, double = (
        [np.broadcast_to(param.astype(dtype), block.size) for param in draw.typical[1:]]
        for dtype in (np.float32, np.float64)
    )
    bars = [0.0] * len(trial.entries)  # the worst so far, until that is a hole
    suspects: list[float] = []
    for start in patterns[:: block.size]:
        x, table = block.move(start), [block.wide_x, *double]
        got, wide = trial.run([x, *single]), trial.run_quickly(table)
        # Outside the domain, all that is promised is NaN where the formula is not real.
        low, high = sorted(block.wide_x[[0, -1]])
        if high < domain.low or low > domain.high:
            strays = [np.isnan(b) & ~np.isnan(a) for a, b in zip(got, wide, strict=True)]
            found = [(np.inf if stray.any() else 0, int(stray.argmax())) for stray in strays]
        else:
            found = [block.worst(*partial) for partial in zip(got, wide, bars, strict=True)]
            is_inside = low in domain and high in domain and abs(x[0]) >= draw.info.tiny
            if any(excess != excess or (excess and not is_inside) for excess, _ in found):
                promised = admitted(domain, table[0], "float32") | np.isnan(wide)
                whole = np.where(promised, hunt.estimate(table, np.array(got), np.array(wide)), 0)
                found = list(zip(whole.max(1), whole.argmax(1), strict=True))
        for k, (excess, place) in enumerate(found):
            if excess > bars[k]:
                suspects.append(x[place])
                bars[k] = min(excess, 1)
    hunt.findings.counts["swept"] += len(patterns)
    for start in range(0, len(suspects), _GROUP):
        points = draw.typical.repeat(len(suspects[start : start + _GROUP]), 1)
        points[0] = suspects[start : start + _GROUP]
        hunt.sieve(points)


class _Block:
    """Evenly spaced floats of one binade. Fresh arrays would cost more than the arithmetic."""

    def __init__(self, size: int, step: int) -> None:
        self.size, self._offsets = size, np.arange(size, dtype=np.uint32) * np.uint32(step)
        self._x, self._rounded = np.empty((2, size), np.float32)
        self.wide_x, self._error, self._scale, self._rise = np.empty((4, size))

    def move(self, start: int) -> Array:
        np.add(self._offsets, np.uint32(start), out=self._x.view(np.uint32))
        np.copyto(self.wide_x, self._x)
        return self._x

    def worst(self, got: Array, wide: Array, bar: float) -> tuple[float, int]:
        """The largest `Hunt.estimate`, from the slopes between neighbours, and its place.

        It is 0 if it is under `bar` or all are correctly rounded, and NaN if this cannot tell.
        """
        x, rounded = self.wide_x, self._rounded
        error, scale, rise = self._error, self._scale, self._rise
        np.copyto(rounded, wide)
        if (rounded == got).all() or (
            got[0] != got[0] and (np.isnan(got) & np.isnan(rounded)).all()
        ):
            return 0, 0
        if got[0] != got[0] and np.isfinite(rounded[0]):
            return np.inf, 0
        np.copyto(error, got)
        np.abs(np.subtract(error, wide, out=error), out=error)
        least = max(float(rounded.min()), -float(rounded.max()), 0)
        if error.max() <= bar * (_SHARE * least + _FLOOR) < np.inf:
            return 0, 0
        np.abs(np.subtract(wide[1:], wide[:-1], out=rise[:-1]), out=rise[:-1])
        np.minimum(rise[1:-1], rise[:-2], out=scale[1:-1])  # the lesser, as one may span a jump
        scale[0], scale[-1] = scale[1], scale[-2]
        scale *= x
        scale *= 1 / (x[1] - x[0])
        scale += np.abs(wide, out=rise)
        scale += _FLOOR / _SHARE
        place = int(np.divide(error, scale, out=error).argmax())
        return float(error[place]) / _SHARE if error[place] < np.inf else np.nan, place
