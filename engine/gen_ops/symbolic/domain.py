"""Where a variable or a primitive's argument lives."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TypeAlias


@dataclass(frozen=True)
class Interval:
    low: float = -math.inf
    high: float = math.inf
    includes_low: bool = False
    includes_high: bool = False

    def __contains__(self, value: float) -> bool:
        above = value > self.low or (self.includes_low and value == self.low)
        return above and (value < self.high or (self.includes_high and value == self.high))

    def __str__(self) -> str:
        ends = f"{_short(self.low)}, {_short(self.high)}"
        return f"{'(['[self.includes_low]}{ends}{')]'[self.includes_high]}"


@dataclass(frozen=True)
class FiniteSet:
    values: tuple[float, ...]

    def __contains__(self, value: float) -> bool:
        return value in self.values

    def __str__(self) -> str:
        return "{" + ", ".join(map(_short, self.values)) + "}"


Domain: TypeAlias = Interval | FiniteSet
REALS = Interval()


def _short(value: float) -> str:
    return repr(float(value)).removesuffix(".0")
