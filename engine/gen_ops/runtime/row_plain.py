"""The stages of a row-wise op that have no kernel: derived when first met, and run with NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Shape
from ..standalone.rows import _RowRule
from .row_rule import RowKernel


def plain_kernel(rule: _RowRule, order: int) -> RowKernel:
    names, moving, graphs = list(rule.variables), list(rule.inputs), rule.graphs(rule.stable)
    per_row = {name for name, one in zip(names, rule.per_row, strict=False) if one}
    reduced = rule.per_row[len(names) :]
    for _ in range(order):
        heads = [f"_head{len(names) + i}" for i in range(len(reduced))]
        per_row = per_row | {head for head, one in zip(heads, reduced, strict=True) if one}
        graphs = graphs.backward(dict(enumerate(heads)), moving, per_row)
        names, moving, reduced = names + heads, moving + heads, [n in per_row for n in moving]

    def run(
        operands: Sequence[Any], dtype: np.dtype[Any], shape: Shape, wanted: Sequence[Shape | None]
    ) -> list[Any]:
        named = dict(zip(names, operands, strict=True))
        chosen = [i for i, target in enumerate(wanted) if target is not None]
        results: list[Any] = [None] * len(wanted)
        with np.errstate(all="ignore"):
            found = graphs.only(chosen).evaluate(named.get, operands[0], shape[-1], rule.arrays)
            for i, value in zip(chosen, found, strict=True):
                results[i] = np.full((*shape[:-1], 1) if reduced[i] else shape, value, dtype)
        return results

    return run
