"""xarray: arguments meet by dimension name and align by coordinate, as in its arithmetic."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import xarray as xr

from . import Call, kind_of


def apply(call: Call, arguments: Sequence[Any]) -> Sequence[Any]:
    if any(kind_of(argument) == "frames" for argument in arguments):
        raise TypeError(
            f"{call.name} cannot align a pandas object with an xarray one: convert it with "
            "to_xarray(), or with to_numpy() to match by position"
        )
    results = xr.apply_ufunc(
        call if call.results > 1 else lambda *arrays: call(*arrays)[0],
        *arguments,
        output_core_dims=[()] * call.results,
        join=xr.get_options()["arithmetic_join"],
        dataset_join="inner",
        dask="allowed",
    )
    return results if call.results > 1 else [results]
