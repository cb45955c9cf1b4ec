"""The stages of a row-wise op that have no kernel: derived when first met, and run with NumPy."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..core.arrays import Shape
from ..symbolic.evaluate import expanded, nearest_float, numpy_function
from ..symbolic.expr import Expr, loads, postorder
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
        values = _evaluate(chosen, arrays)
        return [
            None
            if target is None
            else np.full((*shape[:-1], 1) if reduced else shape, values[root], dtype)
            for root, reduced, target in zip(stage.results, stage.reduced, wanted, strict=True)
        ]


def _evaluate(roots: Sequence[Expr], arrays: Mapping[str, Any]) -> dict[Expr, Any]:
    nodes = postorder(roots)
    uses = Counter([*roots, *(arg for node in nodes for arg in node.args)])
    values: dict[Expr, Any] = {}
    for node in nodes:
        args = [values[arg] for arg in node.args]
        match node.op:
            case "variable":
                values[node] = arrays[node.name]
            case "number":
                values[node] = nearest_float(node)
            case "row_sum":
                values[node] = np.ascontiguousarray(args[0]).sum(-1, keepdims=True)
            case "row_max" | "row_peak":
                values[node] = np.max(args[0], -1, keepdims=True, initial=-np.inf)
            case op:
                values[node] = numpy_function(op)(*args)
        for arg in node.args:
            uses[arg] -= 1
            if not uses[arg]:
                del values[arg]
    return values
