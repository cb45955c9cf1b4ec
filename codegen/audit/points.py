"""Where an implementation is tried, and what it should give there."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
from gen_ops.accuracy.measure import Expected, expected
from gen_ops.accuracy.reference import Reference, Status, Truth
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.domain import FiniteSet
from gen_ops.symbolic.expr import number, substitute, variable
from gen_ops.symbolic.naming import Wrt

from ..explain.lines import round_rows
from ..spec import Variable

_RANDOM_POINTS = 200
_NUDGE = 2.0**-36
_MOST_NUDGED = 4  # inputs with a sign of their own; any more repeat those signs


def settings(params: Sequence[Variable], free: Collection[str]) -> list[Mapping[str, float]]:
    """The defaults, then other values of the `free` params: a factor of 1 could be left out."""
    found = []
    for factor in (1.0, 1.75, 0.625):
        found.append({p.name: _moved(p, factor if p.name in free else 1.0) for p in params})
    return [setting for i, setting in enumerate(found) if setting not in found[:i]]


def _moved(param: Variable, factor: float) -> float:
    default, domain = param.default or 0.0, param.domain
    if factor == 1:
        return default
    if isinstance(domain, FiniteSet):
        return max(domain.values) if factor > 1 else min(domain.values)
    return next((x for x in ((default or 1.0) * factor, factor - 1) if x in domain), default)


class Points:
    """Finite points for each setting of the params. Those of float32 are float64's first."""

    def __init__(self, subject: Subject, settings: Sequence[Mapping[str, float]]) -> None:
        self.subject, self._settings = subject, settings
        self._truth = functools.cache(Reference(subject))
        single = self._rows("float32")
        self.rows = {"float32": single, "float64": [*dict.fromkeys(single + self._rows("float64"))]}

    def expected(self, wrt: Wrt, dtype: str) -> Expected:
        """Nothing is asked where the formula is not real. At a true kink any number will do."""
        key = wrt if wrt in self.subject.partials() else tuple(sorted(wrt))
        rows = self.rows[dtype]
        found = expected(list(map(self._truth, rows)), key, dtype)
        known = found.status == Status.KNOWN
        settled = known & [self._is_settled(row, key) for row in rows]
        loose = np.where(known & np.isfinite(found.exact), Status.UNKNOWN, Status.FREE)
        return replace(found, status=np.where(settled, Status.KNOWN, loose))

    @property
    def moving(self) -> Subject:
        """With numbers for the params that stand still, so that no range is stated in them."""
        first, *others = self._settings
        still = {n: x for n, x in first.items() if all(other[n] == x for other in others)}
        numbers = {variable(name): number(x) for name, x in still.items()}
        return replace(self.subject, formula=substitute(self.subject.formula, numbers))

    def count(self, dtype: str) -> int:
        return int((self.expected((), dtype).status == Status.KNOWN).sum())

    def is_awkward(self, row: Row) -> bool:
        return self._truth(row).awkward

    def _rows(self, dtype: str) -> list[Row]:
        arrays = len(self.subject.inputs + self.subject.data)
        sampler = Sampler(self.subject, dtype, "audit")
        count = _RANDOM_POINTS // (1 if dtype == "float32" else 3)
        rows = [(row, 0) for row in round_rows(self.subject, dtype) + sampler.landmarks()]
        rows += [(row, i) for i, row in enumerate(sampler.rows(count * len(self._settings)))]
        whole = (
            (*row[:arrays], *self._settings[i % len(self._settings)].values()) for row, i in rows
        )
        return [row for row in dict.fromkeys(whole) if self._is_usable(row)]

    def _is_usable(self, row: Row) -> bool:
        # A label such as 0.1 has left its set by being rounded.
        return all(
            math.isfinite(x) and (x in domain or isinstance(domain, FiniteSet))
            for x, domain in zip(row, map(self.subject.domain, self.subject.names), strict=True)
        )

    def _is_settled(self, row: Row, wrt: Wrt) -> bool:
        """Whether this partial and those below it run smoothly through the point."""
        truth = self._truth(row)
        if not truth.awkward:
            return True
        sides = list(map(self._truth, self._around(row)))
        lower = [w for w in truth.status if len(w) < len(wrt)]
        return all(_agree(truth, side, w) for side in sides for w in [*lower, wrt])

    def _around(self, row: Row) -> Iterator[Row]:
        """Points close by in every orthant, with the inputs' steps rising and then falling."""
        count = len(self.subject.inputs)
        for signs in itertools.product((1, -1), repeat=min(count, _MOST_NUDGED)):
            for sizes in (range(1, count + 1), range(count, 0, -1)):
                moves = zip(row, itertools.cycle(signs), sizes, strict=False)
                yield (*(x + s * k * _NUDGE * (abs(x) or 1) for x, s, k in moves), *row[count:])


def _agree(a: Truth, b: Truth, wrt: Wrt) -> bool:
    if wrt not in a.known or wrt not in b.known:
        return False
    values = float(a.known[wrt].value), float(b.known[wrt].value)
    return math.isclose(*values, rel_tol=1e-6, abs_tol=1e-8)
