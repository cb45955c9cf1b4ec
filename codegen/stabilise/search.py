"""The search for one partial in one dtype: gather candidates at failing points, then choose."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.reference import Status
from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.expr import CONDITIONS, NAN, Expr, postorder
from gen_ops.symbolic.naming import Wrt

from ..graph.machine import cost, steps
from ..verify.evidence import Batch, Evidence
from .candidate import Candidate, candidate, with_expm1
from .choose import Chooser
from .choose.assemble import Assembler
from .choose.losses import FAILS, NEEDS_WORK, losses_at
from .choose.tree import Tree
from .propose import Proposer
from .propose.ratio import Meter

_FIRST_WITNESSES, _LATER_WITNESSES = 24, 6
_WORTH_SPEEDING_UP, _BEYOND_HELP = 30, 1500
_WORK_FOR_AN_OP = 1_500_000  # on the `Meter`; about ten seconds
_MOST_CHAOTIC_TRIES = 4
_LOST_CAUSE = 0.08  # the share of points where no candidate is accurate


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
        self._chaotic_tries = 0
        self._work_left = int(_WORK_FOR_AN_OP * self.subject.density) // max(
            len(self.subject.partials()), 4
        )

    def improve(self) -> None:
        """Take in the evidence so far, and choose afresh."""
        first = len(self.evidence.batches) == 1
        flawed = self.losses(self.candidates[0]).max() >= NEEDS_WORK
        if first and flawed:
            self._add(*self.proposer.asymptotes(self.wrt, self.evidence.rows))
        if first and (self.wrt or flawed) and _WORTH_SPEEDING_UP < cost(self.form) < _BEYOND_HELP:
            self._add_cheaper_forms()
        witnesses = _FIRST_WITNESSES if first else _LATER_WITNESSES
        self._add_accurate_forms(math.ceil(witnesses * min(1, 2 * self.subject.density)))
        if flawed:
            self._add(*map(with_expm1, self.candidates[1:]))
        if self.wrt or flawed:  # an accurate formula is computed just as it was typed
            chooser = Chooser(self.subject, self.candidates, self.evidence, self.losses)
            self.tree = chooser.tree(keep_typed=not self.wrt)
        self.form = Assembler(self.candidates, self.evidence).form(self.tree)

    def learns_from(self, unseen: Batch) -> bool:
        """Whether `unseen` has failures that are news, not more of what could not be mended."""
        failing = np.flatnonzero(self.loss(Candidate(self.form), unseen) > NEEDS_WORK).tolist()
        if not failing:
            return False
        few = unseen.subset(failing)
        best = np.min([self.loss(option, few) for option in self.candidates], axis=0)
        so_far = np.min([self.losses(option) for option in self.candidates], axis=0)
        stuck = (so_far >= FAILS).mean()
        if stuck > _LOST_CAUSE:  # the warning will be wide, whatever further rounds might find
            return False
        best = best[~few.chaotic]
        untried = (best > NEEDS_WORK) & (self._work_left > 0)
        return bool((best < NEEDS_WORK).any() or untried.sum() > 2 * stuck * len(unseen.rows))

    def loss(self, option: Candidate, batch: Batch) -> Array:
        loss = losses_at(batch, option, self.wrt)
        loss[batch.simulator.value(self.undefined)] = 0
        return loss

    def losses(self, option: Candidate) -> Array:
        for k, batch in enumerate(self.evidence.batches):
            if (option, k) not in self._losses:
                self._losses[option, k] = self.loss(option, batch)
        return np.concatenate([self._losses[option, k] for k in range(len(self.evidence.batches))])

    def _add(self, *options: Candidate) -> None:
        for option in options:
            if not any((option.form, option.guards) == (c.form, c.guards) for c in self.candidates):
                self.candidates.append(option)

    def _add_cheaper_forms(self) -> None:
        """Even an accurate derivative may have a quicker form, on either side or close to 0."""
        rows, dtype = self.evidence.rows, self.evidence.dtype
        kinds: dict[object, Row] = {}
        for i in np.flatnonzero(self.evidence.usual):
            sizes = [abs(x) for x in rows[i][: len(self.subject.inputs)]]
            if all(1.2 < size < 4 for size in sizes):
                kinds.setdefault(tuple(x > 0 for x in rows[i][: len(sizes) + 1]), rows[i])
            elif len(self.subject.names) == 1 and 0.01 < sizes[0] < 0.1:
                kinds.setdefault("small", rows[i])
        for kind, row in list(kinds.items())[:4]:
            options = list(itertools.islice(self.proposer.rewrites(self.wrt, row, False, dtype), 4))
            if kind == "small":
                options += itertools.islice(self.proposer.fits(self.wrt, row, False, dtype), 3)
            self._add(*(option for option in options if cost(option.form) < cost(self.form) - 5))

    def _add_accurate_forms(self, budget: int) -> None:
        rows, truths, usual = self.evidence.rows, self.evidence.truths, self.evidence.usual
        chaotic = np.concatenate([batch.chaotic for batch in self.evidence.batches])
        open_points, size = np.ones(len(rows), bool), len(steps([self.candidates[0].form]))
        for _ in range(budget):
            if self._work_left <= size * size // 4:
                return
            best = np.min([self.losses(option) for option in self.candidates], axis=0)
            failing = np.flatnonzero((best >= NEEDS_WORK) & open_points).tolist()
            # A point that fails badly shows the cause best, and the least extreme is cheapest.
            ranks = [
                (not usual[k], chaotic[k], best[k] < FAILS + 300, _extremity(rows[k]), k)
                for k in failing
                if _kind(rows[k]) not in self._given_up
            ]
            if not ranks or (self._chaotic_tries == _MOST_CHAOTIC_TRIES and min(ranks)[1]):
                return
            i = min(ranks)[-1]
            open_points[i] = False
            self._chaotic_tries += int(chaotic[i])
            single = Batch(self.subject, [rows[i]], [truths[i]], self.evidence.dtype)
            before = Meter.reading
            if self._mend(single, int(best[i])) >= NEEDS_WORK:
                self._given_up.add(_kind(rows[i]))
            self._work_left -= Meter.reading - before + size * (100 + size // 4)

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


_ARITHMETIC = ("add", "sub", "mul", "neg", "select", *CONDITIONS)


def _extremity(row: Row) -> int:
    return sum(abs(math.frexp(x)[1]) if math.isfinite(x) else 60 for x in row)


def _kind(row: Row) -> tuple[int, ...]:
    """Signs and rough sizes: points of one kind tend to fail for one reason."""

    def size(x: float) -> int:
        exponent = math.frexp(x)[1]
        scale = 40 if math.isinf(x) else abs(exponent).bit_length() * (1 if exponent > 0 else -1)
        return (100 + scale) * (1 if x > 0 else -1) if x else 0

    return tuple(map(size, row))
