"""xarray: arguments meet by dimension name and align by coordinate, as in its arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import xarray as xr
from numpy.lib.array_utils import normalize_axis_tuple

from .call import Call, kind_of


def elementwise(call: Call, arguments: Sequence[Any]) -> Sequence[Any]:
    _refuse_pandas(call, arguments)
    results = xr.apply_ufunc(
        call if call.results > 1 else lambda *arrays: call(*arrays)[0],
        *arguments,
        output_core_dims=[()] * call.results,
        join=xr.get_options()["arithmetic_join"],
        dataset_join="inner",
        dask="allowed",
    )
    return results if call.results > 1 else [results]


def rowwise(call: Call, arguments: Sequence[Any]) -> Sequence[Any]:
    """The first argument sets the dimensions and coordinates, and `axis` may name dimensions."""
    _refuse_pandas(call, arguments)
    if any(kind_of(a) == "named" and not isinstance(a, xr.DataArray) for a in arguments):
        raise TypeError(f"{call.name} is row-wise and takes DataArrays: use Dataset.map")
    like = arguments[0]
    if not isinstance(like, xr.DataArray):
        return call(*(a.data if isinstance(a, xr.DataArray) else a for a in arguments))
    named = call.axis if isinstance(call.axis, tuple | list) else [call.axis]
    call = replace(call, axis=[like.get_axis_num(a) if isinstance(a, str) else a for a in named])
    along = {like.dims[axis] for axis in normalize_axis_tuple(call.axis, like.ndim, call.name)}
    others = [dim for dim in like.dims if dim not in along]
    bare = list(arguments)
    for position, argument in enumerate(arguments):
        if isinstance(argument, xr.DataArray):
            dims = others if position in call.labels else like.dims
            bare[position] = argument.reindex_like(like, copy=False).variable.set_dims(dims).data
    coords = {name: coord for name, coord in like.coords.items() if along.isdisjoint(coord.dims)}
    return [
        like.copy(deep=False, data=result)
        if result.ndim >= like.ndim
        else xr.DataArray(result, coords, others, like.name, like.attrs)
        for result in call(*bare)
    ]


def _refuse_pandas(call: Call, arguments: Sequence[Any]) -> None:
    if any(kind_of(argument) == "frames" for argument in arguments):
        raise TypeError(
            f"{call.name} cannot align a pandas object with an xarray one: convert it with "
            "to_xarray(), or with to_numpy() to match by position"
        )
