"""Where a kernel is known to miss the accuracy measure."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_, or_
from typing import Any

from .domain import REALS, Domain, Interval
from .evaluate import evaluate
from .expr import Expr, loads, variable

LOSES_DIGITS, NAN, NO_LIMIT = "loses digits", "gives NaN", "has no limit and gives NaN"
SLIGHT = "loses a few digits"  # at ordinary arguments, where extreme ones fail for another cause
SPENT = "ran out of steps and "  # stands before a fault
NEARLY_ALL = 0.9  # of ordinary points
_MOST_LABELS = 3
_NO_DIGIT = {"float32": 2.0**20, "float64": 2.0**49}  # roundings


@dataclass(frozen=True)
class Bound:
    """`low <= v <= high`, where `v` is a quantity or, with `magnitude`, its absolute value."""

    name: str
    low: float = -math.inf
    high: float = math.inf
    magnitude: bool = False
    formula: str = ""  # for `expr.loads`, if `name` is not a variable but spells out a formula

    @cached_property
    def quantity(self) -> Expr:
        return loads(self.formula) if self.formula else variable(self.name)

    def holds(self, point: Mapping[str, float]) -> bool:
        return bool(self.held(point))

    def held(self, columns: Mapping[str, Any]) -> Any:
        """`holds`, for an array of each variable."""
        value = evaluate(self.quantity, columns) if self.formula else columns[self.name]
        value = abs(value) if self.magnitude else value
        return (self.low <= value) & (value <= self.high)

    def __str__(self) -> str:
        name = f"|{self.name}|" if self.magnitude else self.name
        low, high = _brief(self.low), _brief(self.high)
        left, _, right = self.name.partition(" - ")
        if left.isidentifier() and right.isidentifier() and not self.magnitude:
            relations = {(0, 0): "=", (0, math.inf): ">=", (-math.inf, 0): "<="}
            if relation := relations.get((self.low, self.high)):
                return f"{left} {relation} {right}"
        if self.low == self.high:
            return f"{name} = {low}"
        if self.high == math.inf:
            return f"{name} >{'=' * (not self.low)} {low}"
        if self.low == -math.inf:
            return f"{name} <{'=' * (not self.high)} {high}"
        return f"{low} < {name} < {high}"


@dataclass(frozen=True)
class Caveat:
    wrt: tuple[int, ...]
    label: str  # of the partial
    dtype: str
    fault: str  # "loses digits", "has no limit and gives NaN", ...
    regions: tuple[tuple[Bound, ...], ...]  # any one region, with all of its bounds
    roundings: float = 0  # the largest error seen
    domain: tuple[tuple[str, Interval], ...] | None = None  # narrower ones that would exclude it
    share: float | None = None  # of ordinary points that fail, if the regions hold nearly all

    @property
    def cause(self) -> str:
        """Caveats of one cause share a warning."""
        return self.fault if self.fault in (NO_LIMIT, SLIGHT) else LOSES_DIGITS

    def covers(self, point: Mapping[str, float]) -> bool:
        return bool(self.covered(point))

    def covered(self, columns: Mapping[str, Any]) -> Any:
        """`covers`, for an array of each variable."""
        each = (reduce(and_, (b.held(columns) for b in region), True) for region in self.regions)
        return reduce(or_, each, False)

    def __str__(self) -> str:
        """Reads on from the op's name: "d/dx, float32: loses digits for x < -5.2"."""
        return f"{self.label}, {self.dtype}: {self.fault} for {_where([self])}"


def summarised(
    results: Sequence[Sequence[Caveat]], declared: Mapping[str, Domain] | None = None
) -> list[str]:
    """One warning for each cause, given each result's caveats. It reads on from the op's name.

    With the op's `declared` domains, it ends with a line that would exclude its ranges.
    """
    warnings = []
    for cause in (NO_LIMIT, LOSES_DIGITS, SLIGHT):
        own = [[c for c in caveats if c.cause == cause] for caveats in results]
        if group := [caveat for caveats in own for caveat in caveats]:
            numbers = [str(i) for i, caveats in enumerate(own) if caveats and len(results) > 1]
            subject = f"result {_listed(numbers)}, " if numbers else ""
            peers = [
                c for each in results for c in each if (c.cause == SLIGHT) == (cause == SLIGHT)
            ]
            advice = _advice(peers, declared) if declared is not None else ""
            warnings.append(f"{subject}{_partials(group)}, {_faults(group)}{_size(group)}{advice}")
    return warnings


def _partials(group: Sequence[Caveat]) -> str:
    labels = list(dict.fromkeys(c.label for c in sorted(group, key=lambda c: (len(c.wrt), c.wrt))))
    if len(labels) <= _MOST_LABELS:
        return _listed(labels)
    orders = sorted({str(len(c.wrt)) for c in group if c.wrt})
    return "value and " * (labels[0] == "value") + f"partials of order {_listed(orders)}"


def _faults(group: Sequence[Caveat]) -> str:
    faults = {caveat.fault.removeprefix(SPENT) for caveat in group}
    fault = SPENT * any(c.fault.startswith(SPENT) for c in group)
    fault += faults.pop() if len(faults) == 1 else LOSES_DIGITS
    places = {
        dtype: _where([caveat for caveat in group if caveat.dtype == dtype])
        for dtype in sorted({caveat.dtype for caveat in group})
    }
    if len(set(places.values())) == 1:
        return f"{_listed(list(places))}: {fault} for {places[group[0].dtype]}"
    return "; ".join(f"{dtype}: {fault} for {where}" for dtype, where in places.items())


def _where(group: Sequence[Caveat]) -> str:
    regions = dict.fromkeys(region for caveat in group for region in caveat.regions)
    shares = [caveat.share for caveat in group if caveat.share is not None]
    if not shares and () not in regions:
        return ", or ".join(" and ".join(map(str, region)) for region in regions)
    share = max(shares, default=1)
    if share > NEARLY_ALL:
        return "any input"
    amount = f"about {share:.0%}" if share >= 0.01 else "under 1%"
    return f"scattered inputs, {amount} of ordinary ones"


def _size(group: Sequence[Caveat]) -> str:
    if any(c.roundings >= _NO_DIGIT[c.dtype] for c in group):
        return "; at worst no digit is left" * (group[0].fault != NO_LIMIT)
    worst = max(caveat.roundings for caveat in group)
    return f"; the error reaches about {float(f'{worst:.2g}'):g} roundings" if worst else ""


def _advice(caveats: Sequence[Caveat], declared: Mapping[str, Domain]) -> str:
    if any(caveat.domain is None for caveat in caveats):
        return ""
    domains = dict(declared)
    for name, new in (pair for caveat in caveats for pair in caveat.domain or ()):
        old = domains[name]
        assert isinstance(old, Interval)
        low = max(old, new, key=lambda i: (i.low, not i.includes_low))
        high = min(old, new, key=lambda i: (i.high, i.includes_high))
        domains[name] = Interval(low.low, high.high, low.includes_low, high.includes_high)
    is_empty = any(isinstance(d, Interval) and d.low >= d.high for d in domains.values())
    if is_empty or not all(caveat.domain for caveat in caveats):
        return "; no domain was found that excludes it"
    line = ", ".join(_entry(name, domain) for name, domain in domains.items() if domain != REALS)
    return f"; to exclude it, declare domain = {{ {line} }}"


def _entry(name: str, domain: Domain) -> str:
    """As TOML, which quotes a key that is not ASCII."""
    text = re.sub(r"\d[\d.e+-]*", lambda number: _brief(float(number[0])), str(domain))
    return f'{name} = "{text}"' if name.isascii() else f'"{name}" = "{text}"'


def _brief(value: float) -> str:
    return f"{value:g}" if float(f"{value:g}") == value else repr(value).removesuffix(".0")


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
