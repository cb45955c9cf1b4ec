"""Compiled kernels on the memory of PyTorch's CPU tensors, for a generated `torch_ops`."""

from __future__ import annotations

import array
import ctypes
import functools
import math
from collections.abc import Container, Sequence
from typing import Literal

import torch
from torch import Tensor

from ..core.arrays import Shape
from ..symbolic.naming import row_kernel
from .library import Library
from .runtime import runtime

# For each dtype of a kernel, those that it reads and writes, with their codes in `src/storage.h`.
_STORED = {
    torch.float32: {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2},
    torch.float64: {torch.float64: 0},
    torch.int64: {torch.int64: 0},
}


class Kernels:
    """Each method gives, for each of a kernel's results, the target that it wrote or else a fresh
    tensor of `dtype`. A target of None is not wanted. Raises `Unavailable`."""

    def __init__(self, library: Library) -> None:
        self._descriptors = functools.cache(library.descriptors)
        self._row_kernel = functools.cache(library.row_kernel)
        self._runtime = runtime()

    def elementwise(
        self,
        name: str,
        heads: int,
        operands: Sequence[Tensor],
        dtype: torch.dtype,
        shape: Shape,
        targets: Sequence[Tensor | Literal[False] | None],
    ) -> list[Tensor | None]:
        """The operands are the heads and the variables. A target of False asks for a fresh one."""
        stored = _STORED[dtype]
        operands = [x if x.dtype in stored else x.to(dtype) for x in operands]
        results: list[Tensor | None] = []
        for x in targets:
            if x is None or (x is not False and x.dtype in stored and x.shape == shape):
                results.append(x)
            else:
                like = next((x for x in operands if x.shape == shape), None)
                fresh = (
                    _empty(shape, dtype) if like is None else torch.empty_like(like, dtype=dtype)
                )
                results.append(fresh)
        kernel = ctypes.addressof(self._descriptors(name)[dtype is torch.float64])
        words = _words([*operands, *results], kernel, torch.get_num_threads(), heads)
        self._runtime.gen_ops_run_tensors(words)
        return results

    def rows(
        self,
        order: int,
        operands: Sequence[Tensor],
        labels: Container[int],
        dtype: torch.dtype,
        shape: Shape,
        targets: Sequence[Tensor | None],
        sums: Sequence[bool],
    ) -> list[Tensor | None]:
        """As `RowKernel` is called. With `sums`, a result may come added up over the rows."""
        kernel = self._row_kernel(row_kernel(order))
        wanted = [
            None if x is None else tuple(x.shape) if is_summed else shape
            for x, is_summed in zip(targets, sums, strict=True)
        ]
        plan = kernel.plan(dtype.itemsize, shape, *wanted)
        given = []
        for i, x in enumerate(operands):
            read_as = torch.int64 if i in labels else dtype
            given.append(x if x.dtype in _STORED[read_as] else x.to(read_as))
        results: list[Tensor | None] = []
        for i, (target, size) in enumerate(zip(targets, plan.shapes, strict=True)):
            if target is None or size is None:
                results.append(None)
            else:
                fits = target.dtype in _STORED[dtype] and target.numel() == math.prod(size)
                results.append(target if fits and i not in plan.summed else _empty(size, dtype))
        words, threads = _words([*given, *results]), torch.get_num_threads()
        if not self._runtime.gen_ops_run_tensor_rows(plan.request, words, threads):
            raise MemoryError(f"no memory for the working copies of a row of {shape[-1]}")
        for i, result in enumerate(results):
            if result is not None and i in plan.summed:
                results[i] = result.sum(0)
            elif result is None and targets[i] is not None:  # always 0, so the kernel leaves it
                results[i] = _empty((), dtype).zero_().expand(shape)
        return results


def _empty(shape: Shape, dtype: torch.dtype) -> Tensor:
    return torch.empty(shape, dtype=dtype, device="cpu")


def _words(tensors: Sequence[Tensor | None], *first: int) -> bytes:
    """Each as a `tensor` of `src/tensors.c`."""
    words = [*first]
    for x in tensors:
        if x is None:
            words += 0, 0, 0, 0
        else:
            stored = _STORED[torch.float32].get(x.dtype, 0)
            words += x.data_ptr(), stored, x.itemsize, x.ndim, *x.shape, *x.stride()
    return array.array("l", words).tobytes()
