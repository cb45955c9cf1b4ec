"""The search for one partial in one dtype: gather candidates at failing points, then choose."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.reference import Status
from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.expr import CONDITIONS, NAN, Expr, any_of, postorder
from gen_ops.symbolic.naming import Wrt

from ..graph.conditions import not_finite
from ..graph.machine import ATOM, LOG1P_SAVING, cost, steps, usual_cost
from ..program import Outline
from ..verify.evidence import Batch, Evidence
from ..verify.meter import Meter
from .candidate import Candidate, candidate, with_expm1, with_one_division, with_one_exponential
from .choose import Chooser
from .choose.assemble import Assembler, leaves
from .choose.losses import FAILS, NEEDS_WORK, UNGUARDED, losses_at
from .choose.tree import Tree
from .fallback import with_fallback
from .joined import Joined
from .propose import Proposer

_FIRST_WITNESSES, _LATER_WITNESSES = 24, 6
_WORTH_SPEEDING_UP, _BEYOND_HELP = 30, 1500
_WORK_FOR_AN_OP = 2_400_000  # on the `Meter`, for one variable and dtype; about fifteen seconds
_WORTH_THE_CARE = 0.9  # of the failures, which a slower joined form must get under
_WORTH_THE_STEPS = 1.25  # of the plain form's cost, where both are accurate
_MODERATE_WEIGHT = 4
_TO_PROPOSE = 0.5  # of the steps left; the rest are to choose
_NEAR_MISS = 4  # times the tolerance
_BEYOND_LUCK = 3  # times less error; branches fitted to smaller gains only follow the samples
_LONG_SHOTS = 4  # witnesses at a lost phase, or extreme ones that no exception to a join cures
_LOST_CAUSE = 0.08  # the share of points where no candidate is accurate
_LOST_AMONG_USUAL = 0.01  # the same among usual points, with several variables
_WORTH_THE_BRANCHES = 0.8  # of the failures, which exceptions that cost more steps must get under
_EXACT_ATOMS = ("abs(x)", "sign(x)")  # which leave nothing to stabilise or to share


class Search:
    """`undefined` marks the points that get another value afterwards, whatever the form gives."""

    def __init__(self, wrt: Wrt, proposer: Proposer, evidence: Evidence, undefined: Expr) -> None:
        self.wrt, self.proposer, self.evidence, self.undefined = wrt, proposer, evidence, undefined
        self.subject = proposer.subject
        plain = proposer.partial(self.subject.formula, wrt)
        inner = [
            arg for node in postorder([plain]) if node.op not in _ARITHMETIC for arg in node.args
        ]
        # Samples of several variables are too sparse to show where there is no limit.
        is_sparse = len(self.subject.formula.variables) > 1
        fails = [not_finite(plain if plain.variables else self.subject.formula)] * is_sparse
        self.candidates = [candidate(plain, (), inner[:8]), candidate(NAN, fails)]
        self.tree: Tree = 0
        self.form = self.plain = self.candidates[0].form
        self.base = 0  # the candidate that the others are exceptions to: this one, or a joined one
        self.outline: Outline | None = None
        self.offered: list[Candidate] = []  # by the other dtype, whose witnesses were different
        self._is_wide = self.subject.is_wide and cost(self.form) > _WORTH_SPEEDING_UP
        self._losses: dict[tuple[Candidate, int], Array] = {}
        self._given_up: set[tuple[int, ...]] = set()
        self._long_shots_left, self.is_final = _LONG_SHOTS, False
        self._skips_ties = False  # exceptions fitted to them would double the steps of training
        self.was_futile = False  # it ran out of steps, and kept nothing
        self.is_settled = False  # on its joined form, which gets no exceptions
        share = self.subject.density / (2 if len(self.subject.free) > 1 else 1)
        self._work_left = int(_WORK_FOR_AN_OP * share) // max(len(self.subject.partials()), 4)

    @property
    def is_spent(self) -> bool:
        """Whether the budget is too small for another witness."""
        return self._work_left <= len(steps([self.plain])) ** 2 // 4

    @property
    def is_fitted(self) -> bool:
        """Whether samples chose the form, which may then fail between them."""
        return self.tree != self.base

    @property
    def bargains(self) -> list[Candidate]:
        """The chosen candidates that are cheaper than the plain form."""
        chosen = (self.candidates[leaf.position] for leaf in leaves(self.tree, self.evidence))
        plain, base = self.candidates[0], self.candidates[self.base]
        return [c for c in chosen if c is not base and cost(c.form) < cost(plain.form)]

    def leave_out(self, condition: Expr) -> None:
        self.undefined = any_of([self.undefined, condition])
        self._losses.clear()

    def start_from(self, forms: Iterable[Joined]) -> None:
        """Take the quickest joined form that fails least, unless the plain one does as well."""
        plain, best, least = self.candidates[0], None, math.inf
        for joined in forms:
            if (failures := self._failures(Candidate(joined.form))) < _WORTH_THE_CARE * least:
                best, least = joined, failures
            if not failures:
                break
        if not best:
            return
        self.is_settled = self.is_final = best.is_final and least <= self._failures(plain)
        if self.is_final:
            self.base, self.outline = len(self.candidates), best.outline
            self.candidates.append(Candidate(best.form))
            return
        # With few variables, the search does as well unless there is a cut, or one atom to share,
        # or an exponential that leaves the range before the result does.
        atoms = sum(atom.text not in _EXACT_ATOMS for atom in best.outline.atoms)
        cuts = len(best.outline.cuts)
        grows = not cuts and any(node.op == "exp" for node in steps([best.form]))
        gains = atoms == 1 or (cuts if atoms else grows)
        if best.compensates and not self.evidence.can_widen:
            gains = gains or 2 * least < self._failures(plain)
        if best.form is plain.form or not (gains or self.subject.is_wide):
            return
        # With no atom, or many variables, the extra steps guard what samples seldom reach.
        is_sampled = atoms and not self.subject.is_wide
        dearest = _WORTH_THE_STEPS * usual_cost(plain.form) if is_sampled else math.inf
        if (least, usual_cost(best.form)) <= (self._failures(plain), dearest):
            self.base, self.outline = len(self.candidates), best.outline
            self._is_wide = self.subject.is_wide or (cuts > 1 and len(self.subject.inputs) > 1)
            self._work_left //= 4 if self._is_wide else 1  # its atoms have had their own
            # Exceptions fitted to samples would bring back the pole that an inner atom removed.
            inner = postorder(n.args[-1] for n in steps([best.form]) if n.op in (ATOM, "exp"))
            self.is_settled = cuts > 1 and any(node.op == ATOM for node in inner)
            self._skips_ties = best.has_kinks and len(self.wrt) < 2
        self.candidates.append(Candidate(best.form))
        self._losses.clear()

    def _failures(self, option: Candidate) -> int:
        """Each failure counts, and one at moderate arguments counts most."""
        failing = (
            np.concatenate([losses_at(b, option, self.wrt) for b in self.evidence.batches]) >= FAILS
        )
        failing &= ~self.evidence.value(self.undefined)
        return int(failing.sum() + _MODERATE_WEIGHT * (failing & self.evidence.moderate).sum())

    def improve(self, beside: Sequence[Expr] = ()) -> None:
        """Take in the evidence so far, and choose afresh. A kernel may also compute `beside`."""
        Meter.limit = Meter.reading + self._work_left
        self._improve(beside)
        self._work_left, Meter.limit = int(Meter.limit - Meter.reading), math.inf

    def _improve(self, beside: Sequence[Expr]) -> None:
        base, first = self.candidates[self.base], len(self.evidence.batches) == 1
        # Several atoms of one variable may have more in common than joining them shows.
        stays = self.outline and (len(self.outline.atoms) < 2 or self._is_wide)
        if self.is_settled or (stays and self.losses(base).max() < FAILS):
            self.tree, self.form = self.base, base.form
            return
        flawed = self.losses(self.candidates[0]).max() >= NEEDS_WORK
        # An accurate formula is computed just as it was typed.
        may_change = bool(self.wrt or flawed or self.base)
        if first and flawed:
            self._add(*self.proposer.asymptotes(self.wrt, self.evidence.rows))
        # A wide formula has steps enough for accuracy alone.
        may_hasten = may_change and not stays and not (self._is_wide and flawed)
        if first and may_hasten and _WORTH_SPEEDING_UP < cost(self.form) < _BEYOND_HELP:
            self._add_cheaper_forms()
        witnesses = _FIRST_WITNESSES if first else _LATER_WITNESSES
        self._add_accurate_forms(math.ceil(witnesses * min(1, 2 * self.subject.density)))
        if flawed:
            # A slow path hides the range that a second exponential costs.
            for shorter in [with_expm1, *[with_one_exponential] * self.subject.has_slow_path]:
                self._add(*(shorter(c) for c in self.candidates[1:] if c is not base))
            self._add(*self.offered)
        if may_change:
            if first:  # candidates are of no use without a tree
                Meter.limit = max(Meter.limit, Meter.reading + self._work_left)
            chooser = Chooser(self.subject, self.candidates, self.evidence, self.losses, beside)
            tree = chooser.tree(not (self.wrt or self.base), self.base if stays else 0)
            if first or Meter.reading <= Meter.limit:  # half a tree is worse than the last one
                self.tree = tree
        self.form = Assembler(self.candidates, self.evidence).form(self.tree)

    def settle(self) -> None:
        """Drop the exceptions if, with all the points in, they do too little good."""
        base = self.candidates[self.base]
        if self.form is not base.form:
            is_dearer = usual_cost(self.form) > _WORTH_THE_STEPS * usual_cost(base.form)
            share = _WORTH_THE_BRANCHES if is_dearer and self.subject.has_slow_path else 1
            if share * self._failures(base) < self._failures(Candidate(self.form)):
                self.tree, self.form, self.was_futile = self.base, base.form, self.is_spent
        plain, joined = self.plain, base.form if self.base else None
        self.form = with_fallback(self.form, plain, joined, self.evidence, self.wrt)

    def learns_from(self, unseen: Batch) -> bool:
        """Whether `unseen` has failures that are news, not more of what could not be mended."""
        if self.is_settled:
            return False
        failing = np.flatnonzero(self.loss(Candidate(self.form), unseen) > NEEDS_WORK).tolist()
        if not failing or self.is_spent:
            return False
        few = unseen.subset(failing)
        best = np.min([self.loss(option, few) for option in self.candidates], axis=0)
        so_far = np.min([self.losses(option) for option in self.candidates], axis=0)
        stuck = (so_far >= FAILS).mean()
        usual = self.evidence.usual & self.subject.has_slow_path
        if stuck > _LOST_CAUSE or (so_far[usual] >= FAILS).sum() > _LOST_AMONG_USUAL * usual.sum():
            return False  # the warning will be wide, whatever further rounds might find
        best = best[~few.chaotic]
        untried = (best > NEEDS_WORK) & (self._work_left > 0)
        return bool((best < NEEDS_WORK).any() or untried.sum() > 2 * stuck * len(unseen.rows))

    def loss(self, option: Candidate, batch: Batch) -> Array:
        loss = losses_at(batch, option, self.wrt)
        loss[batch.simulator.value(self.undefined)] = 0
        base = self.candidates[self.base]
        if self.subject.has_slow_path and option is not base:
            own, beaten = (batch.excess(each.form, self.wrt) for each in (option, base))
            is_luck = own > beaten / _BEYOND_LUCK
            loss = np.where(is_luck, np.maximum(loss, self.loss(base, batch)), loss)
        # A branch fitted to a few such failures would reach where it does more harm than good.
        if self._is_wide or (self.base and self.evidence.can_widen):
            left = ~batch.moderate | batch.chaotic | (self._skips_ties & batch.awkward)
            left |= self._is_wide and batch.excess(base.form, self.wrt) < _NEAR_MISS
            loss[left & (loss < UNGUARDED) & (loss <= losses_at(batch, base, self.wrt))] = 0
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
        self._add(with_one_division(self.proposer.partial(self.subject.formula, self.wrt)))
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
            for option in options:
                saving = LOG1P_SAVING * any(node.op == "log1p" for node in steps([option.form]))
                if cost(option.form) - saving < cost(self.form) - 5:
                    self._add(option)

    def _add_accurate_forms(self, budget: int) -> None:
        rows, usual = self.evidence.rows, self.evidence.usual
        chaotic = np.concatenate([batch.chaotic for batch in self.evidence.batches])
        long_shots = chaotic | (bool(self.base) & ~self.evidence.moderate)
        open_points, size = np.ones(len(rows), bool), len(steps([self.plain]))
        start = Meter.reading
        for _ in range(budget):
            if self.is_spent or Meter.reading - start > self._work_left * _TO_PROPOSE:
                return
            best = np.min([self.losses(option) for option in self.candidates], axis=0)
            failing = np.flatnonzero((best >= NEEDS_WORK) & open_points).tolist()
            # A point that fails badly shows the cause best, and the least extreme is cheapest.
            ranks = [
                (not usual[k], chaotic[k], best[k] < FAILS + 300, _extremity(rows[k]), k)
                for k in failing
                if _kind(rows[k]) not in self._given_up
            ]
            if not ranks or (long_shots[i := min(ranks)[-1]] and not self._long_shots_left):
                return
            open_points[i] = False
            if is_lost := self._mend(self.evidence.subset([i]), int(best[i])) >= NEEDS_WORK:
                self._given_up.add(_kind(rows[i]))
            self._long_shots_left -= int(chaotic[i] or (long_shots[i] and is_lost))
            Meter.reading += size * (100 + size // 4)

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
