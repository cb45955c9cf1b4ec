"""The stages of a row-wise op that have no kernel: derived when first met, and run with NumPy."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Shape
from ..symbolic.evaluate import Steps, expanded
from ..symbolic.expr import loads
from ..symbolic.rows import LENGTH, Levels, Stage, computed, mark
from .definition import Definition
from .row_rule import RowKernel


def plain_kernel(definition: Definition, order: int) -> RowKernel:
    per_row = frozenset([*definition.labels, *definition.params])
    results = tuple(loads(result.stable) for result in definition.results)
    reduced = tuple(not result.spread_by for result in definition.results)
    stage = Stage(definition.variables, definition.inputs, per_row, results, reduced)
    for _ in range(order):
        stage = stage.backward()
    roots = [expanded(root) for root in computed(stage.results, Levels(stage.per_row))]
    return functools.partial(_run, stage._replace(results=tuple(roots)), definition.labels)


def _run(
    stage: Stage,
    labels: Sequence[str],
    operands: Sequence[Any],
    dtype: np.dtype[Any],
    shape: Shape,
    wanted: Sequence[Shape | None],
) -> list[Any]:
    length = shape[-1]
    arrays: dict[str, Any] = {LENGTH.name: np.float64(length)}
    for name, operand in zip(stage.operands, operands, strict=True):
        wide = operand.astype(np.float64)  # a high derivative needs the spare digits
        is_row = name not in stage.per_row
        arrays[name] = np.broadcast_to(wide, (*wide.shape[:-1], length)) if is_row else wide
    arrays |= {mark(label).name: arrays[label] == np.arange(length) for label in labels}
    chosen = [
        root for root, target in zip(stage.results, wanted, strict=True) if target is not None
    ]
    with np.errstate(all="ignore"):
        found = Steps(chosen).run(arrays, row_sum=_row_sum, row_max=_row_max, row_peak=_row_max)
        values = dict(zip(chosen, found, strict=True))
        return [
            None
            if target is None
            else np.full((*shape[:-1], 1) if reduced else shape, values[root], dtype)
            for root, reduced, target in zip(stage.results, stage.reduced, wanted, strict=True)
        ]


def _row_sum(x: Any) -> Any:
    return np.ascontiguousarray(x).sum(-1, keepdims=True)


def _row_max(x: Any) -> Any:
    return np.max(x, -1, keepdims=True, initial=-np.inf)
