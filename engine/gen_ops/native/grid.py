"""An elementwise kernel on large arrays of any layout, with threads: see `src/grid.c`."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

import numpy as np

from .runtime import request, runtime


def run_large(ufunc: np.ufunc, kernels: Sequence[int], heads: int, arrays: Sequence[Any]) -> Any:
    """`ufunc(*arrays)`. `kernels` are the addresses of its float32 and float64 descriptors."""
    if _are_flat(arrays) or not _need_no_cast(arrays) or len(arrays) != ufunc.nin:
        return ufunc(*arrays)
    # The iterator broadcasts, merges axes, and lays the results out as the ufunc would.
    iterator: Any = np.nditer([*arrays, *[None] * ufunc.nout], ["zerosize_ok"])
    views, results = tuple(iterator.itviews), iterator.operands[ufunc.nin :]
    words = request(kernels[arrays[0].itemsize == 8], heads)
    runtime().gen_ops_run_grid(words, ctypes.py_object(views))
    return results if len(results) > 1 else results[0]


def _are_flat(arrays: Sequence[Any]) -> bool:
    shape = arrays[0].shape
    for a in arrays:
        if type(a) is np.ndarray and a.ndim and not (a.shape == shape and a.flags.c_contiguous):
            return False
    return True


def _need_no_cast(arrays: Sequence[Any]) -> bool:
    dtype = arrays[0].dtype
    return dtype in (np.float32, np.float64) and all(
        type(a) in (np.ndarray, dtype.type) and a.dtype == dtype and a.flags.aligned for a in arrays
    )
