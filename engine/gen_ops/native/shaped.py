"""The compiled kernels of an op with small fixed shapes: see `src/shaped.c`."""

from __future__ import annotations

import array
import ctypes
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Shape
from ..symbolic.naming import row_kernel
from .library import Library
from .runtime import runtime


class _Descriptor(ctypes.Structure):
    """`gen_ops_shaped_kernel` of `src/shaped.h`."""

    _fields_ = (("item_size", ctypes.c_int), ("cost", ctypes.c_int), ("tile", ctypes.c_void_p))


class Kernels:
    """Runs them on NumPy arrays or on PyTorch's CPU tensors."""

    def __init__(self, library: Library) -> None:
        self._shared, self._run = library.shared, runtime().gen_ops_run_shaped
        self.address = functools.cache(self._address)

    def _address(self, order: int, item_size: int) -> int:
        """0 if there is no kernel of that order."""
        if not hasattr(self._shared, symbol := f"gen_ops_shaped_v1_{row_kernel(order)}"):
            return 0
        return ctypes.addressof((_Descriptor * 2).in_dll(self._shared, symbol)[item_size == 8])

    def has(self, order: int) -> bool:
        return bool(self.address(order, 4))

    def run(
        self,
        stage: Any,
        order: int,
        operands: Sequence[Any],
        targets: Sequence[Any],
        batch: Shape,
        threads: int = 0,
    ) -> None:
        """Fills the contiguous `targets`. Any but the first operand may be None, for zeros."""
        if not (count := math.prod(batch)):
            return
        kernel = self.address(order, operands[0].itemsize)
        request = array.array("q", [kernel, threads, count, len(operands), len(targets)])
        words, kept = list[int](), []
        for x, core in zip((*operands, *targets), stage.cores + stage.output_cores, strict=True):
            if x is None:
                words += 0, math.prod(core), 1, 1
                continue
            period = period_of(x.shape[: x.ndim - len(core)], batch)
            kept.append(dense := _dense(x, None if period else (*batch, *core)))
            place = dense.ctypes.data if isinstance(dense, np.ndarray) else dense.data_ptr()
            words += place, math.prod(core), *(period or (1, count))
        self._run(request.tobytes(), array.array("q", words).tobytes())


@functools.lru_cache(256)
def period_of(leading: Shape, batch: Shape) -> tuple[int, int] | None:
    """The `repeats` and the `count` of an operand, unless it is broadcast between its own axes."""
    padded = (1,) * (len(batch) - len(leading)) + tuple(leading)
    own = [axis for axis, size in enumerate(padded) if size != 1] or [0]
    if math.prod(leading) not in (1, math.prod(batch[own[0] : own[-1] + 1])):
        return None
    return math.prod(batch[own[-1] + 1 :]), math.prod(leading)


def _dense(x: Any, shape: Shape | None) -> Any:
    if not isinstance(x, np.ndarray | np.generic):
        return (x.expand(shape) if shape else x).contiguous()
    x = np.broadcast_to(x, shape) if shape else np.asarray(x)
    return x if x.flags.c_contiguous and x.flags.aligned else x.copy()
