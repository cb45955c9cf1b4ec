"""The compiled kernels of a row-wise op."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from .compiler import Unavailable
from .runtime import recycling, runtime

Shape = tuple[int, ...]

_FIELDS = object.__basicsize__  # from an array's address to `array` of `src/rows.c`
_PIECE_WORK = 1_500_000  # cost times bytes: a few microseconds
# A gradient that all rows share takes a row for each piece, and is added up in order within one.
_FEWEST_SUMMED, _MOST_SUMMED = 16, 64
_RECYCLED_SIZE = 1 << 15


class _Descriptor(ctypes.Structure):
    """`gen_ops_row_kernel` of `src/row.h`."""

    _fields_ = (
        *((n, ctypes.c_int) for n in ("item_size", "operands", "results", "scratch", "cost")),
        ("kinds", ctypes.c_char_p),
        ("row", ctypes.c_void_p),
    )


class RowKernel:
    """Called with `(operands, dtype, shape, wanted)`, it gives a fresh array for each result.

    The operands are arrays of `dtype`, or of int64 for labels, that broadcast to `shape`. Its last
    axis is the row. `wanted` has for each result None, or the shape that the caller will sum it to.
    A result has `shape`, with a last axis of 1 if it is one number a row, or is one summed row.
    """

    def __init__(self, shared: ctypes.CDLL, name: str) -> None:
        try:
            pair = (_Descriptor * 2).in_dll(shared, f"gen_ops_row_v1_{name}")
        except ValueError:
            raise Unavailable(f"the C file has no row kernel {name!r}: run gen-ops") from None
        self._addresses = {kernel.item_size: ctypes.addressof(kernel) for kernel in pair}
        self._reduced = [kind == "1" for kind in pair[0].kinds.decode()[pair[0].operands :]]
        self._cost: int = pair[0].cost
        self._run = runtime().gen_ops_run_rows

    def __call__(
        self,
        operands: Sequence[Any],
        dtype: np.dtype[Any],
        shape: Shape,
        wanted: Sequence[Shape | None],
    ) -> list[Any]:
        if math.prod(shape) < _RECYCLED_SIZE:
            return self._results(operands, dtype, shape, wanted)
        return recycling(self._results, operands, dtype, shape, wanted)

    def _results(
        self,
        operands: Sequence[Any],
        dtype: np.dtype[Any],
        shape: Shape,
        wanted: Sequence[Shape | None],
    ) -> list[Any]:
        rows, length = math.prod(shape[:-1]), shape[-1]
        grain = _PIECE_WORK // (self._cost * dtype.itemsize * max(length, 32)) + 1
        summed = [
            rows > 1 and not reduced and target is not None and math.prod(target[:-1]) == 1
            for reduced, target in zip(self._reduced, wanted, strict=True)
        ]
        if any(summed):
            grain = min(max(grain, rows // _MOST_SUMMED, _FEWEST_SUMMED), _MOST_SUMMED)
        results: list[Any] = []
        for reduced, target, is_summed in zip(self._reduced, wanted, summed, strict=True):
            full = (*shape[:-1], 1) if reduced else shape
            pieces = (-(-rows // grain), length)
            results.append(
                None if target is None else np.empty(pieces if is_summed else full, dtype)
            )
        arrays = [0 if a is None else id(a) + _FIELDS for a in (*operands, *results)]
        words = (self._addresses[dtype.itemsize], grain, len(shape), *shape, *arrays)
        if not self._run(struct.pack(f"{len(words)}P", *words), bytes(summed)):
            raise MemoryError(f"no memory for the working copies of a row of {length}")
        if any(summed):
            return [_added(r) if s else r for r, s in zip(results, summed, strict=True)]
        return results


def _added(pieces: Any) -> Any:
    """The sum of the rows, in pairs, so that its error grows only with the log of their number."""
    with np.errstate(all="ignore"):
        while len(pieces) > _MOST_SUMMED:
            half = len(pieces) // 2
            pieces[:half] += pieces[-half:]
            pieces = pieces[:-half]
        return pieces.sum(0)
