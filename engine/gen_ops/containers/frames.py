"""pandas: arguments align by label, as in its arithmetic, and a missing value is NaN."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.array_utils import normalize_axis_tuple

from .call import Call, kind_of


def elementwise(call: Call, arguments: Sequence[Any]) -> list[Any]:
    labelled = _aligned(arguments)
    results = call(*(_values(labelled.get(i, a)) for i, a in enumerate(arguments)))
    like = next(iter(labelled.values()))
    if results[0].shape != like.shape:
        raise ValueError(
            f"{call.name}: the arguments broadcast to {results[0].shape}, which the labels of a "
            f"{type(like).__name__} of shape {like.shape} do not cover: pass its to_numpy()"
        )
    if like.ndim == 2:
        return [pd.DataFrame(r, like.index, like.columns, copy=False) for r in results]
    name = like.name if len({series.name for series in labelled.values()}) == 1 else None
    return [pd.Series(r, like.index, name=name, copy=False) for r in results]


def rowwise(call: Call, arguments: Sequence[Any]) -> Sequence[Any]:
    """The first argument sets the labels, which the others are put in the order of."""
    like = arguments[0]
    if kind_of(like) != "frames":
        return call(*map(_values, arguments))
    axes = normalize_axis_tuple(call.axis, like.ndim, call.name)
    others = [labels for axis, labels in enumerate(like.axes) if axis not in axes]
    along = like.axes[max(axes, default=0)]
    aligned = list(arguments)
    for position, argument in enumerate(arguments):
        if isinstance(argument, pd.Series):
            is_label = position in call.labels and others
            aligned[position] = argument.reindex(others[0] if is_label else along)
        elif isinstance(argument, pd.DataFrame):
            aligned[position] = argument.reindex_like(like)
    results = []
    for result in call(*map(_values, aligned)):
        if result.ndim < like.ndim:
            results.append(pd.Series(result, *others, copy=False) if others else result)
        elif like.ndim == 2:
            results.append(pd.DataFrame(result, *like.axes, copy=False))
        else:
            results.append(pd.Series(result, along, name=like.name, copy=False))
    return results


def _aligned(arguments: Sequence[Any]) -> dict[int, Any]:
    """The DataFrames, then the Series, by position and on the union of their labels."""
    aligned: dict[int, Any] = {}
    for kind in (pd.DataFrame, pd.Series):
        for position, argument in enumerate(arguments):
            if isinstance(argument, kind):
                joined = argument
                for earlier, other in aligned.items():
                    # A Series beside a DataFrame lies along its columns.
                    axis = 1 if other.ndim > argument.ndim else None
                    aligned[earlier], joined = other.align(argument, axis=axis)
                aligned[position] = joined
    return aligned


def _values(argument: Any) -> Any:
    if kind_of(argument) != "frames":
        return argument
    if isinstance(argument, pd.DataFrame) and argument.shape[1]:
        # A frame of nullable or mixed columns converts to objects as a whole, but not one by one.
        values = argument.to_numpy()
        if values.dtype == object:
            return np.column_stack([_values(column) for _, column in argument.items()])
        return values
    values = np.asarray(argument)
    if values.dtype == object and pd.api.types.is_bool_dtype(argument):
        return argument.to_numpy(float, na_value=np.nan)
    return values
