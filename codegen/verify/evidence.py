"""The points that forms are judged on, with the reference at each."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gen_ops.accuracy.measure import Array, Expected, expected, tolerance
from gen_ops.accuracy.reference import Status, Truth
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.expr import Expr, postorder
from gen_ops.symbolic.naming import Wrt

from ..graph.machine import to_machine
from ..safety import unsafe
from .bounds import ORDINARY
from .simulate import Simulator
from .slow import slowly
from .symptoms import edges

# Where the reference is silent the conditioning is unknown, so a form gets this much of it.
_ASSUMED_CONDITIONING = 3
_WORTH_A_RESCUE = 0.7  # of the tolerance; a form that does better is taken at its word
_NEEDLESS_RESCUE = 0.85  # a near miss, so that no form is chosen to fail on ordinary data
_MODERATE_BITS = 20  # from about 1e-6 to 1e6
_USUAL_SIZES = (2.0**-20, 40.0)
_NEAR_ONE = 400  # points
_BLURRED = 8  # times its error, for an operand that is next to an edge


class Batch:
    """Some points in one dtype."""

    def __init__(
        self,
        subject: Subject,
        rows: Sequence[Row],
        truths: Sequence[Truth],
        dtype: str,
        slow: Mapping[Wrt, Expr] | None = None,
    ) -> None:
        self.slow = slow or {}  # float64's forms, once they are chosen
        self.subject, self.rows, self.truths, self.dtype = subject, rows, truths, dtype
        self.simulator = Simulator(subject.names, rows, dtype)
        self.awkward = np.array([truth.awkward for truth in truths], bool)
        nodes = postorder([formula := to_machine(subject.formula)])
        # An angle that rounding has moved this far leaves no form any digits to keep.
        waves = [n for n in nodes if n.op in ("sin", "cos", "tan")]
        errors = [self.simulator.outcome(wave.args[0]).error for wave in waves]
        self.chaotic: Array = np.max([np.zeros(len(rows)), *errors], axis=0) > 2.0**-5
        self._expected: dict[Wrt, Expected] = {}
        self._excesses: dict[tuple[Expr, Wrt, Expr | None], Array] = {}
        self._slowly: dict[Expr, tuple[Array, Array]] = {}  # values, and which are known so far
        sizes = np.abs(np.array(list(self.simulator.columns.values())))
        moderate = (sizes == 0) | ((sizes >= _USUAL_SIZES[0]) & (sizes <= _USUAL_SIZES[1]))
        smooth = np.array([bool(truth.known) for truth in truths], bool) & ~self.awkward
        self.at_an_edge = self._at_an_edge(nodes if len(formula.variables) > 1 else [])
        self.usual: Array = moderate.all(axis=0) & smooth & ~self.at_an_edge
        # Samples are far oftener tiny than data are.
        self.ordinary = self.usual & ((sizes == 0) | (sizes > ORDINARY[0])).all(axis=0)
        self.moderate: Array = ((sizes == 0) | (np.abs(np.frexp(sizes)[1]) <= _MODERATE_BITS)).all(
            axis=0
        )

    def _at_an_edge(self, steps: Sequence[Expr]) -> Array:
        """Within a few roundings of a pole or of the domain's end, where luck decides any form."""
        found = np.zeros(len(self.rows), bool)
        for operand, edge in edges(steps):
            value, error, _ = self.simulator.outcome(operand)
            found |= _BLURRED * error > np.abs(value - edge)
        blur = self.simulator.eps * _BLURRED**2
        for i in np.flatnonzero(found).tolist():  # unless the typed formula alone is at fault
            slopes = [known for wrt, known in self.truths[i].known.items() if len(wrt) == 1]
            is_real = self.truths[i].status[()] != Status.NOT_REAL
            found[i] = not is_real or any(s.scale * blur > abs(s.value) for s in slopes)
        return found

    def subset(self, points: Sequence[int]) -> Batch:
        rows, truths = [self.rows[i] for i in points], [self.truths[i] for i in points]
        return Batch(self.subject, rows, truths, self.dtype, self.slow)

    def expected(self, wrt: Wrt) -> Expected:
        if wrt not in self._expected:
            self._expected[wrt] = expected(self.truths, wrt, self.dtype)
        return self._expected[wrt]

    def excess(self, form: Expr, wrt: Wrt, slow: Expr | None = None) -> Array:
        """The error as a multiple of the tolerance, with `slow` serving where `form` is unsafe.

        A search has no `slow` yet. It tries `form` itself there, and for float32 trusts float64
        wherever the formula is smooth.
        """
        if (key := (form, wrt, slow)) not in self._excesses:
            self._excesses[key] = self._rescued_excess(*key)
        return self._excesses[key].copy()

    def _rescued_excess(self, form: Expr, wrt: Wrt, slow: Expr | None) -> Array:
        excess = self._native_excess(form, wrt)
        wanted = excess > (-1 if slow else _WORTH_A_RESCUE)
        if not (wanted.any() and self.subject.has_slow_path):
            return excess
        wanted &= self.simulator.value(unsafe(form, self.subject, self.dtype))
        if self.dtype == "float32" and not slow:
            smooth = wanted & ~self.awkward
            excess[smooth] = _NEEDLESS_RESCUE * self.usual[smooth]
            wanted, slow = wanted & self.awkward, self.slow.get(wrt)
        if wanted.any():
            excess[wanted] = self.slow_excess(slow or form, wrt, wanted)
        return excess

    def slow_excess(self, form: Expr, wrt: Wrt, wanted: Array) -> Array:
        """Of a float64 form as the slow path computes it: scaled, wherever that matters."""
        blank = np.zeros(len(self.rows))
        values, known = self._slowly.setdefault(form, (blank, blank != 0))
        if (missing := wanted & ~known).any():
            rows = np.array(self.rows)[missing]
            found, risky = np.zeros(len(rows)), np.ones(len(rows), bool)
            if self.dtype == "float32":
                wide = Simulator(self.subject.names, rows, "float64")
                found = wide.value(form).copy()
                risky = wide.value(unsafe(form, self.subject, "float64")) | self.awkward[missing]
            if risky.any():
                found[risky] = slowly(form, self.subject.names, rows[risky])
            values[missing], known[missing] = found, True
        with np.errstate(over="ignore"):
            excess: Array = self.expected(wrt).excess(values.astype(self.dtype))[wanted]
        return excess

    def _native_excess(self, form: Expr, wrt: Wrt) -> Array:
        """The worse of the simulated and the estimated error."""
        truth, (value, error, least) = self.expected(wrt), self.simulator.outcome(form)
        unknown = truth.status == Status.UNKNOWN
        with np.errstate(all="ignore"):
            assumed = tolerance(np.abs(value), self.dtype) * _ASSUMED_CONDITIONING
            estimated = error / np.where(unknown, assumed, truth.tolerance)
        estimated[np.isinf(truth.tolerance) | np.isinf(truth.exact)] = 0
        estimated[np.isnan(estimated)] = np.inf
        doubtful = unknown & (np.abs(least) < self.simulator.largest / 4)
        estimated = np.where(np.isinf(value), np.where(doubtful, np.inf, 0), estimated)
        estimated[truth.status >= Status.FREE] = 0
        estimated[self.awkward & (value == truth.exact)] = 0  # no neighbours to be unlucky at
        worse: Array = np.maximum(truth.excess(value), estimated)
        return worse


class Evidence:
    """Every batch that the search has seen in one dtype, as one list of points."""

    def __init__(self, first: Batch) -> None:
        self.batches = [first]
        self.subject, self.dtype = first.subject, first.dtype
        self.can_widen = self.dtype == "float32" and first.subject.has_slow_path  # to float64

    @functools.cached_property
    def near_one(self) -> Simulator:
        """Points like normalised data. They have no reference, and only show what is common."""
        sampler = Sampler(self.subject, self.dtype, "near one")
        rows = [sampler.near_one() for _ in range(_NEAR_ONE)]
        return Simulator(self.subject.names, rows, self.dtype)

    @property
    def rows(self) -> list[Row]:
        return [row for batch in self.batches for row in batch.rows]

    @property
    def truths(self) -> list[Truth]:
        return [truth for batch in self.batches for truth in batch.truths]

    @property
    def usual(self) -> Array:
        return _joined([batch.usual for batch in self.batches])

    @property
    def moderate(self) -> Array:
        return _joined([batch.moderate for batch in self.batches])

    def subset(self, points: Sequence[int]) -> Batch:
        first, rows, truths = self.batches[0], self.rows, self.truths
        chosen = [rows[i] for i in points], [truths[i] for i in points]
        return Batch(first.subject, *chosen, self.dtype, first.slow)

    def value(self, form: Expr) -> Array:
        return _joined([batch.simulator.value(form) for batch in self.batches])

    def excess(self, form: Expr, wrt: Wrt) -> Array:
        return _joined([batch.excess(form, wrt) for batch in self.batches])


def _joined(parts: Sequence[Any]) -> Array:
    return np.concatenate(parts)
