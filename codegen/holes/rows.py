"""A row-wise op on trial: written out for a row of three values, it is an elementwise formula."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from gen_ops import Tensor, autograd
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.reference import Reference, Status, Truth
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.expr import postorder
from gen_ops.symbolic.rows import Levels, labels_of

from ..explain.lines import number_text
from ..graph.places import ShortRow
from ..program import Op, partial_label
from .trial import Trial

# How often each of the three values stands in the row: less than a vector, and several vectors.
LAYOUTS = ((1, 1, 1), (33, 1, 33))
ROW_ROUNDINGS = 256  # a reduction gathers the roundings of its whole row
_PLACES = range(3)


class RowTrial(Trial):
    """A derivative by a value is the sum of those by its copies."""

    limit = ROW_ROUNDINGS

    def __init__(self, op: Op, result: int, function: Any, copies: Sequence[int]) -> None:
        self.copies, self.starts = copies, np.cumsum([0, *copies[:-1]])
        self.indices = labels_of(op.spec.results)
        self.per_row = {*self.indices, *(param.name for param in op.spec.params)}
        super().__init__(op, result, function)
        self.cost = max(8, len(self.entries) // 4) * (1 if sum(copies) < 8 else 4)

    def run(self, table: Sequence[Array]) -> list[Array]:
        lines, spec = dict(zip(self.subject.names, table, strict=True)), self.op.spec
        inputs = [Tensor(self._array(v.name, lines)) for v in spec.inputs]
        for tensor in inputs:
            tensor.attach_grad()
        data = [self._array(v.name, lines) for v in spec.data]
        params = {v.name: lines[v.name][:, None] for v in spec.params}
        places = np.repeat(_PLACES, self.copies)

        @functools.cache
        def gradients(place: int, wrt: tuple[int, ...]) -> Sequence[Tensor]:
            """Of the entry (place, wrt), by each input."""
            y = gradients(place, wrt[:-1])[wrt[-1] // 3] if wrt else value
            head = places == wrt[-1] % 3 if wrt else np.arange(len(places)) == self.starts[place]
            y_grad = np.broadcast_to(head if y.ndim > 1 else 1, y.shape).astype(y.dtype)
            return autograd.grad(y, inputs, Tensor(y_grad), create_graph=True, retain_graph=True)

        def entry(place: int, wrt: tuple[int, ...]) -> Any:
            if not wrt:
                return value.numpy()[:, self.starts[place]] if value.ndim > 1 else value.numpy()
            start, count = self.starts[wrt[-1] % 3], self.copies[wrt[-1] % 3]
            gradient = gradients(place, wrt[:-1])[wrt[-1] // 3].numpy()
            return gradient[:, start : start + count].sum(1, np.float64)

        with autograd.record():
            value = self._picked(self.function(*inputs, *data, **params))
            return [entry(*pair) for pair in self.entries]

    run_quickly = run

    def pooled(self, tolerances: Array) -> Array:
        """That of the largest number in the row, at the same order or a lower one."""
        orders = np.array([len(wrt) for _, wrt in self.entries])
        largest = [tolerances[orders <= order].max(0) for order in range(orders.max() + 1)]
        pooled: Array = np.array(largest)[orders]
        return pooled

    def warned(self, table: Array, dtype: str) -> Array:
        """A row-wise op's warnings are about its parts, so any one of them may be the cause."""
        assert self.op.rows
        return np.full((len(self.entries), table.shape[1]), bool(self.op.rows.caveats))

    def where(self, row: Row, dtype: str) -> str:
        texts = dict(zip(self.subject.names, (number_text(x, dtype) for x in row), strict=True))

        def text(name: str) -> str:
            if name in self.indices:
                return str(self.starts[int(texts[name])])
            if name in self.per_row:
                return texts[name]
            values = [texts[f"{name}[{i}]"] for i in _PLACES]
            runs = (f"[{x}]" + f"*{n}" * (n > 1) for x, n in zip(values, self.copies, strict=True))
            return " + ".join(runs) if max(self.copies) > 1 else f"[{', '.join(values)}]"

        return ", ".join(f"{v.name} = {text(v.name)}" for v in self.op.spec.variables)

    def _array(self, name: str, lines: dict[str, Array]) -> Any:
        if name in self.indices:
            return self.starts[lines[name].astype(int)]
        return np.stack([lines[f"{name}[{i}]"] for i in _PLACES], 1).repeat(self.copies, 1)

    def _subjects(self) -> list[Subject]:
        [whole] = super()._subjects()
        row = ShortRow(self.copies, self.per_row, self.indices)
        count = len(_PLACES) if Levels(self.per_row).varies(whole.formula) else 1
        spread = row.subject(whole)
        return [replace(spread, formula=formula) for formula in row(whole.formula)[:count]]

    def _label(self, wrt: tuple[int, ...]) -> str:
        return partial_label([v.name for v in self.op.spec.inputs], tuple(i // 3 for i in wrt))

    @functools.cached_property
    def _references(self) -> list[Reference]:
        return list(map(Reference, self.subjects))

    def _truths(self, row: Row, checked: bool) -> list[Truth]:
        """Where largest entries tie, a row shares the gradient out otherwise than `max` does."""
        truths = self.truths(row, False) if checked else super()._truths(row, False)
        if not any(node.op == "row_max" for node in postorder(self.op.spec.results)):
            return truths
        free = {wrt: Status.FREE for _, wrt in self.entries if wrt}
        return [replace(t, status=t.status | free) if t.awkward else t for t in truths]
