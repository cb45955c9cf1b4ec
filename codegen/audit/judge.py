"""Tell a wrong rule from lost digits, and find the inputs that show it best.

Rounding cannot make an error that is large, at a harmless input, and the same in both dtypes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from gen_ops.accuracy.measure import ROUNDINGS, Array
from gen_ops.accuracy.reference import Status
from gen_ops.symbolic.caveat import Caveat

from ..explain.lines import assignments, oddness
from ..verify.verdict import failing_regions
from .findings import BEYOND_ROUNDING, Example, Finding, shown
from .observe import Observed
from .points import Points

# The measure's 16 roundings, times this. The head gradients add roundings of their own.
ALLOWANCE = 4
_WORST = 3
_HARMLESS, _CENTRAL = 2.0**7, 2.0**2  # inputs between these and their reciprocals


def judge(
    observed: Mapping[str, Observed], points: Points, caveats: Sequence[Caveat]
) -> Iterator[Finding]:
    """`observed` is one partial in each dtype, the finest last."""
    *_, finest = observed.values()
    if errors := [seen.error for seen in observed.values() if seen.error]:
        yield Finding.raised(finest.label, errors[-1])
        return
    comparisons = [_Comparison(seen, points, dtype, caveats) for dtype, seen in observed.items()]
    wrong = comparisons[-1].wrong_rule(comparisons[0] if len(comparisons) > 1 else None)
    if wrong:
        yield wrong
        return
    for comparison in comparisons:
        yield from comparison.lost_digits()


class _Comparison:
    def __init__(
        self, seen: Observed, points: Points, dtype: str, caveats: Sequence[Caveat]
    ) -> None:
        self.seen, self.points, self.dtype = seen, points, dtype
        self.rows, self.got = points.rows[dtype], seen.values
        truth = points.expected(seen.wrt, dtype)
        self.exact, self.asked = truth.exact, truth.status == Status.KNOWN
        self.excess = truth.excess(self.got) / ALLOWANCE
        self.declared = self._covered(caveats)
        self.failing = (self.excess > 1) & ~self.declared
        with np.errstate(all="ignore"):
            self.error = np.nan_to_num(np.abs(self.got - self.exact), nan=np.inf, posinf=np.inf)
            self.relative = np.nan_to_num(self.error / np.abs(self.exact), nan=1, posinf=np.inf)

    def wrong_rule(self, coarser: _Comparison | None) -> Finding | None:
        central = self._within(_CENTRAL)
        reach = self._within(_HARMLESS) if coarser else central
        typical = np.median(np.abs(self.exact[central])) if central.any() else 0.0
        bar = BEYOND_ROUNDING[self.dtype]
        beyond = self.excess * float(np.finfo(self.dtype).eps) * ROUNDINGS * ALLOWANCE > bar
        wrong = self.failing & beyond & (self.error > bar * typical)
        wrong &= np.where(np.isfinite(self.got), reach, central)
        if coarser:
            shared = len(coarser.rows)
            with np.errstate(all="ignore"):
                moved = np.abs(coarser.got - self.got[:shared]) / self.error[:shared]
            wrong[:shared] &= (moved < 0.1) | ~np.isfinite(self.got[:shared])
            wrong[shared:] = False
        if not wrong.any():
            return None
        tried = int((reach if not coarser else reach[: len(coarser.rows)]).sum())
        share = f"at {wrong.sum()} of {tried} ordinary points"
        detail = f"{self._pattern(wrong)} {share}"
        return Finding("wrong rule", self.seen.label, detail, self._examples(wrong))

    def lost_digits(self) -> Iterator[Finding]:
        label = f"{self.seen.label}, {self.dtype}"
        awkward = np.array([self.points.is_awkward(row) for row in self.rows])
        # A finite number that is far off at a tie is the slope of the wrong side.
        tie = self.failing & awkward & np.isfinite(self.got) & (self.relative > 0.01)
        if tie.any():
            detail = "is wrong exactly at a point where the formula is smooth or has a limit"
            yield Finding("wrong rule", label, detail, self._examples(tie))
        if (lost := self.failing & ~tie).any():
            excess = np.where(self.declared | tie, 0, self.excess)
            yield Finding("lost digits", label, self._range(lost, excess), self._examples(lost))
        if (known := self.declared & (self.excess > 1)).any():
            yield Finding("declared", label, f"misses at {known.sum()} of the points, as warned")

    def _covered(self, caveats: Sequence[Caveat]) -> Array:
        names, wrt = self.points.subject.names, sorted(self.seen.wrt)
        own = [c for c in caveats if c.dtype == self.dtype and sorted(c.wrt) == wrt]
        covered = np.zeros(len(self.rows), bool)
        for i in np.flatnonzero(self.excess > 1):
            covered[i] = any(c.covers(dict(zip(names, self.rows[i], strict=True))) for c in own)
        return covered

    def _within(self, size: float) -> Array:
        """Smooth points at which no input is far from 1. Labels may be 0."""
        subject = self.points.subject
        sizes = np.abs(self.rows)[:, : len(subject.inputs + subject.data)]
        near = (sizes == 0) | ((1 / size <= sizes) & (sizes <= size))
        smooth = np.array([not self.points.is_awkward(row) for row in self.rows])
        within: Array = near.all(axis=1) & smooth & self.asked
        return within

    def _pattern(self, wrong: Array) -> str:
        got, exact = self.got[wrong], self.exact[wrong]
        if not np.isfinite(got).all():
            return "gives NaN or an infinity"
        if not got.any():
            return "gives 0"
        with np.errstate(all="ignore"):
            ratio = got / exact
        factors = {"has the wrong sign": np.array(-1.0)}
        for name, head in self.seen.heads.items():
            factors[f"multiplies by {name} twice"] = head[wrong]
            factors[f"leaves out {name}"] = 1 / head[wrong]
        if np.isfinite(middle := np.median(ratio)) and abs(middle - 1) > 0.01 and len(got) > 3:
            factors[f"gives {middle:.6g} times the right value"] = np.array(middle)
        fits = (text for text, f in factors.items() if np.isclose(ratio, f, 1e-3, 0).mean() > 0.9)
        return next(fits, "differs from the formula")

    def _range(self, lost: Array, excess: Array) -> str:
        got = self.got[lost]
        faults = {
            "gives NaN": np.isnan(got).any(),
            "overflows": np.isinf(got).any(),
            "collapses to 0": (got == 0).any(),
            "is inaccurate": (np.isfinite(got) & (got != 0)).any(),
        }
        fault = " or ".join(text for text, seen in faults.items() if seen)
        regions = failing_regions(self.points.moving, self.rows, excess)
        where = ", or ".join(" and ".join(map(str, region)) for region in regions)
        count = f"{lost.sum()} of {self.asked.sum()} points"
        return f"{fault} for {where} ({count})" if where else f"{fault} at {count}"

    def _examples(self, among: Array) -> tuple[Example, ...]:
        """The largest errors; of those that keep no digit, the ones at the plainest inputs."""
        names = self.points.subject.names
        texts = {
            i: assignments(zip(names, self.rows[i], strict=True), self.dtype)
            for i in np.flatnonzero(among)
        }

        def rank(i: np.intp) -> tuple[float, float]:
            return -min(self.relative[i], 0.5), oddness(self.rows[i]) + len(texts[i]) / 4

        return tuple(
            Example(texts[i], shown(self.got[i], self.dtype), shown(self.exact[i], self.dtype))
            for i in sorted(texts, key=rank)[:_WORST]
        )
