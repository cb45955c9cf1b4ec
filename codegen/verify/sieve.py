"""Look for thin holes, at far more points than the reference could judge.

A form runs in float32 beside a float64 form, which stands in for the reference. Cancellation costs
as many roundings in either dtype, so this also finds the holes of a float64 form run beside itself.
A suspect is only a point to be judged as usual.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from gen_ops.accuracy.measure import Array, tolerance
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.evaluate import numpy_function
from gen_ops.symbolic.expr import FALSE, Expr, fold
from gen_ops.symbolic.plain import Evaluator

from ..graph.machine import constant, cost, with_plain_constants
from ..safety import unsafe
from .boundaries import comparisons, kink_conditions
from .draw import Draw
from .simulate import IEEE

_CHUNK, _MOST_CHUNKS = 8192, 16  # points at a time, and how many times
_CHUNKS_AN_EDGE = 8  # for each further one that is drawn beside thresholds
_CHUNKS_A_FAR_ONE = 4
_EFFORT = 24_000  # chunks times the cost of the forms
_NUDGE = 2.0**-26  # of a variable: under a rounding of float32, and far over those of float64
_LEVELS = (4, 0.8)  # of the tolerance. Of those past each, the least extreme points are taken.
_CLIMBS, _CLIMBERS, _FARTHEST = 3, 16, 20  # rounds; points for each form; the largest exponent
_SUSPECTS = 8  # for each partial and level
_NEAR_MISS = 0.6  # of the tolerance
_OUTLINE = 48  # points of each kind


class Comparison(NamedTuple):
    form: Expr
    wide: Expr  # the float64 form
    excused: Expr = FALSE  # where `form` does not serve


class Strays(NamedTuple):
    table: Array  # a column for each point
    excess: Array  # a line for each form
    drawn: int  # the points after these were climbed to

    def suspects(self) -> list[Row]:
        """The few that are worth the reference's time."""
        excess = self.excess.copy()
        climbed = excess[:, self.drawn :]
        climbed *= climbed > _LEVELS[0]  # a climb also finds unlucky roundings
        order = np.argsort(np.abs(np.frexp(self.table)[1]).sum(axis=0), kind="stable")
        past = [order[own[order] > level][:_SUSPECTS] for own in excess for level in _LEVELS]
        return list(map(tuple, self.table[:, np.unique(np.concatenate(past))].T.tolist()))

    def outline(self, form: int, excused: Array) -> list[Row]:
        """Points from all over where a form fails or nearly does. None if it never fails."""
        own = np.where(excused, 0, self.excess[form])
        if not (own > 1).any():
            return []
        drawn = np.flatnonzero(own[: self.drawn] > _NEAR_MISS)
        climbed = self.drawn + np.flatnonzero(own[self.drawn :] > 1)
        kept = [places[:: 1 + len(places) // _OUTLINE] for places in (drawn, climbed)]
        return list(map(tuple, self.table[:, np.concatenate(kept)].T.tolist()))


class Sieve:
    def __init__(self, subject: Subject) -> None:
        self._subject = subject
        self._draw = Draw(subject, "float32", np.random.Generator(np.random.PCG64(0)))

    def suspects(self, pairs: Sequence[Comparison], exact_data: bool = False) -> list[Row]:
        return self.strays(pairs, exact_data).suspects()

    @np.errstate(all="ignore")
    def strays(
        self, pairs: Sequence[Comparison], exact_data: bool = False, reaches_far: bool = False
    ) -> Strays:
        """Fresh points at which a form strays from the wide one, within the range of both.

        Unless the data and params are exact, as in the measure, their conditioning is allowed for.
        """
        forms, wide, excused = zip(*pairs, strict=True)
        moving = len(self._subject.inputs if exact_data else self._subject.names)

        def judged(table: Array) -> tuple[Array, Array]:
            """Few points need their conditioning, so the others are dropped first."""
            counts = ~self._run(excused, table, "float32")
            kept = ((self._excess(table, forms, wide, 0) > _NEAR_MISS) & counts).any(axis=0)
            table, counts = table[:, kept], counts[:, kept]
            for risks, dtype in ((forms, "float32"), (wide, "float64")) * bool(table.size):
                counts &= ~self._run([unsafe(f, self._subject, dtype) for f in risks], table, dtype)
            table, counts = table[:, counts.any(axis=0)], counts[:, counts.any(axis=0)]
            if not table.size:
                return table, counts * 0.0
            return table, np.where(counts, self._excess(table, forms, wide, moving), 0)

        chunks = min(1 + _EFFORT // (1 + cost(*forms) + cost(*wide)), _MOST_CHUNKS)
        are_far = (reaches_far and k % _CHUNKS_A_FAR_ONE == 1 for k in range(chunks))
        drawn = [judged(self._draw.points(_CHUNK, may_be_far=far)) for far in are_far]
        # A form is at its worst beside its thresholds, where it may fail in a mere sliver.
        for edges in filter(None, [self._edges(forms)] * (1 + chunks // _CHUNKS_AN_EDGE)):
            table = self._draw.points(_CHUNK, may_be_far=False)
            drawn.append(judged(self._draw.at_edges(table, edges)))
        table, excess = map(np.hstack, zip(*drawn, strict=True))
        count = table.shape[1]
        # An error grows on the way to a hole, so the worst points' neighbours are tried.
        for _ in range(_CLIMBS if table.size else 0):
            worst = np.argsort(-np.minimum(excess, _LEVELS[0]), kind="stable")[:, :_CLIMBERS]
            near = self._draw.beside(table[:, np.resize(np.sort(worst), _CHUNK // 2)])
            is_kept = (np.abs(np.frexp(near)[1]) <= _FARTHEST).all(axis=0) | reaches_far
            near, found = judged(near[:, is_kept])
            table, excess = np.hstack([table, near]), np.hstack([excess, found])
        return Strays(table, excess, count)

    @np.errstate(all="ignore")
    def flips(self, table: Array) -> Array:
        """Where rounding chooses the other side of a kink, which may be no fault."""
        kinks = [FALSE, *kink_conditions(self._subject.formula)]
        sides = self._run(kinks, table, "float32"), self._run(kinks, table)
        return np.asarray(np.not_equal(*sides).any(axis=0))

    def _edges(self, forms: Sequence[Expr]) -> list[tuple[int, float]]:
        """The variables that the forms compare with a number other than 0, and those numbers."""
        names, found = self._subject.names, []
        for test in comparisons(forms):
            for x, limit in (test.args, test.args[::-1]):
                if x.name and (value := constant(limit)) and math.isfinite(value):
                    found.append((names.index(x.name), value))
        return found

    def _excess(
        self, table: Array, forms: Sequence[Expr], wide: Sequence[Expr], moving: int
    ) -> Array:
        """As a share of a tolerance that allows for the conditioning in so many variables."""
        got, near = self._run(forms, table, "float32"), self._run(wide, table)
        scale = np.abs(near)
        for i in range(moving):
            moved = table.copy()
            moved[i] *= 1 - _NUDGE
            scale += np.nan_to_num(np.abs(self._run(wide, moved) - near)) / _NUDGE
        excess = np.nan_to_num(np.abs(got - near) / tolerance(scale, "float32"), nan=np.inf)
        return np.asarray(np.where(np.abs(near) < np.finfo(np.float32).max / 4, excess, 0))

    def _run(self, forms: Sequence[Expr], table: Array, dtype: str = "float64") -> Array:
        columns = dict(zip(self._subject.names, table.astype(dtype), strict=True))
        functions = functools.partial(_function, dtype=dtype)
        values = _evaluator(*forms)(columns.__getitem__, np.dtype(dtype).type, functions)
        return np.stack(np.broadcast_arrays(table[0], *values)[1:])


@functools.lru_cache(64)
def _evaluator(*forms: Expr) -> Evaluator:
    known: dict[Expr, Expr] = {}
    return Evaluator([fold(form, with_plain_constants, known) for form in forms])


@functools.cache
def _function(op: str, dtype: str) -> Callable[..., Array]:
    """Rounded from float64, so in float32 all machines agree."""
    function = numpy_function(op)
    if op in IEEE or dtype == "float64":
        return function
    return lambda *args: np.asarray(function(*(np.asarray(x, float) for x in args)), dtype)
