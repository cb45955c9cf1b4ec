"""Row-wise ops on NumPy arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .layout import _axes_of, _Axis, _Shape
from .numpy import _P, Array, _prepare, _R_co
from .rows import _RowRule
from .rule import _Function


def _run_rows(
    rule: _RowRule,
    order: int,
    per_row: Sequence[bool],
    reduced: Sequence[bool],
    operands: Sequence[Any],
    dtype: Any,
    shape: _Shape,
    wanted: Sequence[object],
) -> list[Any]:
    """A fresh array for each result, or None where `wanted` has None."""
    with np.errstate(all="ignore"):
        results = rule.rescued(order, operands, shape[-1], per_row)
        return [
            None if target is None else np.full((*shape[:-1], 1) if one else shape, result, dtype)
            for result, one, target in zip(results, reduced, wanted, strict=True)
        ]


def _row_kernel(
    rule: _RowRule, order: int, per_row: Sequence[bool], reduced: Sequence[bool]
) -> _Function:
    return functools.partial(_run_rows, rule, order, per_row, reduced)


def _apply_rows(rule: _RowRule, axis: _Axis, *arguments: Any) -> tuple[Array, ...]:
    arrays, dtype = _prepare(rule, [0 if i in rule.labels else a for i, a in enumerate(arguments)])
    for i in rule.labels:
        arrays[i] = np.asarray(arguments[i])
        if arrays[i].dtype.kind not in "iu" and arrays[i].size:
            raise rule.not_integers(i, arrays[i].dtype)
    layout = rule.lay_out([array.shape for array in arrays], _axes_of(rule.name, axis))
    operands = [layout.line_up(np, i, array) for i, array in enumerate(arrays)]
    with np.errstate(all="ignore"):
        rule.check_labels(operands.__getitem__, layout.shape[-1])
    reduced = rule.per_row[len(arrays) :]
    results = _run_rows(rule, 0, rule.per_row, reduced, operands, dtype, layout.shape, reduced)
    return tuple(layout.put_back(np, *pair)[()] for pair in enumerate(results, len(arrays)))


def _no_derivative(name: str, /, *args: object, **kwargs: object) -> None:
    raise TypeError(f"{name} is row-wise, so its gradients come through autodiff")


def _row_op(function: Callable[_P, _R_co]) -> Callable[_P, _R_co]:
    refuse = functools.partial(_no_derivative, function.__name__)
    function.__dict__.update(derivative=refuse, derivatives=refuse)
    return function
