"""Run a form in one dtype, with a rounding after every step, as a kernel would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.subject import Row
from gen_ops.symbolic.evaluate import expanded, numpy_function
from gen_ops.symbolic.expr import CONDITIONS, Expr, fold
from gen_ops.symbolic.scaled import FLOAT64_TOP, Scaler

from ..graph.machine import constant, decided
from ..program import Dtype, Partial, Program


def graph(program: Program, names: Sequence[str], result: int = 0) -> Expr:
    """One result of `program`, whose arguments are called `names`."""
    return expanded(program.graphs(names)[result])


class Floats:
    """Some points, at which many forms are evaluated."""

    def __init__(self, names: Sequence[str], rows: Sequence[Row] | Array, dtype: str) -> None:
        with np.errstate(over="ignore"):
            self._table = np.array(rows, dtype).reshape(len(rows), len(names))
        self._names, self._dtype = names, dtype
        self._known: dict[Expr, Array] = {}

    def __call__(self, form: Expr) -> Array:
        with np.errstate(all="ignore"):
            return fold(form, self._value, self._known)

    def generated(self, partial: Partial) -> Array:
        """What the kernels give, the slow path included."""
        dtype, slow = cast(Dtype, self._dtype), partial.slow
        values = self(graph(partial.kernel.full[dtype], self._names)).copy()
        if slow and (guarded := slow.guarded[dtype]):
            unsafe = self(graph(guarded, self._names, 1))
            if unsafe.any():
                wide = Floats(self._names, self._table[unsafe], "float64")
                with np.errstate(over="ignore"):
                    values[unsafe] = wide(fold(Scaler(FLOAT64_TOP)(slow.form), decided))
        return values

    def _value(self, node: Expr, args: list[Array]) -> Array:
        if node.op == "variable":
            return self._table[:, self._names.index(node.name)]
        if node.op in CONDITIONS:
            return np.asarray(numpy_function(node.op)(*args))
        if not node.variables:
            return np.full(len(self._table), constant(node)).astype(self._dtype)
        return np.asarray(numpy_function(node.op)(*args)).astype(self._dtype, copy=False)
