"""Search and test in turn, for all of a formula's partials in one dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from gen_ops.accuracy.sampling import Sampler, rows_for_tests
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.caveat import NO_LIMIT, Caveat
from gen_ops.symbolic.domain import Interval
from gen_ops.symbolic.expr import FALSE, INF, TRUE, Expr, call
from gen_ops.symbolic.naming import Wrt

from ..program import Dtype, Outline, Piece
from ..verify.boundaries import boundary_rows, comparisons, critical_conditions
from ..verify.evidence import Batch, Evidence
from ..verify.rules import check_form, check_partials
from ..verify.sieve import Comparison, Sieve
from ..verify.truth import QuickReference
from ..verify.verdict import Finished, verdict
from .candidate import Candidate
from .conventions import Conventions
from .describe import describe, outline_of
from .joined import Joins
from .loops import LoopChooser, Loops
from .poles import NearPoles, Pole, is_right
from .propose import Proposer
from .search import Search
from .widen import widen

_FIRST_POINTS, _LATER_POINTS = 500, 250  # for each free variable, up to three
_MOST_ROUNDS = 5
_MOST_EDGES = 200  # thresholds tested in a round
_MOST_PROBES = 24
_SPARE_ROUNDINGS = 2**24  # of float64, which a float32 result does not show
_LARGEST_POWER = 4  # times an exponent's default; the verdict alone looks further
_SQUARES = Interval(0, math.inf, includes_low=True)


class Shared:
    """What the two dtypes have in common."""

    def __init__(
        self,
        subject: Subject,
        plain: Mapping[Wrt, Expr],
        joins: Joins | None = None,
        rewritten: Subject | None = None,
        poles: Sequence[Pole] = (),
    ) -> None:
        self.subject, self.wrts, self.joins = subject, list(plain), joins
        self.rewritten, self.poles = rewritten or subject, poles
        check_partials(subject, plain)
        self.truth = functools.cache(QuickReference(subject, plain))
        self.first_rows = functools.cache(self._first_rows)
        self.proposer = Proposer(subject, plain)
        self.slow: dict[Wrt, Expr] = {}  # float64's forms, which are therefore searched first
        self.doubtful: dict[Wrt, Expr] = {}  # where those may lose more than their spare digits
        self.bargains: dict[Wrt, list[Candidate]] = {}  # among their candidates
        self.futile: set[Wrt] = set()  # whose search came to nothing in float64

    def _first_rows(self, count: int) -> list[Row]:
        single = Sampler(self.subject, "float32", "first", far_params=True)
        return single.landmarks() + single.rows(count) + single.corners()


@dataclass(frozen=True)
class Choice:
    forms: Mapping[Wrt, Expr]
    pieces: Mapping[Wrt, tuple[Piece, ...]]
    caveats: tuple[Caveat, ...]
    probes: tuple[Row, ...]
    outlines: Mapping[Wrt, Outline | None] = field(default_factory=dict)
    unsafe: Mapping[Wrt, Expr] = field(default_factory=dict)
    loops: Loops = field(default_factory=Loops)
    on_domain: Expr = TRUE


class Rounds:
    def __init__(self, shared: Shared, dtype: Dtype) -> None:
        self.shared, self.subject, self.dtype = shared, shared.subject, dtype
        self.sampler = Sampler(self.subject, dtype, "search", far_params=True)
        self.breadth = min(max(len(self.sampler.free), 1), 3)
        # A joined form needs points only to be checked, not to be fitted to.
        self.share = min(self.breadth, 2 if shared.joins else 3) * self.subject.density
        poles = ((pole, self._batch([pole.point])) for pole in shared.poles)
        self._poles = [(pole, there) for pole, there in poles if not self._joins_serve(there)]
        self.evidence = Evidence(self._batch(self._curable(self._first_rows())))
        self.conventions = Conventions(shared.rewritten, self.evidence.batches[0])
        undefined = self.conventions.undefined if self.conventions.reliable else FALSE
        self.searches = [
            Search(wrt, shared.proposer, self.evidence, undefined) for wrt in shared.wrts
        ]
        for search in self.searches:
            if shared.joins:
                search.start_from(shared.joins(search.wrt, dtype))
            search.offered = shared.bargains.get(search.wrt, [])
            search.is_settled |= search.wrt in shared.futile and self.evidence.can_widen
        self._near_poles = {s.wrt: NearPoles(s, self._poles, dtype) for s in self.searches}
        self._edges: dict[Expr, list[Row]] = {}
        self._sieve = Sieve(self.subject)

    def run(self) -> Choice:
        unsettled = self.searches
        # With one variable a round is cheap, and a threshold may take several to close in.
        most = _MOST_ROUNDS * (2 if len(self.subject.names) == 1 else 1)
        for _ in range(max(2, int(most * self.subject.density))):
            for search in unsettled:
                search.improve(beside=[self.searches[0].form] * (len(search.wrt) == 1))
            unseen = self._batch(self._curable(self._test_rows(unsettled)))
            unsettled = [search for search in self.searches if search.learns_from(unseen)]
            self.evidence.batches.append(unseen)
            if not unsettled:
                break
        for search in self.searches:
            search.settle()
        besides = {wrt: near.settled() for wrt, near in self._near_poles.items()}
        value = self.searches[0].form
        forms = {s.wrt: self.conventions.applied(s.form, s.plain, value) for s in self.searches}
        inside = {s.wrt: self.conventions.applied(s.form, None, value) for s in self.searches}
        if self.dtype == "float64":
            self.shared.slow = inside
            self.shared.bargains = {search.wrt: search.bargains for search in self.searches}
            self.shared.futile = {search.wrt for search in self.searches if search.was_futile}
        pieces = {search.wrt: describe(search, besides[search.wrt]) for search in self.searches}
        probes = self._probes()
        far = self.sampler.rows(_LATER_POINTS * bool(self.subject.exponents))
        last = [*rows_for_tests(self.subject, self.dtype), *probes, *far, *self._overflows()]
        self.evidence.batches.append(self._batch(last))
        for wrt, form in inside.items():
            check_form(self.evidence.batches[-1], form, wrt)
        finished, caveats, loops = self._judged(
            [
                Finished(wrt, s.plain, form, self.shared.slow[wrt], s.is_spent, s.is_final)
                for s, (wrt, form) in zip(self.searches, inside.items(), strict=True)
            ]
        )
        outlines = {search.wrt: outline_of(search, besides[search.wrt]) for search in self.searches}
        risks = {form.wrt: form.risk(self.subject, self.dtype) for form in finished}
        on_domain = call("not", self.conventions.off_interval)
        return Choice(forms, pieces, tuple(caveats), probes, outlines, risks, loops, on_domain)

    def _judged(self, forms: list[Finished]) -> tuple[list[Finished], list[Caveat], Loops]:
        if self.dtype == "float64":
            return forms, self._double_verdict(forms), Loops()
        chooser, short = LoopChooser(self.evidence, self.conventions, self.shared.doubtful), forms
        if self.evidence.can_widen:
            short = chooser.worth_trying(forms, self._short_forms())
            both = widen(self.evidence, [*forms, *short], self._sieve, self._batch)
            forms, short = chooser.affordable(both[: len(forms)]), both[len(forms) :]
        return forms, verdict(self.evidence, forms, self._batch), chooser.chosen(forms, short)

    def _double_verdict(self, forms: Sequence[Finished]) -> list[Caveat]:
        own = [Comparison(form.form, form.form, self.searches[0].undefined) for form in forms]
        if self.subject.has_slow_path and (rows := self._sieve.suspects(own, exact_data=True)):
            self.evidence.batches.append(self._batch(rows))
        caveats = verdict(self.evidence, forms, self._batch)
        grave = [c for c in caveats if c.roundings > _SPARE_ROUNDINGS and c.fault != NO_LIMIT]
        for form in forms:
            regions = [region for c in grave if c.wrt == form.wrt for region in c.regions]
            self.shared.doubtful[form.wrt] = form.giving_way(regions).widened
        return caveats

    def _short_forms(self) -> dict[Wrt, Expr]:
        """What the searches for the value and the gradient started from, if they added to it."""
        return {
            s.wrt: self.conventions.applied(s.candidates[s.base].form, None, self.searches[0].form)
            for s in self.searches
            if len(s.wrt) < 2 and (s.is_fitted or self._poles)
        }

    def _joins_serve(self, point: Batch) -> bool:
        joins = self.shared.joins
        return joins is not None and all(
            any(is_right(point, joined.form, wrt) for joined in joins(wrt, self.dtype))
            for wrt in self.shared.wrts
        )

    def _batch(self, rows: Sequence[Row]) -> Batch:
        rows = list(dict.fromkeys(rows))
        truths = list(map(self.shared.truth, rows))
        return Batch(self.subject, rows, truths, self.dtype, self.shared.slow)

    def _curable(self, rows: Sequence[Row]) -> list[Row]:
        """A large power magnifies the rounding of its base, and no form can help that."""
        subject = self.subject
        limits = {n: _LARGEST_POWER * max(abs(subject.params[n]), 2) for n in subject.exponents}
        return [r for r in rows if all(abs(r[subject.names.index(n)]) <= limits[n] for n in limits)]

    def _first_rows(self) -> list[Row]:
        count = int(_FIRST_POINTS * self.share)
        # The reference is the slow part, so float64 reuses float32's points and adds far ones.
        rows = [*self.shared.first_rows(count)]
        if self.dtype == "float64":
            rows = [row for row in rows if self.sampler.admits(row)] + self.sampler.rows(
                count // 2, 0.7
            )
        if len(self.subject.names) == 1 and self.subject.domain(*self.subject.names) == _SQUARES:
            rows.append((float(np.finfo(self.dtype).tiny),))  # where a square underflows
        rows += (row for pole, _ in self._poles for row in pole.rows(self.sampler))
        scouts = self._batch(rows[: 100 * self.breadth + 100])
        pairs = math.ceil(4 * self.share)
        for condition in critical_conditions(self.subject.formula):
            holds = scouts.simulator.value(condition)
            edge = boundary_rows(condition, scouts.rows, holds, self.sampler, pairs)
            rows += edge + [
                self.sampler.beside(row) for row in edge for _ in range(6 // self.breadth)
            ]
        return rows

    def _test_rows(self, changed: Sequence[Search]) -> list[Row]:
        """Fresh points: anywhere, at each new threshold, and near those closest to failing."""
        rows, seen = self.sampler.rows(int(_LATER_POINTS * self.share)), self.evidence.rows
        if len(self.subject.names) > 1 and any(search.tree for search in changed):
            rows += self.sampler.landmarks()
        conditions = comparisons(search.form for search in changed)
        # An atom's own search has tested its thresholds, so a few points at each are enough.
        tested = comparisons(s.candidates[s.base].form for s in changed if s.base)
        conditions = [c for c in conditions if c not in tested[_MOST_PROBES:]]
        conditions = [c for c in conditions if c not in self._edges][
            : _MOST_EDGES // self.breadth**2
        ]
        if not self.subject.has_slow_path:  # a step may overflow a little before the result does
            finite = (call("lt", abs(s.form), INF) for s in changed if s.form.variables)
            conditions += [c for c in finite if c not in self._edges]
        for condition in conditions:
            holds = self.evidence.value(condition)
            pairs = 2 if len(self.subject.names) == 1 or condition in tested else 6
            self._edges[condition] = boundary_rows(condition, seen, holds, self.sampler, pairs)
            rows += self._edges[condition]
            rows += map(self.sampler.beside, self._edges[condition])
            if len(self.subject.names) == 1:  # a threshold on a size has an edge on either side
                rows += filter(self.sampler.admits, ((-x,) for (x,) in self._edges[condition] if x))
        for search in changed[: int(24 * self.subject.density)]:
            excess = self.evidence.excess(search.form, search.wrt)
            close = np.argsort(-np.where(excess < 8, excess, 0), kind="stable")[:5]
            rows += [
                self.sampler.beside(seen[i]) for i in close if excess[i] > 0.35 for _ in range(5)
            ]
        fitted = [
            Comparison(s.form, self.shared.slow.get(s.wrt, s.form), s.undefined)
            for s in changed
            if s.is_fitted
        ]
        if fitted and self.subject.has_slow_path:
            rows += self._sieve.suspects(fitted)
        return rows

    def _overflows(self) -> list[Row]:
        """Where each form turns infinite, which without a slow path may be too early."""
        rows, sampler = [], Sampler(self.subject, self.dtype, "overflow")
        for search in () if self.subject.has_slow_path else self.searches:
            if search.form.variables:
                overflows = call("eq", abs(search.form), INF)
                holds = self.evidence.value(overflows)
                rows += boundary_rows(overflows, self.evidence.rows, holds, sampler, 6)
        return self._curable(rows)

    def _probes(self) -> tuple[Row, ...]:
        """For each branch that survived, a point on either side of it. Then some far params."""
        edges = [
            self._edges.get(c, []) for c in comparisons(search.form for search in self.searches)
        ]
        rows = [row for edge in edges if edge for row in (edge[0], edge[len(edge) // 2], edge[-1])]
        far = self.sampler.rows(2 * _MOST_PROBES)[2 * _MOST_PROBES :] if self.sampler.far else []
        return (*list(dict.fromkeys(rows))[: _MOST_PROBES * len(self.searches)], *far)
