"""Dask arrays: one task a chunk, and nothing computed until it is asked for."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.array.utils import meta_from_array

from . import Call, kind_of


def apply(call: Call, arguments: Sequence[Any]) -> list[Any]:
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
