"""Decide where a partial takes the form in which a pole has cancelled."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.expr import Expr, any_of, call, select
from gen_ops.symbolic.naming import Wrt

from ..graph.machine import RARELY, to_machine
from ..program import Dtype, Outline
from ..verify.evidence import Batch
from .search import Search

_WRONG = 256  # times the tolerance
_FLAWLESS = 0.02  # of the moderate points near a pole, which may fail with no search for better
_POINTS, _NEAREST = 96, 24  # beside each pole; the least distance, as a negative power of two


class Beside(NamedTuple):
    """A partial near a pole."""

    condition: Expr
    form: Expr
    typed: Expr  # the condition, for people to read
    outline: Outline

    def before(self, other: Expr) -> Expr:
        is_lost = call(RARELY, call("ne", self.form, self.form))
        return select(self.condition, select(is_lost, other, self.form), other)


class Pole(NamedTuple):
    """The formula as typed is 0/0 at `moving = centre`, which is a number or a variable."""

    moving: Expr
    centre: Expr
    point: Row  # one such place
    beside: Callable[[Wrt, Dtype], Beside | None]

    def rows(self, sampler: Sampler) -> Iterator[Row]:
        """Other samples seldom come close."""
        for k, row in enumerate(sampler.rows(_POINTS, 0)):
            point = dict(zip(sampler.subject.names, row, strict=True))
            centre = point.get(self.centre.name, float(self.centre.value))
            step = (sampler.uniform() - 0.5) * (centre or 1) / 2 ** (k % _NEAREST)
            point[self.moving.name] = float(np.array(centre + step, sampler.dtype))
            yield from filter(sampler.admits, [tuple(point.values())])


def is_right(point: Batch, form: Expr, wrt: Wrt) -> bool:
    return bool(np.isfinite(point.simulator.value(form)) and point.excess(form, wrt) < _WRONG)


class NearPoles:
    """For one search, which is spared the points where a form without the pole is flawless."""

    def __init__(self, search: Search, poles: Sequence[tuple[Pole, Batch]], dtype: Dtype) -> None:
        self._search, self._options = search, list[tuple[Pole, Beside, bool]]()
        base, evidence = search.candidates[search.base].form, search.evidence
        for pole, there in poles:
            if is_right(there, base, search.wrt) or not (beside := pole.beside(search.wrt, dtype)):
                continue
            holds = call("and", beside.condition, call("eq", beside.form, beside.form))
            inside = evidence.value(holds) & evidence.moderate
            failing = evidence.excess(beside.before(base), search.wrt)[inside] > 1
            if is_flawless := bool(failing.sum() < _FLAWLESS * inside.sum()):
                search.leave_out(holds)
            self._options.append((pole, beside, is_flawless))

    def settled(self) -> list[Beside]:
        """A form with flaws may serve everywhere near its pole, only at it, or nowhere."""
        search, chosen = self._search, list[Beside]()
        for pole, beside, is_flawless in reversed(self._options):
            at_pole = call("eq", pole.moving, pole.centre)
            is_needed = any_of([to_machine(at_pole), call("ne", search.form, search.form)])
            condition = call(RARELY, call("and", is_needed, beside.condition))
            options = [None, beside._replace(condition=condition, typed=at_pole), beside]
            if best := beside if is_flawless else min(options, key=self._bits_lost):
                search.form = best.before(search.form)
                chosen.insert(0, best)
        return chosen

    def _bits_lost(self, beside: Beside | None) -> int:
        search = self._search
        form = beside.before(search.form) if beside else search.form
        excess = search.evidence.excess(form, search.wrt)
        return int(np.frexp(np.minimum(excess[excess > 1], 2.0**50))[1].sum())
