"""One result of an op on trial: its kernels and its reference, at a table of points.

A table has a line for each variable and a column for each point. Results have a line an entry.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gen_ops.accuracy.measure import ROUNDINGS, Array, Expected, expected
from gen_ops.accuracy.reference import Reference, Status, Truth
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.calculus import partial_by
from gen_ops.symbolic.evaluate import evaluate, expanded
from gen_ops.symbolic.expr import NAN, Expr, select
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.validity import not_real, tested_for_nan

from ..explain.floats import Floats
from ..explain.lines import assignments
from ..program import Op, partial_label
from ..stabilise import subject_of
from ..verify.truth import QuickReference


class Trial:
    limit = ROUNDINGS  # past which an error is a hole
    cost = 1  # of a point, beside that of a usual op

    def __init__(self, op: Op, result: int, function: Any) -> None:
        self.op, self.result, self.function = op, result, function
        self.subjects = self._subjects()
        self.subject = self.subjects[0]
        self.entries = [(k, wrt) for k, s in enumerate(self.subjects) for wrt in s.partials()]
        prefix = f"result {result}, " * op.spec.returns_tuple
        self.labels = [prefix + self._label(wrt) for _, wrt in self.entries]
        self.truths = functools.lru_cache(4096)(self._truths)

    def run(self, table: Sequence[Array]) -> list[Array]:
        """The kernels, in the dtype of `table`."""
        arrays, params = self._arguments(table)
        return [self._picked(kernel(*arrays, **params)) for kernel in self._kernels]

    def run_quickly(self, table: Sequence[Array]) -> list[Array]:
        """The same numbers, from one pass if there is a kernel for that."""
        if len(self.subject.inputs) > 1:
            return self.run(table)
        arrays, params = self._arguments(table)
        chain = self.function.derivatives(order=self.subject.order)
        return list(map(self._picked, chain(*arrays, **params)))

    def pooled(self, tolerances: Array) -> Array:
        """What each entry is allowed, given what the measure allows it alone."""
        return tolerances

    def warned(self, table: Array, dtype: str) -> Array:
        columns = dict(zip(self.subject.names, table, strict=True))
        inside = np.zeros((len(self.entries), table.shape[1]), bool)
        for caveat in self.op.results[self.result].caveats:
            if caveat.dtype == dtype:
                inside[self.entries.index((0, caveat.wrt))] |= caveat.covered(columns)
        return inside

    def is_real(self, table: Array) -> Array:
        marker = select(not_real(self.subject.formula, {}, self.subject.names), NAN, 0)
        real: Array = evaluate(marker, dict(zip(self.subject.names, table, strict=True))) == 0
        return real

    def expected(self, rows: Sequence[Row], dtype: str, checked: bool = False) -> Expected:
        """With `checked`, from differences of the formula wherever those can decide."""
        truths = [self.truths(row, checked) for row in rows]
        parts = [expected([t[k] for t in truths], wrt, dtype) for k, wrt in self.entries]
        status, exact, allowed = (
            np.array([getattr(part, name) for part in parts])
            for name in ("status", "exact", "tolerance")
        )
        return Expected(status, exact, self.pooled(allowed), dtype)

    def as_typed(self, entry: int, row: Row, dtype: str) -> Array:
        """What autodiff of the formula as typed gives."""
        form = expanded(self._plain(*self.entries[entry]))
        return Floats(self.subject.names, [row], dtype)(form)

    def where(self, row: Row, dtype: str) -> str:
        return assignments(zip(self.subject.names, row, strict=True), dtype)

    def _subjects(self) -> list[Subject]:
        return [subject_of(self.op.spec, self.op.spec.results[self.result])]

    def _label(self, wrt: Wrt) -> str:
        return partial_label(self.subject.inputs, wrt)

    def _picked(self, results: Any) -> Any:
        return results[self.result] if self.op.spec.returns_tuple else results

    def _arguments(self, table: Sequence[Array]) -> tuple[Sequence[Array], dict[str, Array]]:
        """A param that stands still is passed as one number, since that has loops of its own."""
        count = len(table) - len(self.subject.params)
        lines = (
            line[:1] if not line.strides[0] or np.ptp(line) == 0 else line for line in table[count:]
        )
        return table[:count], dict(zip(self.subject.params, lines, strict=True))

    @functools.cached_property
    def _kernels(self) -> list[Any]:
        names = self.subject.inputs
        return [self.function.derivative(*(names[i] for i in wrt)) for _, wrt in self.entries]

    @functools.cached_property
    def _references(self) -> list[Reference]:
        """Quicker than differences, and from the chain rule alone, not from the derivation."""
        return [QuickReference(self.subject, {wrt: self._plain(0, wrt) for _, wrt in self.entries})]

    def _plain(self, k: int, wrt: Wrt) -> Expr:
        return partial_by(self.subjects[k].formula, (self.subject.inputs[i] for i in wrt))

    def _truths(self, row: Row, checked: bool) -> list[Truth]:
        wrts = self.subject.partials()
        if any(map(math.isnan, row)):
            status = Status.FREE if tested_for_nan(self.subject.formula) else Status.NOT_REAL
            return [Truth(dict.fromkeys(wrts, status), {})] * len(self.subjects)
        if not checked:
            return [reference(row) for reference in self._references]
        slow = Reference(self.subject)(row)
        return self.truths(row, False) if Status.UNKNOWN in slow.status.values() else [slow]
