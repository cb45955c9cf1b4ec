"""Seeded points over a formula's domain, the same on every machine.

Only `random.random` and exact scaling are used: other generators and `exp` differ by version.
"""

from __future__ import annotations

import itertools
import math
import random
import struct
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from ..symbolic.domain import Domain, FiniteSet, Interval
from .subject import Row, Subject

T = TypeVar("T")
_LANDMARKS = (0.0, 1.0, -1.0, 2.0, -2.0, 0.5, -0.5, 3.0, math.inf, -math.inf)
_USUAL_PARAMS = (0.0, 0.5, 1.0, 2.0, 3.0)
_PARAM_SCALES = (1.0, 4.0, 0.25, 0.0)
_TEST_POINTS = 120
_SINGLE = struct.Struct("f")  # rounds in a third of the time that NumPy takes


class Sampler:
    """Params stay near their defaults, unless `far_params` sends some over their whole domain."""

    def __init__(self, subject: Subject, dtype: str, seed: str, far_params: bool = False) -> None:
        self.subject, self.dtype = subject, dtype
        used = (name for name in subject.params if name in subject.formula.variables)
        self.far = [
            name for name in used if far_params and isinstance(subject.domain(name), Interval)
        ]
        self.uniform = random.Random(f"{seed} {dtype}").random
        info = np.finfo(dtype)
        self.top, self.tiny, self.largest = int(info.maxexp), float(info.tiny), float(info.max)
        self.arrays, self.free = (*subject.inputs, *subject.data), subject.free

    def rows(self, count: int, extreme: float = 0.35) -> list[Row]:
        """Points of which the share `extreme` reaches over the whole range of the dtype."""
        rows = [
            self._extreme() if self.uniform() < extreme else self.ordinary() for _ in range(count)
        ]
        return rows + [self._with_far_param(row, extreme) for row in rows[::2] if self.far]

    def landmarks(self) -> list[Row]:
        """Zeros, small whole numbers and the ends of the domain and of the dtype."""
        rows, far = [], (self.tiny * 3, self.largest * 0.11, self.largest * 0.45)
        for name in self.free:
            domain = self.subject.domain(name)
            assert isinstance(domain, Interval)
            for value in dict.fromkeys(
                [*_LANDMARKS, domain.low, domain.high, *far, *(-x for x in far)]
            ):
                for scale in _PARAM_SCALES[: 1 if len(self.subject.names) == 1 else None]:
                    wanted = len(self.free) == 1 or (not value and scale == 1)
                    if wanted or self.uniform() < 1.5 * self.subject.density:
                        rows.append(self._row(self._tame(scale) | {name: value}))
        for value, scale in itertools.product((0.0, 1.0, -math.inf, math.inf), _PARAM_SCALES):
            rows.append(self._row(self._tame(scale) | dict.fromkeys(self.free, value)))
        return [row for row in dict.fromkeys(rows) if self.admits(row)]

    def corners(self) -> list[Row]:
        """Some variables at 0 and the others not, where `landmarks` has no such point.

        One may be a param: a weight of 0 hides a singular term.
        """
        groups = [*itertools.combinations(self.free, 2)] * self.subject.is_wide
        groups += itertools.product(self.free, self.far)
        whole = [(*self.free, name) for name in self.far if len(self.free) == 2]
        rows = (self._row(self._tame(1) | dict.fromkeys(zeros, 0.0)) for zeros in (*groups, *whole))
        return list(filter(self.admits, rows))

    def ordinary(self) -> Row:
        values = {name: self._draw(name, "ordinary") for name in self.subject.names}
        if len(self.free) > 1 and self.uniform() < 0.15:
            self._pull_together(values)
        return self._row(values)

    def near_one(self) -> Row:
        """With the params at their defaults."""
        values = {name: self._draw(name, "unit") for name in self.arrays}
        return self._row({**values, **self.subject.params})

    def beside(self, row: Row) -> Row:
        """A point a little way from `row`, at a random scale."""
        values = dict(zip(self.subject.names, row, strict=True))
        for name in self.free:
            if name == self.free[0] or self.uniform() < 0.5:
                moved = values[name] + (values[name] or 1.0) * self._signed(-self._digits(), 0)
                values[name] = self._inside(name, moved, values[name])
        return self._row(values)

    def admits(self, row: Row) -> bool:
        pairs = zip(self.subject.names, row, strict=True)
        return all(self._admits(name, value) for name, value in pairs)

    def choice(self, options: Sequence[T]) -> T:
        return options[int(self.uniform() * len(options))]

    def _admits(self, name: str, value: float) -> bool:
        domain = self.subject.domain(name)
        if isinstance(domain, FiniteSet):
            return value in map(self._round, domain.values)
        if name in self.subject.params:
            return value in domain and math.isfinite(value)
        if self.subject.is_wide and math.isfinite(value) and value not in domain:
            return False  # with few variables, the limit at an open end is promised too
        return domain.low <= value <= domain.high and not 0 < abs(value) < self.tiny

    def _tame(self, scale: float) -> dict[str, float]:
        """Values near 1, with the params at `scale` times their defaults, or at random for 0."""
        values = {name: self._draw(name, "tame") for name in self.subject.names}
        for name, default in self.subject.params.items() if scale else ():
            values[name] = self._inside(name, default * scale, values[name])
        return values

    def _extreme(self) -> Row:
        values = {name: self._draw(name, "ordinary") for name in self.subject.names}
        if not self.free:
            return self._row(values)
        mode = self.uniform()
        for name in self.free if mode < 0.4 else [self.choice(self.free)]:
            values[name] = self._draw(name, "extreme")
        if mode > 0.85 and len(self.free) > 1:
            size = max((values[name] for name in self.free), key=lambda x: abs(math.frexp(x)[1]))
            for name in self.free:
                values[name] = self._inside(name, size * self._signed(-4, 1), values[name])
        elif len(self.free) > 1 and self.uniform() < 0.2:
            self._pull_together(values)
        return self._row(values)

    def _with_far_param(self, row: Row, extreme: float) -> Row:
        values, name = dict(zip(self.subject.names, row, strict=True)), self.choice(self.far)
        value = self._from_interval(name, "extreme" if self.uniform() < extreme else "ordinary")
        if self.free and self.uniform() < 0.3:  # a param often scales a variable, or divides it
            scaled, by = self.choice(self.free), self.choice((value, 1 / (value or 1)))
            values[scaled] = self._inside(scaled, self._offset("ordinary") * by, values[scaled])
        return self._row(values | {name: self._inside(name, value, values[name])})

    def _pull_together(self, values: dict[str, float]) -> None:
        a = self.choice(self.free)
        b = self.choice([name for name in self.free if name != a])
        near = values[a] * (1 + self._signed(-self._digits(), -1) * self.choice((0, 1, 1, 1)))
        near *= self.choice((1, 1, -1))
        values[b] = self._inside(b, near, values[b])

    def _draw(self, name: str, reach: str) -> float:
        domain = self.subject.domain(name)
        if isinstance(domain, FiniteSet):
            return self.choice(domain.values)
        if name in self.subject.params:
            return self._param(name, domain)
        return self._from_interval(name, reach)

    def _from_interval(self, name: str, reach: str) -> float:
        domain = self.subject.domain(name)
        assert isinstance(domain, Interval)
        origins = [0.0, 0.0, *(end for end in (domain.low, domain.high) if math.isfinite(end))]
        for _ in range(20):
            value = self._round(self.choice(origins) + self._offset(reach))
            if domain.low < value < domain.high and abs(value) >= self.tiny:
                return value
        if math.isinf(domain.high - domain.low):
            end = domain.low if math.isfinite(domain.low) else domain.high
            return self._inside(name, end * (1 + self.uniform()), end)
        return self._round(domain.low + self.uniform() * (domain.high - domain.low))

    def _offset(self, reach: str) -> float:
        kind = self.uniform()
        if reach == "unit":
            return 4 * kind - 2
        if reach == "tame":
            return self._signed(-2, 2)
        if reach == "ordinary":
            if kind < 0.4:
                return (2 * self.uniform() - 1) * 7
            return self._signed(-7, 7) if kind < 0.75 else self._signed(-22, 11)
        if kind < 0.15:  # where exp, its square or its cube overflows
            return self.choice((-1, 1)) * self.top * 0.85 * (0.2 + 0.8 * self.uniform())
        if kind < 0.25:
            return self.choice((-1, 1)) * self.top * 0.6931 * (0.97 + 0.12 * self.uniform())
        if kind < 0.32:
            return self._signed(self.top - 3, self.top)
        return self._signed(-60, 60) if kind < 0.5 else self._signed(2 - self.top, self.top)

    def _param(self, name: str, domain: Domain) -> float:
        default, kind = self.subject.params[name], self.uniform()
        value = abs(self._signed(-3, 2)) * (default or 1.0)
        if kind < 0.35:
            value = default
        elif kind < 0.55:
            value = self.choice(_USUAL_PARAMS)
        elif kind < 0.62:
            value = -value
        elif kind < 0.8 and isinstance(domain, Interval):
            low = max(domain.low, default - 3 * abs(default))
            value = low + self.uniform() * (min(domain.high, default + 3 * abs(default)) - low)
        return self._inside(name, value, default)

    def _inside(self, name: str, value: float, otherwise: float) -> float:
        value = self._round(value)
        return value if math.isfinite(value) and self._admits(name, value) else otherwise

    def _digits(self) -> int:
        return int(np.finfo(self.dtype).nmant) - 2

    def _signed(self, low: int, high: int) -> float:
        """A number of either sign whose size is spread evenly over the powers of two."""
        power = low + int(self.uniform() * (high - low))
        return math.ldexp(self.choice((-1, 1)) * (1 + self.uniform() * 0.9999), power)

    def _round(self, value: float) -> float:
        if abs(value) > self.largest:
            return math.copysign(math.inf, value)
        return _SINGLE.unpack(_SINGLE.pack(value))[0] if self.dtype == "float32" else value

    def _row(self, values: dict[str, float]) -> Row:
        return tuple(self._round(values[name]) for name in self.subject.names)


def rows_for_tests(subject: Subject, dtype: str) -> list[Row]:
    """The points of the generated tests. The search never sees them; the verdict does."""
    sampler = Sampler(subject, dtype, "tests")
    return [*sampler.landmarks(), *sampler.rows(_TEST_POINTS)]
