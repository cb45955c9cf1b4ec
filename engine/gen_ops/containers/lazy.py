"""Dask arrays: one task a chunk, and nothing computed until it is asked for."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array
from numpy.lib.array_utils import normalize_axis_tuple

from .call import Call, kind_of


def elementwise(call: Call, arguments: Sequence[Any]) -> list[Any]:
    arguments = [_as_dask(call, argument) for argument in arguments]
    # A trial on empty arrays finds the dtypes, and raises for a bad call now and not on a worker.
    samples = call(*map(_empty, arguments))
    ndim = len(da.core.broadcast_shapes(*map(np.shape, arguments)))
    axes = tuple(range(ndim))
    indexed: list[Any] = []
    for argument in arguments:
        indexed += (
            argument,
            axes[ndim - argument.ndim :] if isinstance(argument, da.Array) else None,
        )
    metas = [meta_from_array(sample, ndim) for sample in samples]
    # Each chunk of `joint` is the tuple of all the results, so they share one pass.
    joint = da.blockwise(call, axes, *indexed, meta=metas[0], token=call.name)
    return [
        da.blockwise(operator.getitem, axes, joint, axes, position, None, meta=meta)
        for position, meta in enumerate(metas)
    ]


def rowwise(call: Call, arguments: Sequence[Any]) -> list[Any]:
    arguments = [_as_dask(call, argument) for argument in arguments]
    samples = call(*(0 if i in call.labels else _miniature(a) for i, a in enumerate(arguments)))
    axes = tuple(range(max(np.ndim(a) for i, a in enumerate(arguments) if i not in call.labels)))
    along = normalize_axis_tuple(call.axis, len(axes))
    others = tuple(axis for axis in axes if axis not in along)
    indexed: list[Any] = []
    for position, argument in enumerate(arguments):
        own = None
        if isinstance(argument, da.Array):
            lies_along = argument.ndim == len(along) == 1
            among = others if position in call.labels else along if lies_along else axes
            own = among[len(among) - argument.ndim :]
            argument = argument.rechunk({own.index(axis): -1 for axis in along if axis in own})
        indexed += argument, own
    joint = da.blockwise(call, axes, *indexed, meta=np.empty((0,) * len(axes)), token=call.name)
    results = []
    for position, sample in enumerate(samples):
        pick, kept = (operator.getitem, axes) if sample.ndim == len(axes) else (_reduced, others)
        meta = meta_from_array(sample)
        results.append(da.blockwise(pick, kept, joint, axes, position, None, meta=meta))
    return results


def _reduced(results: Any, position: int) -> Any:
    while isinstance(results, list):  # Dask lists the chunks of each axis that is dropped
        [results] = results
    return results[position]


def _miniature(argument: Any) -> Any:
    """A stand-in that broadcasts like `argument`. It is never a scalar, whose domain is checked."""
    if not isinstance(argument, da.Array):
        return argument
    return np.zeros([min(2, length) for length in argument.shape or [1]], argument.dtype)


def _as_dask(call: Call, argument: Any) -> Any:
    """Scalars stay as they are, since a Python number follows the arrays' dtype."""
    if kind_of(argument) == "lazy" and not isinstance(argument, da.Array):
        raise TypeError(
            f"{call.name} takes Dask arrays, not a Dask {type(argument).__name__}: pass "
            "to_dask_array(), or call the op through map_partitions or dask.delayed"
        )
    if isinstance(argument, da.Array) or np.ndim(argument) == 0:
        return argument
    return da.asanyarray(np.asanyarray(argument) if kind_of(argument) == "frames" else argument)


def _empty(argument: Any) -> Any:
    if isinstance(argument, da.Array):
        return meta_from_array(argument, max(argument.ndim, 1))
    return argument
