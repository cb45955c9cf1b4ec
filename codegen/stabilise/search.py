"""The search for one partial in one dtype: gather candidates at failing points, then choose."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.reference import Status
from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.expr import CONDITIONS, NAN, Expr, all_of, postorder

from ..machine import cost
from ..program import Wrt
from .assemble import Assembler
from .candidate import Candidate, candidate
from .choose import Chooser
from .evidence import Batch, Evidence
from .propose import Proposer
from .tree import Tree

# What a point costs a candidate, in the same units as a step of run time.
_NEAR_MISSES = ((0.65, 2), (0.8, 30), (0.9, 200))
NEEDS_WORK, FAILS = 30, 1000
_NO_LIMIT, _NAN, _UNGUARDED = 1400, 2200, 3000
_FIRST_WITNESSES, _LATER_WITNESSES = 24, 6
_WORTH_SPEEDING_UP = 30


class Search:
    """`undefined` marks the points that are made NaN afterwards, whatever the form gives."""

    def __init__(self, wrt: Wrt, proposer: Proposer, evidence: Evidence, undefined: Expr) -> None:
        self.wrt, self.proposer, self.evidence, self.undefined = wrt, proposer, evidence, undefined
        self.subject = proposer.subject
        plain = proposer.partial(self.subject.formula, wrt)
        inner = [
            arg for node in postorder([plain]) if node.op not in _ARITHMETIC for arg in node.args
        ]
        self.candidates = [candidate(plain, (), inner[:8]), candidate(NAN)]
        self.tree: Tree = 0
        self.form = self.candidates[0].form
        self._losses: dict[tuple[Candidate, int], Array] = {}
        self._given_up: set[tuple[int, ...]] = set()

    def improve(self) -> None:
        """Take in the evidence so far, and choose afresh."""
        first = len(self.evidence.batches) == 1
        if first and self.wrt and cost(self.form) > _WORTH_SPEEDING_UP:
            self._add_cheaper_forms()
        if first and self.losses(self.candidates[0]).max() >= NEEDS_WORK:
            for option in self.proposer.asymptotes(self.wrt, self.evidence.rows):
                self._add(option)
        self._add_accurate_forms(_FIRST_WITNESSES if first else _LATER_WITNESSES)
        self._choose()

    def loss(self, option: Candidate, batch: Batch) -> Array:
        excess = batch.excess(option.form, self.wrt)
        loss = np.zeros(len(excess), np.int32)
        for level, price in _NEAR_MISSES:
            loss[excess > level] = price
        loss[excess > 1] = FAILS + 25 * np.frexp(np.minimum(excess[excess > 1], 2.0**40))[1]
        nan = (excess > 1) & np.isnan(batch.simulator.value(option.form))
        # Where a limit is not found, NaN is more honest than a wrong number.
        loss[nan] = np.where(batch.awkward[nan], _NO_LIMIT, _NAN)
        loss[batch.chaotic & np.isfinite(batch.simulator.value(option.form))] = 0
        loss[~batch.simulator.value(all_of(option.guards))] = _UNGUARDED
        loss[batch.simulator.value(self.undefined)] = 0
        return loss

    def losses(self, option: Candidate) -> Array:
        for k, batch in enumerate(self.evidence.batches):
            if (option, k) not in self._losses:
                self._losses[option, k] = self.loss(option, batch)
        return np.concatenate([self._losses[option, k] for k in range(len(self.evidence.batches))])

    def _add(self, option: Candidate) -> None:
        if not any((option.form, option.guards) == (c.form, c.guards) for c in self.candidates):
            self.candidates.append(option)

    def _add_cheaper_forms(self) -> None:
        """Even an accurate derivative may have a quicker form."""
        rows, kinds = self.evidence.rows, {}
        for i in np.flatnonzero(self.evidence.usual):
            if all(0.6 < abs(x) < 4 for x in rows[i][: len(self.subject.inputs)]):
                kinds.setdefault(tuple(x > 0 for x in rows[i]), rows[i])
        for row in list(kinds.values())[:4]:
            options = self.proposer.rewrites(self.wrt, row, False, self.evidence.dtype)
            for option in itertools.islice(options, 4):
                if cost(option.form) < cost(self.form) - 5:
                    self._add(option)

    def _add_accurate_forms(self, budget: int) -> None:
        rows, truths, usual = self.evidence.rows, self.evidence.truths, self.evidence.usual
        tried: set[int] = set()
        for _ in range(budget):
            best = np.min([self.losses(option) for option in self.candidates], axis=0)
            failing = [i for i in np.flatnonzero(best >= NEEDS_WORK).tolist() if i not in tried]
            failing = [i for i in failing if _kind(rows[i]) not in self._given_up]
            if not failing:
                return
            # A point that fails badly shows the cause best, and the least extreme is cheapest.
            i = min(failing, key=lambda k: (not usual[k], -best[k] // 500, _extremity(rows[k])))
            tried.add(i)
            single = Batch(self.subject, [rows[i]], [truths[i]], self.evidence.dtype)
            if self._mend(single, int(best[i])) >= NEEDS_WORK:
                self._given_up.add(_kind(rows[i]))

    def _mend(self, witness: Batch, loss: int) -> int:
        """Add what is better at the one point of `witness`, and return the least loss there."""
        [row], [truth], dtype = witness.rows, witness.truths, self.evidence.dtype

        def best_of(options: Iterable[Candidate], to_beat: int) -> tuple[Candidate | None, int]:
            best = None
            for option in options:
                if (own := int(self.loss(option, witness)[0])) < min(to_beat, FAILS + 200):
                    best, to_beat = option, own
                    if own < NEEDS_WORK:
                        break
            if best is not None:
                self._add(best)
            return best, to_beat

        found, least = best_of(self.proposer.rewrites(self.wrt, row, truth.awkward, dtype), loss)
        has_series = found is not None and any(guard.op == "le" for guard in found.guards)
        if least >= NEEDS_WORK or has_series:
            least = min(
                least, best_of(self.proposer.fits(self.wrt, row, truth.awkward, dtype), loss)[1]
            )
        if truth.awkward and truth.status[self.wrt] == Status.KNOWN:
            limit = self.proposer.constant(row, float(truth.known[self.wrt].value))
            least = min(least, best_of([limit] if limit else [], loss)[1])
        return least

    def _choose(self) -> None:
        if self.wrt or self.losses(self.candidates[0]).max() >= NEEDS_WORK:
            self.tree = Chooser(self.subject, self.candidates, self.evidence, self.losses).tree(
                not self.wrt
            )
        self.form = Assembler(self.candidates, self.evidence).form(self.tree)


_ARITHMETIC = ("add", "sub", "mul", "neg", "select", *CONDITIONS)


def _extremity(row: Row) -> int:
    return sum(abs(math.frexp(x)[1]) if math.isfinite(x) else 2000 for x in row)


def _kind(row: Row) -> tuple[int, ...]:
    """Signs and rough sizes: points of one kind tend to fail for one reason."""

    def size(x: float) -> int:
        exponent = math.frexp(x)[1]
        scale = 40 if math.isinf(x) else abs(exponent).bit_length() * (1 if exponent > 0 else -1)
        return (100 + scale) * (1 if x > 0 else -1) if x else 0

    return tuple(map(size, row))
