"""Points that are easy to read: one input runs over round numbers, and the rest stand still."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.domain import Domain, FiniteSet

from ..verify.draw import typical

_FAR_POWERS = (6, 8, 10, 15, 20, 25, 30, 37, 50, 100, 150, 200, 300)
_MOST_SETTINGS = 8


@dataclass(frozen=True)
class Line:
    subject: Subject
    position: int  # of the input that moves
    base: Row

    @property
    def name(self) -> str:
        return self.subject.names[self.position]

    @property
    def domain(self) -> Domain:
        return self.subject.domain(self.name)

    @property
    def setting(self) -> str:
        """The variables that stand still, as in `y = 1, gamma = 2`."""
        pairs = zip(self.subject.names, self.base, strict=True)
        return assignments((name, value) for name, value in pairs if name != self.name)

    def row(self, value: float) -> Row:
        return (*self.base[: self.position], value, *self.base[self.position + 1 :])

    def rows(self, values: Iterable[float]) -> list[Row]:
        return [self.row(value) for value in values if value in self.domain]

    def round_values(self, dtype: str) -> list[float]:
        """0, 1, 2, 5, 10 and so on, of either sign, and values that close in on 1 and the ends."""
        if isinstance(self.domain, FiniteSet):
            return sorted(self.domain.values)
        sizes = [float(f"{digit}e{power}") for power in range(-5, 6) for digit in (1, 2, 5)]
        sizes += [3.0, *(float(f"1e{sign}{power}") for power in _FAR_POWERS for sign in "+-")]
        ends = [end for end in (1, self.domain.low, self.domain.high) if 0 < abs(end) < math.inf]
        near = [end + side * 10.0**-k for end in ends for side in (1, -1) for k in (1, 3, 6, 12)]
        info = np.finfo(dtype)
        values = [0.0, *sizes, *(-size for size in sizes), *near, *ends]
        normal = (x for x in values if not x or float(info.tiny) < abs(x) < float(info.max))
        return sorted(x for x in {rounded(x, dtype) for x in normal} if x in self.domain)


def lines(subject: Subject) -> list[Line]:
    """One for each input."""
    return [Line(subject, i, typical(subject)) for i in range(len(subject.inputs))]


def round_rows(subject: Subject, dtype: str) -> list[Row]:
    """Every line's round points, for each value that a label may take."""
    choices = [
        domain.values if isinstance(domain := subject.domain(name), FiniteSet) else (value,)
        for name, value in zip(subject.names, typical(subject), strict=True)
    ]
    rows: list[Row] = []
    for base in itertools.islice(itertools.product(*choices), _MOST_SETTINGS):
        for position in range(len(subject.inputs)):
            line = Line(subject, position, tuple(rounded(value, dtype) for value in base))
            rows += map(line.row, line.round_values(dtype))
    return list(dict.fromkeys(rows))


def oddness(row: Row) -> float:
    """How far a point is from what someone would try first."""
    sizes = (abs(math.log10(abs(x))) if math.isfinite(x) else 999 for x in row if x)
    return sum(sizes) + sum(2 for x in row if float(f"{x:.2g}") != float(f"{x:.7g}"))


def rounded(value: float, dtype: str) -> float:
    with np.errstate(over="ignore"):
        return float(np.dtype(dtype).type(value))


def number_text(value: float, dtype: str = "float64") -> str:
    """The shortest text that reads back as `value`."""
    if math.isnan(value):
        return "NaN"
    if math.isinf(rounded(value, dtype)):
        return repr(float(value))
    shortest = float(np.format_float_scientific(np.dtype(dtype).type(value))) + 0.0
    brief = f"{shortest:g}"
    return brief if float(brief) == shortest else repr(shortest).removesuffix(".0")


def assignments(pairs: Iterable[tuple[str, float]], dtype: str = "float64") -> str:
    return ", ".join(f"{name} = {number_text(value, dtype)}" for name, value in pairs)
