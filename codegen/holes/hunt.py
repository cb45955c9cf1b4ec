"""Find a trial's worst errors.

The float64 kernels only sieve: they say which float32 points are worth asking about. Every error
that is noted comes from the ball reference, which holds the float64 kernels at the same points.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np
from gen_ops.accuracy.measure import ROUNDINGS, Array, Expected, tolerance
from gen_ops.accuracy.reference import Status
from gen_ops.accuracy.subject import Row

from ..verify.draw import Draw
from .findings import Error, Findings
from .trial import Trial

_NUDGE = 2.0**-30  # of an input, for the conditioning: far above float64's noise
_SUSPECTS = 2  # of each kind, for each partial, that the reference is asked about at a time
_MOST_HOLES = 4  # that are kept for each partial at a time, beside the worst


class Hunt:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.labels = tuple(dict.fromkeys(trial.labels))
        self.findings = Findings(self.labels, trial.function.backend)
        self._groups = [np.flatnonzero(np.array(trial.labels) == label) for label in self.labels]
        self._bar = trial.limit / ROUNDINGS  # a hole's share of the measure
        self._plainest_asked: Array = np.zeros((len(self.labels), 1))

    def judge(self, table: Array, dtype: str) -> Array:
        """Hold the kernels to the ball reference. Gives a rank for each label and point."""
        self.findings.counts["judged"] += table.shape[1]
        return self._note(table, np.array(self.trial.run(list(table.astype(dtype)))), dtype)

    def sieve(self, table: Array) -> Array:
        """Hold float32 to float64, and judge the worst. Gives a rank for each label and point."""
        self.findings.counts["sieved"] += table.shape[1]
        got = np.array(self.trial.run(list(table.astype(np.float32))))
        wide = np.array(self.trial.run(list(table)))
        excess = self.estimate(table, got, wide)
        ranks = self._ranks(table, excess, "float32")
        warned = self.trial.warned(table, "float32") & (excess > self._bar)
        # Both dtypes may give the same NaN or infinity, which no comparison of them would show.
        both = np.where(~np.isfinite(wide) & self.trial.is_real(table), _plainness(table), 0)
        kinds = [
            self._merged(ranks * (warned == is_warned) * (np.isinf(excess) == is_lost))
            * self._beats(self._merged(ranks), is_warned)
            for is_warned, is_lost in itertools.product((False, True), repeat=2)
        ]
        kinds.append(self._merged(both) * (self._merged(both) > self._plainest_asked))
        self._plainest_asked = np.maximum(self._plainest_asked, kinds[-1].max(1, keepdims=True))
        chosen = np.unique(np.concatenate([_top(line, _SUSPECTS) for k in kinds for line in k]))
        if chosen.size:
            self.findings.counts["judged"] += chosen.size
            self._note(table[:, chosen], got[:, chosen], "float32", excess[:, chosen])
            self._note(table[:, chosen], wide[:, chosen], "float64")
        return self._merged(ranks * ~warned)

    def estimate(self, table: Sequence[Array] | Array, got: Array, wide: Array) -> Array:
        """Each float32 error as a share of the measure, if the float64 kernels are right."""
        scale = np.abs(wide)
        for i in range(len(self.trial.subject.inputs)):
            moved = [line * (1 + _NUDGE) if j == i else line for j, line in enumerate(table)]
            change = np.abs(np.array(self.trial.run_quickly(moved)) - wide)
            scale += np.where(change < np.inf, change / _NUDGE, 0)
        allowed = self.trial.pooled(tolerance(np.where(scale < np.inf, scale, 0), "float32"))
        status = np.where(np.isnan(wide), Status.NOT_REAL, Status.KNOWN)
        return Expected(status, wide, allowed, "float32").excess(got)

    def climb(
        self,
        draw: Draw,
        table: Array,
        ranks: Array,
        rank: Callable[[Array], Array],
        width: int,
        rounds: int,
    ) -> None:
        """Try `width` neighbours of each label's worst points, and go on from the worst of all."""
        for _ in range(rounds):
            best = np.concatenate([_top(line, max(2, width // 64)) for line in ranks])
            if not best.size:
                return
            moved = draw.beside(table[:, np.resize(best, width * len(ranks))])
            table = np.hstack([table[:, np.unique(best)], moved])
            ranks = np.hstack([ranks[:, np.unique(best)], rank(moved)])

    def _note(self, table: Array, got: Array, dtype: str, suspected: Array | None = None) -> Array:
        truth = self.trial.expected(list(map(tuple, table.T.tolist())), dtype)
        excess, counts = truth.excess(got), self.findings.counts
        counts["real"] += int((truth.status[0] == Status.KNOWN).sum())
        if suspected is not None:
            unknown = (excess == 0) & (truth.status == Status.UNKNOWN)
            counts["undecided"] += int((unknown & (suspected > self._bar)).any(0).sum())
        warned = self.trial.warned(table, dtype) & (excess > self._bar)
        ranks = self._ranks(table, excess, dtype)
        for group, is_warned in itertools.product(self._groups, (False, True)):
            own = np.where(warned[group] == is_warned, ranks[group], -1)
            for i in np.argsort(-own.max(0), kind="stable")[:_MOST_HOLES]:
                if own[:, i].max() < 0:
                    break
                k, row = group[own[:, i].argmax()], tuple(table[:, i].tolist())
                error = self._error(k, row, dtype, got[:, [i]], ranks[k, i], is_warned)
                self.findings.note(error)
                if not error.is_hole:
                    break
        return self._merged(ranks * ~warned)

    def _error(
        self, k: int, row: Row, dtype: str, got: Array, rank: float, is_warned: bool
    ) -> Error:
        """Of entry `k`. A hole has to stand against differences of the formula too."""
        trial = self.trial
        truth = trial.expected([row], dtype, checked=bool(rank > self._bar))
        excess = float(truth.excess(got)[k, 0])
        is_hole, is_worse = excess > self._bar, False
        if is_hole:
            plain = np.broadcast_to(trial.as_typed(k, row, dtype), got.shape)
            is_worse = truth.excess(plain)[k, 0] <= self._bar and np.isfinite(truth.tolerance[k, 0])
        return Error(
            label=trial.labels[k],
            dtype=dtype,
            roundings=excess * ROUNDINGS,
            is_hole=is_hole,
            is_warned=is_hole and is_warned,
            is_worse=bool(is_worse),
            where=trial.where(row, dtype),
            got=float(got[k, 0]),
            exact=float(truth.exact[k, 0]) if truth.status[k, 0] == Status.KNOWN else np.nan,
            rank=float(rank) if is_hole else excess,
            wrt=trial.entries[k][1],
        )

    def _beats(self, ranks: Array, is_warned: bool) -> Array:
        """Whether each point would be worse than its label's worst so far."""
        worst = [self.findings.worst.get((label, "float32", is_warned)) for label in self.labels]
        return ranks > np.array([[error.rank if error else 0] for error in worst])

    def _ranks(self, table: Array, excess: Array, dtype: str) -> Array:
        no_digits = 1 / (ROUNDINGS * float(np.finfo(dtype).eps)) / 8
        return np.where(excess < no_digits, excess, no_digits * (1 + _plainness(table)))

    def _merged(self, entries: Array) -> Array:
        """The largest of each label's entries."""
        return np.array([entries[group].max(0) for group in self._groups])


def _plainness(table: Array) -> Array:
    """From near 0 for extreme points to 1 for those that someone would try first."""
    binades = np.where(np.isfinite(table), np.abs(np.frexp(table)[1]), 2000)
    plainness: Array = 1 / (1 + binades.sum(0))
    return plainness


def _top(ranks: Array, count: int) -> Array:
    """Where the `count` highest ranks are, leaving out those of 0."""
    places = np.flatnonzero(ranks > 0)
    return (
        places if places.size <= count else places[np.argpartition(-ranks[places], count)[:count]]
    )
