"""Compiled kernels on the memory of PyTorch's CPU tensors, for a generated `torch_ops`."""

from __future__ import annotations

import array
import ctypes
import functools
import math
import struct
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from ..core.arrays import Shape
from ..symbolic.naming import row_kernel
from .grid import Launch, Partial, Strided, plan_grid
from .library import Library
from .runtime import runtime

# For each dtype of a kernel, those that it reads, with their codes in `src/storage.h`.
_FLOATS = {torch.float32: 0, torch.float64: 1, torch.bfloat16: 2, torch.float16: 3}
_STORED = {
    torch.float32: {**_FLOATS, torch.int64: 4, torch.bool: 5},
    torch.float64: {torch.float64: 1},
    torch.int64: {torch.int64: 6},
}
_OUT_OF_MEMORY = 1


class Job:
    """A pass, planned once for all tensors of the same shapes, strides and dtypes."""

    run: Callable[[bytes, int], int]

    def __init__(self, tensors: Sequence[Tensor], dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._number = ctypes.c_double if dtype is torch.float64 else ctypes.c_float
        self._pack = struct.Struct(f"{len(tensors)}P").pack
        # What the kernels use in place of some tensors, and how each such output is then filled.
        self._before: dict[int, Callable[[Tensor], Tensor]] = {}
        self._after: dict[int, Callable[[Tensor, Tensor], object]] = {}

    def fill(self, tensors: Sequence[Any]) -> bool:
        """They are the operands and then the outputs. A float may stand for one of the kernel's
        dtype with no axes. Returns whether a label was out of range."""
        used, addresses, numbers = tensors, [], []
        if self._before:
            used = [self._before[i](x) if i in self._before else x for i, x in enumerate(tensors)]
        for x in used:
            if isinstance(x, float):
                numbers.append(self._number(x))
                addresses.append(ctypes.addressof(numbers[-1]))
            else:
                addresses.append(x.data_ptr())
        faults = self.run(self._pack(*addresses), torch.get_num_threads())
        if faults & _OUT_OF_MEMORY:
            raise MemoryError("no memory for the working copies of a row")
        for i in self._after:
            self._after[i](tensors[i], used[i])
        return faults != 0

    def read(self, i: int, x: Tensor, dtype: torch.dtype, shaped: Any = lambda x: x) -> Tensor:
        """Operand `i` as the kernel sees it, which is `shaped(x)` in a dtype that it can read."""

        def convert(x: Tensor) -> Tensor:
            result: Tensor = shaped(x if x.dtype in _STORED[dtype] else x.to(dtype))
            return result

        if (seen := convert(x)).data_ptr() != x.data_ptr():
            self._before[i] = convert
        return seen

    def stage(self, i: int, shape: Shape, finish: Any, strides: Shape | None = None) -> Tensor:
        """Output `i` comes by `finish` from a tensor like the one returned."""
        strides = strides or tuple(math.prod(shape[k + 1 :]) for k in range(len(shape)))
        self._before[i] = lambda x: x.new_empty_strided(shape, strides, dtype=self._dtype)
        self._after[i] = finish
        return torch.empty_strided(shape, strides, dtype=self._dtype, device="cpu")


class Kernels:
    """Plans jobs. Raises `Unavailable`."""

    def __init__(self, library: Library) -> None:
        self._descriptors = functools.cache(library.descriptors)
        self._row_kernel = functools.cache(library.row_kernel)
        self.has_kernel, self._fuser = functools.cache(library.has_kernel), library.fuser
        _share_threads()

    def elementwise(
        self,
        launches: Sequence[tuple[str, Sequence[int], Sequence[int | None]]],
        operands: Sequence[Tensor],
        outputs: Sequence[Tensor],
        dtype: torch.dtype,
        shape: Shape,
    ) -> Job:
        """Each launch is a `Launch` with its kernel's name. `shape` is not empty."""
        job, first = Job([*operands, *outputs], dtype), len(operands)
        read = [_strided(job.read(i, x, dtype), dtype, shape) for i, x in enumerate(operands)]
        written = []
        for i, x in enumerate(outputs, first):
            is_direct = x.dtype in _STORED[dtype]
            seen = x if is_direct else job.stage(i, x.shape, Tensor.copy_, x.stride())
            written.append(_strided(seen, dtype, shape))
        is_wide = dtype is torch.float64
        addressed = [
            Launch(ctypes.addressof(self._descriptors(name)[is_wide]), taken, given, name)
            for name, taken, given in launches
        ]
        request, partials = plan_grid(shape, read, written, addressed, self._fuser)
        for i, partial in partials.items():
            job.stage(first + i, partial.shape, functools.partial(_add_up, partial))
        job.run = functools.partial(runtime().gen_ops_run_grid, request)
        return job

    def rows(
        self,
        order: int,
        tensors: Sequence[Tensor],
        slots: tuple[Sequence[int | None], Sequence[int | None]],
        labels: Container[int],
        sums: Container[int],
        line_up: Callable[[int, Tensor], Tensor],
        restore: Callable[[int, Tensor], Tensor],
        dtype: torch.dtype,
        shape: Shape,
        widths: Sequence[tuple[int, int]] = (),
    ) -> Job:
        """`slots` say which of the tensors each of the kernel's operands and results is, with None
        for one that is 0 or is not wanted. Those in `sums` may come added up over the rows.

        `line_up` gives a tensor its row as the last axis, and `restore` does the reverse.
        `widths` has the slots whose rows may come as so many sums of equal runs.
        """
        job, words = Job(tensors, dtype), list[int]()
        arrays, zero = list[Strided | None](), Strided(_STORED[dtype][dtype], (0,) * len(shape))

        def describe(slot: int | None, x: Tensor | None, read_as: torch.dtype) -> None:
            if slot is None or x is None:
                words.extend((-1, _STORED[dtype][dtype], 0))
                arrays.append(zero if len(arrays) < len(slots[0]) else None)
            else:
                strides = (stride * x.itemsize for stride in x.stride())
                words.extend((slot, _STORED[read_as][x.dtype], x.ndim, *x.shape, *strides))
                arrays.append(_strided(x, read_as, shape))

        def finish(slot: int, output: Tensor, result: Tensor) -> None:
            output.copy_(restore(slot, result[(None,) * (len(shape) - result.ndim)]))

        for i, slot in enumerate(slots[0]):
            read_as = torch.int64 if i in labels else dtype
            shaped = functools.partial(line_up, slot or 0)
            seen = None if slot is None else job.read(slot, tensors[slot], read_as, shaped)
            describe(slot, seen, read_as)
        views = {slot: line_up(slot, tensors[slot]) for slot in slots[1] if slot is not None}
        targets = {
            slot: tuple(view.shape) if slot in sums else shape for slot, view in views.items()
        }
        targets |= {slot: (*targets[slot][:-1], width) for slot, width in widths if slot in targets}
        wanted = [None if slot is None else targets[slot] for slot in slots[1]]
        kernel = self._row_kernel(row_kernel(order))
        plan = kernel.plan(dtype.itemsize, shape, *wanted)
        for slot, size in zip(slots[1], plan.shapes, strict=True):
            if slot is None or size is None:
                if slot is not None:  # always 0, which the kernel does not write
                    job.stage(slot, (), lambda output, _: output.zero_())
                describe(slot, None, dtype)
                continue
            view = views[slot]
            fits = view.dtype in _STORED[dtype] and view.numel() == math.prod(size)
            if not (fits and view.data_ptr() == tensors[slot].data_ptr()):
                view = job.stage(slot, size, functools.partial(finish, slot))
            describe(slot, view, dtype)
        described = array.array("q", words).tobytes()
        fusion = kernel.fusion(dtype.itemsize, shape, plan, arrays)
        run = runtime().gen_ops_run_tensor_rows
        job.run = functools.partial(run, plan.request, described, fusion)
        return job


def _strided(x: Tensor, dtype: torch.dtype, shape: Shape) -> Strided:
    strides = (stride * x.itemsize for stride in x.stride())
    return Strided.of(_STORED[dtype][x.dtype], x.shape, strides, len(shape))


def _add_up(partial: Partial, output: Tensor, sums: Tensor) -> None:
    total = sums.sum(partial.axes, keepdim=True)
    output.as_strided(total.shape, partial.strides).copy_(total)


@functools.cache
def _share_threads() -> None:
    with suppress(OSError, AttributeError):  # PyTorch was built without OpenMP
        library = ctypes.CDLL(torch._C.__file__)
        runtime().gen_ops_use_team(library.GOMP_parallel, library.omp_get_thread_num)
