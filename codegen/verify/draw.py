"""Tables of points by the million, over the whole domain of every variable, params included.

The generator draws from `points` and `beside`, so in float32 those are the same on every machine.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.domain import Domain, FiniteSet

_ALL = slice(None)
_ROUND_NUMBERS = (0.0, 0.0, 0.5, 1.0, 1.0, 2.0, 3.0, 4.0)


class _Spread(NamedTuple):
    """Sizes from `least` to `least + 1`, times a power of two and `scale`."""

    least: float = 0
    lowest: float = 0  # of the powers
    binades: float = 0
    scale: float = 1


class Draw:
    def __init__(self, subject: Subject, dtype: str, random: np.random.Generator) -> None:
        self.subject, self.dtype, self.random, self.info = subject, dtype, random, np.finfo(dtype)
        self.domains = [subject.domain(name) for name in subject.names]
        self.typical = self._rounded(np.array(typical(subject))[:, None])
        self.arrays = len(subject.inputs + subject.data)

    def points(self, count: int, at_defaults: bool = False, may_be_far: bool = True) -> Array:
        """In half of them, one variable or all reach over the dtype's whole range."""
        random, size = self.random, len(self.domains)
        table = self.typical.repeat(count, 1)
        far = self._whole(-2 * size, 2 * size * may_be_far, count)  # < 0 for none, >= size for all
        for i in range(self.arrays if at_defaults else size):
            is_far = (far == i) | (far >= size)
            # A second try, for the half that a one-sided domain refuses.
            refused = np.flatnonzero(~self._put(table, i, self._values(i, is_far)))
            self._put(table, i, self._values(i, is_far[refused]), refused)
            if i and not isinstance(self.domains[i], FiniteSet):  # a prediction nears its target
                some = np.flatnonzero(random.random(count) < 0.2)
                other = table[self._whole(0, i, len(some)), some]
                near = other * (1 + self._signed(-self.info.nmant, 2, len(some)))
                self._put(table, i, near, some)
            if i >= self.arrays:
                table[i, random.random(count) < 0.25] = self.typical[i]
        return table

    def ladder(self, step: int = 1) -> Array:
        """For each variable, a point in every `step`th binade of either sign."""
        tables = []
        for i, domain in enumerate(self.domains):
            powers = np.arange(
                self.info.minexp + self.random.integers(step), self.info.maxexp, step
            )
            sizes = np.ldexp(1 + self.random.random((2, len(powers))), powers)
            values = self._rounded((sizes * [[1], [-1]]).ravel())
            values = values[admitted(domain, values, self.dtype)]
            tables.append(self.typical.repeat(len(values), 1))
            tables[-1][i] = values
        return np.hstack(tables)

    def beside(self, table: Array) -> Array:
        """Each point moved in some variables, by anything from one float to many binades."""
        table, count = table.copy(), table.shape[1]
        common = 2 ** self._signed(-self.info.nmant, 4, count)
        together = self.random.random(count) < 0.25  # which keeps a ratio or a near tie
        for i in range(len(table)):
            if i < self.arrays or np.ptp(table[i]):
                is_near = self.random.random(count) < 0.5
                own = 2 ** np.where(
                    is_near, self._signed(-self.info.nmant, 0, count), self._signed(-4, 4, count)
                )
                own[self.random.random(count) > 1.5 / len(table)] = 1
                self._put(table, i, table[i] * np.where(together & (i < self.arrays), common, own))
        return table

    def at_edges(self, table: Array, edges: Sequence[tuple[int, float]]) -> Array:
        """Each point with one variable near one of its edges. Those are a position and a value."""
        table, count = table.copy(), table.shape[1]
        places, values = np.take(edges, self._whole(0, len(edges), count), axis=0).T
        values = values * (1 + self._signed(-10, -2, count))
        for i in range(len(table)):
            self._put(table, i, np.where(places == i, values, np.nan))
        return table

    def _values(self, i: int, is_far: Array) -> Array:
        random, domain, count = self.random, self.domains[i], len(is_far)
        if isinstance(domain, FiniteSet):
            return self._among(domain.values, count)
        ends = [end for end in (domain.low, domain.high) if math.isfinite(end)]
        low, high = self.info.minexp, self.info.maxexp
        spreads = [
            _Spread(scale=7),
            _Spread(scale=0.9 * high),  # where `exp` gives out
            _Spread(1, -20, 40),
            _Spread(1, -10, 20, self.typical[i, 0] if i >= self.arrays else 1),
            _Spread(1, low, high - low),
        ]
        kinds = np.where(is_far, -1, self._whole(0, len(spreads) - 1, count))
        least, lowest, binades, scale = np.transpose(spreads).take(kinds, axis=1)
        mantissas = least + random.random(count)
        powers = lowest.astype(np.int32) + (binades * random.random(count)).astype(np.int32)
        offset = np.copysign(np.ldexp(mantissas, powers), random.random(count) - 0.5) * scale
        values: Array = offset + self._among([0.0, *ends], count) if any(ends) else offset
        kind = random.random(count)
        if len(ends) == 2:
            values = np.where(kind > 0.75, self._between(ends[0], ends[1], count), values)
        few = np.flatnonzero(kind < 0.02)
        values[few] = self._among([*_ROUND_NUMBERS, *ends], len(few)) * np.sign(offset[few]) + 0.0
        return values

    def _signed(self, low: int, high: int, count: int) -> Array:
        """Of either sign, and spread evenly over the binades."""
        sizes = np.ldexp(1 + self.random.random(count), self._whole(low, high, count))
        return np.copysign(sizes, self.random.random(count) - 0.5)

    def _between(self, low: float, high: float, count: int) -> Array:
        return low + (high - low) * self.random.random(count)

    def _whole(self, low: int, high: int, count: int) -> Array:
        return low + self._between(0, high - low, count).astype(np.int32)

    def _among(self, options: Sequence[float], count: int) -> Array:
        return np.take(options, self._whole(0, len(options), count))

    def _put(self, table: Array, i: int, values: Array, places: Array | slice = _ALL) -> Array:
        """Gives which of `values` the domain admitted."""
        values = self._rounded(values)
        taken = admitted(self.domains[i], values, self.dtype)
        table[i, places] = np.where(taken, values, table[i, places])
        return taken

    @np.errstate(over="ignore")
    def _rounded(self, values: Array) -> Array:
        return values.astype(self.dtype).astype(np.float64)


def typical(subject: Subject) -> Row:
    """A point that is easy to read, with the params at their defaults."""
    return tuple(_typical(subject, i, name) for i, name in enumerate(subject.names))


def _typical(subject: Subject, position: int, name: str) -> float:
    domain = subject.domain(name)
    if name in subject.params:
        return subject.params[name]
    if isinstance(domain, FiniteSet):
        return max(domain.values)
    # Rising values keep bounds such as `lo` and `hi` in order, and avoid 0, 1 and ties.
    step = position + 0.5
    options = (step, (domain.low + domain.high) / 2, domain.low + step, domain.high - step)
    return next((x for x in options if x in domain and math.isfinite(x)), domain.low)


def admitted(domain: Domain, values: Array, dtype: str) -> Array:
    """Which of `values` are in the domain, and are 0 or normal floats."""
    if isinstance(domain, FiniteSet):
        return np.isin(values, np.array(domain.values, dtype))
    above = values >= domain.low if domain.includes_low else values > domain.low
    below = values <= domain.high if domain.includes_high else values < domain.high
    is_normal = (values == 0) | (np.abs(values) >= np.finfo(dtype).tiny) & np.isfinite(values)
    inside: Array = above & below & is_normal
    return inside
