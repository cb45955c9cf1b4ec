"""Where a kernel is known to miss the accuracy measure."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import and_, or_
from typing import Any

from .evaluate import evaluate
from .expr import loads


@dataclass(frozen=True)
class Bound:
    """`low <= v <= high`, where `v` is a quantity or, with `magnitude`, its absolute value."""

    name: str
    low: float = -math.inf
    high: float = math.inf
    magnitude: bool = False
    formula: str = ""  # for `expr.loads`, if `name` is not a variable but spells out a formula

    def holds(self, point: Mapping[str, float]) -> bool:
        return bool(self.held(point))

    def held(self, columns: Mapping[str, Any]) -> Any:
        """`holds`, for an array of each variable."""
        value = evaluate(loads(self.formula), columns) if self.formula else columns[self.name]
        value = abs(value) if self.magnitude else value
        return (self.low <= value) & (value <= self.high)

    def __str__(self) -> str:
        name = f"|{self.name}|" if self.magnitude else self.name
        if self.low == self.high:
            return f"{name} = {self.low:.9g}"
        if self.high == math.inf:
            return f"{name} > {self.low:.9g}"
        if self.low == -math.inf:
            return f"{name} < {self.high:.9g}"
        return f"{self.low:.9g} < {name} < {self.high:.9g}"


@dataclass(frozen=True)
class Caveat:
    wrt: tuple[int, ...]
    label: str  # of the partial
    dtype: str
    fault: str  # "loses digits", "has no limit and gives NaN", ...
    regions: tuple[tuple[Bound, ...], ...]  # any one region, with all of its bounds

    def covers(self, point: Mapping[str, float]) -> bool:
        return bool(self.covered(point))

    def covered(self, columns: Mapping[str, Any]) -> Any:
        """`covers`, for an array of each variable."""
        each = (reduce(and_, (b.held(columns) for b in region), True) for region in self.regions)
        return reduce(or_, each, False)

    def __str__(self) -> str:
        """Reads on from the op's name: "d/dx, float32: loses digits for x < -5.2"."""
        regions = (" and ".join(map(str, region)) or "any input" for region in self.regions)
        return f"{self.label}, {self.dtype}: {self.fault} for {', or '.join(regions)}"
