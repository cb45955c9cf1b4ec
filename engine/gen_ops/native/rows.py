"""The compiled kernels of a row-wise op."""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Shape
from .compiler import Unavailable
from .fused import Fuser
from .fused_rows import RowDescriptor, plan_fusion
from .grid import Strided
from .runtime import recycling, request, runtime

_PIECE_WORK = 1_500_000  # cost times bytes: a few microseconds
# A gradient that all rows share takes a row for each piece, and is added up in order within one.
_FEWEST_SUMMED, _MOST_SUMMED = 16, 64
_FEWEST_SHARING = 4  # neighbouring rows, for a gradient that only they share
# Each piece tries the form for ordinary rows until one fails, as a trained model's softmax does.
_TRIED_TOGETHER, _FEWEST_PIECES = 8, 64
_RECYCLED_SIZE = 1 << 15
_LANES = 32
# Rows go side by side if they are short, and if so many repay the compiling of a second library.
_MOST_BUNDLED_BYTES, _FEWEST_BUNDLED = 192, 512
_PLANS = 64
_empty, _object = np.empty, ctypes.py_object


class _Bundles(ctypes.Structure):
    """`gen_ops_row_bundles` of `src/row.h`."""

    _fields_ = (("bundle", ctypes.c_void_p), ("rows", ctypes.c_void_p))


class _Plan(NamedTuple):
    """What calls with the same shapes share."""

    request: bytes
    shapes: Sequence[Shape | None]  # of the results as the kernel writes them
    is_large: bool
    is_bundled: bool
    sums: Sequence[tuple[int, int]]  # each result's `sum` of `src/rows.h`


class RowKernel:
    """Called with `(operands, dtype, shape, wanted)`, it gives a fresh array for each result.

    The operands are arrays of `dtype`, or of int64 for labels, that broadcast to `shape`. Its last
    axis is the row. `wanted` has for each result None, or the shape that the caller will sum it to.
    A result has `shape`, with a last axis of 1 if it is one number a row, or is already summed
    over some of those axes. A last length that divides the row's asks for the sums of equal runs.
    """

    def __init__(
        self,
        shared: ctypes.CDLL,
        name: str,
        deferred: Callable[[], ctypes.CDLL] | None = None,
        fuser: Fuser | None = None,
    ) -> None:
        self._name, self._deferred, self._fuser = name, deferred or (lambda: shared), fuser
        try:
            pair = (RowDescriptor * 2).in_dll(shared, f"gen_ops_row_v1_{name}")
        except ValueError:
            raise Unavailable(f"the C file has no row kernel {name!r}: run gen-ops") from None
        self.addresses = {kernel.item_size: ctypes.addressof(kernel) for kernel in pair}
        kinds = pair[0].kinds.decode()[pair[0].operands :]
        self._reduced = [kind == "1" for kind in kinds]
        self._zeros = [i for i, kind in enumerate(kinds) if kind == "0"]
        self._cost: int = pair[0].cost
        self._variables = RowDescriptor.in_dll(shared, "gen_ops_row_v1_value").operands
        self._run = runtime().gen_ops_run_rows
        self.plan = functools.lru_cache(_PLANS)(self._make_plan)
        self._fusion_of = functools.lru_cache(_PLANS)(self._plan_for_layouts)

    @functools.cached_property
    def bundled(self) -> dict[int, int]:
        """As `addresses`, for short rows side by side. Empty for a package that has none."""
        try:
            pair = (_Bundles * 2).in_dll(self._deferred(), f"gen_ops_bundles_v1_{self._name}")
        except (ValueError, Unavailable):
            return {}
        for bundles, address in zip(pair, self.addresses.values(), strict=True):
            bundles.rows = address
        return dict(zip(self.addresses, map(ctypes.addressof, pair), strict=True))

    def __call__(
        self,
        operands: Sequence[Any],
        dtype: np.dtype[Any],
        shape: Shape,
        wanted: Sequence[Shape | None],
    ) -> list[Any]:
        words, shapes, is_large, _, _ = plan = self.plan(dtype.itemsize, shape, *wanted)
        allocate: Any = _recycled if is_large else _empty
        results = []
        for size in shapes:
            results.append(None if size is None else allocate(size, dtype))
        arrays, fusion = (*operands, *results), None
        if is_large:
            layouts = (None if x is None else (x.shape, x.strides) for x in arrays)
            fusion = self._fusion_of(dtype.itemsize, shape, plan, *layouts)
        if self._run(words, _object(arrays), fusion):
            raise MemoryError(f"no memory for the working copies of a row of {shape[-1]}")
        for i in self._zeros:
            results[i] = None if (target := wanted[i]) is None else np.zeros(target, dtype)
        return results

    def fusion(
        self, item_size: int, shape: Shape, plan: _Plan, arrays: Sequence[Strided | None]
    ) -> bytes | None:
        """The `fusion` of `src/rows.h` for these operands and results, if one pays."""
        if not self._fuser or any(run for _, run in plan.sums):
            return None
        kernel = RowDescriptor.from_address(self.addresses[item_size])
        summed = [a for a, (period, _) in enumerate(plan.sums, kernel.operands) if period]
        return plan_fusion(self._fuser, self._name, kernel, shape, arrays, summed, plan.is_bundled)

    def _plan_for_layouts(
        self, item_size: int, shape: Shape, plan: _Plan, *layouts: tuple[Shape, Shape] | None
    ) -> bytes | None:
        arrays = [each and Strided.of(item_size == 8, *each, len(shape)) for each in layouts]
        return self.fusion(item_size, shape, plan, arrays)

    def _make_plan(self, item_size: int, shape: Shape, *wanted: Shape | None) -> _Plan:
        rows, length = math.prod(shape[:-1]), shape[-1]
        wanted = tuple(None if i in self._zeros else target for i, target in enumerate(wanted))
        is_short = 0 < length * item_size <= _MOST_BUNDLED_BYTES
        is_bundled = is_short and rows >= _FEWEST_BUNDLED and bool(self.bundled)
        together = _LANES if is_bundled else 1  # rows in one call, which the grain counts as one
        grain = _PIECE_WORK // (self._cost * item_size * max(length * together, _LANES)) + 1
        grain = max(grain, min(_TRIED_TOGETHER, rows // together // _FEWEST_PIECES))
        sums, shapes = [], list[Shape | None]()
        for reduced, target in zip(self._reduced, wanted, strict=True):
            full = (*shape[:-1], 1) if reduced else shape
            own = full if reduced or target is None else _summed(shape, target, is_bundled)
            is_one_row = rows == 1 and target == full[-1:] == own[-1:]
            shapes.append(None if target is None else full[-1:] if is_one_row else own)
            period = rows // math.prod(own[:-1]) if math.prod(own[:-1]) < rows else 0
            sums.append((period, length // own[-1] if own[-1] != full[-1] else 0))
        if any(period for period, _ in sums):
            grain = min(max(grain, rows // together // _MOST_SUMMED), _MOST_SUMMED)
            grain += -grain % (1 if is_bundled else _FEWEST_SUMMED)
        grain *= together
        address = (self.bundled if is_bundled else self.addresses)[item_size]
        words = address, is_bundled, grain, self._variables
        return _Plan(
            request=request(*words, len(shape), *shape, *itertools.chain(*sums)),
            shapes=tuple(shapes),
            is_large=rows * length >= _RECYCLED_SIZE,
            is_bundled=is_bundled,
            sums=tuple(sums),
        )


def _summed(shape: Shape, target: Shape, is_bundled: bool) -> Shape:
    """What is left of `shape` once the run time has done its part of a sum to `target`."""
    *batch, length = shape
    *others, width = (1,) * (len(shape) - len(target)) + target
    if length >= _FEWEST_SUMMED * width > 0 and not is_bundled:
        return (*batch, width)
    if math.prod(batch) > 1 == math.prod(others):
        return (length,)
    kept = max((axis + 1 for axis, size in enumerate(others) if size != 1), default=0)
    pays = 0 not in shape and math.prod(batch[kept:]) >= (_LANES if is_bundled else _FEWEST_SHARING)
    return (*batch[:kept], *others[kept:], length) if pays else shape


def _recycled(shape: Shape, dtype: np.dtype[Any]) -> Any:
    return recycling(_empty, shape, dtype)
