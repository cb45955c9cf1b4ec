"""Plans one pass of elementwise kernels over arrays of any layout: see `src/grid.c`."""

from __future__ import annotations

import array
import ctypes
import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import SHORT_SUM, Shape
from .fused import (
    BFLOAT16,
    FEWEST_ELEMENTS,
    ITEM_SIZES,
    STREAMED_BYTES,
    Call,
    Fuser,
    Loop,
    build_loop,
)
from .runtime import runtime

_GROUP_BYTES, _BLOCK_BYTES = 256, 4096
_SCRATCH_BYTES = 32768  # all of a block's copies stay in the first-level cache
_CACHED_BYTES = 1 << 21  # of one array; such a small one is not worth prefetching
_TURNED_WIDTH = 64  # leaves a block enough rows to use whole cache lines of a transposed operand
_FEWEST_TILES, _FEWEST_SUMMED = 64, 16
_PIECE_WORK, _MEMORY_COST, _MOST_PIECES = 1_500_000, 8, 1024  # as in `gen_ops_grain`
_FEWEST_FUSED = 3  # large arrays; with fewer, an op's own loop is as quick
_MOST_OVERLAP = 0.25  # the share of a row that a fused loop may compute twice
_ALONG_ROWS, _DOWN_COLUMNS = 1, 2

_FIELDS: tuple[tuple[str, Any], ...] = (
    *(
        (n, ctypes.c_int)
        for n in ("item_size", "variables", "params", "hoisted", "results", "cost")
    ),
    *((name, ctypes.c_void_p) for name in ("loop", "rare", "hoist")),
)


class Descriptor(ctypes.Structure):
    """`gen_ops_kernel` of `src/kernel.h`."""

    _fields_ = (*_FIELDS, ("heads", ctypes.c_int))


class Version1(ctypes.Structure):
    _fields_ = _FIELDS


class Launch(NamedTuple):
    kernel: int  # the address of its descriptor
    operands: Sequence[int]  # the positions of its heads, and then of its variables
    outputs: Sequence[int | None]  # for each result, the output that it is a term of
    name: str = ""


class Strided(NamedTuple):
    stored: int  # its dtype's code in `src/storage.h`
    strides: Shape  # in bytes, and 0 where it is broadcast

    @classmethod
    def of(cls, stored: int, shape: Shape, strides: Iterable[int], ndim: int) -> Strided:
        """An array, broadcast to so many axes."""
        own = (0 if length == 1 else stride for length, stride in zip(shape, strides, strict=True))
        return cls(stored, (*[0] * (ndim - len(shape)), *own))


class Partial(NamedTuple):
    """A broadcast output is written to a contiguous array of `shape`. Its sum over `axes` belongs
    at the output's `strides`, in elements."""

    shape: Shape
    axes: Shape
    strides: Shape


def merged_axes(shape: Shape, arrays: Sequence[Strided], leader: Shape) -> list[tuple[int, Shape]]:
    """At least two axes, each as its length and every array's stride, in the leader's order."""
    axes: list[tuple[int, Shape]] = []
    for i in sorted(range(len(shape)), key=lambda i: -abs(leader[i])):
        length, strides = shape[i], tuple(x.strides[i] for x in arrays)
        if axes and axes[-1][1] == tuple(length * stride for stride in strides):
            axes[-1] = axes[-1][0] * length, strides
        elif length != 1:
            axes.append((length, strides))
    return [(1, (0,) * len(arrays))] * (2 - len(axes)) + axes


def _run(width: int, size: int) -> int:
    """How many columns a fused loop takes at a time, or 0 if no number suits the width."""
    runs = (_GROUP_BYTES // size >> halvings for halvings in range(3))
    return next((n for n in runs if n <= width and -width % n <= width * _MOST_OVERLAP), 0)


def _calls(launches: Sequence[Launch], first: int, hoisted: int) -> Iterator[Call]:
    """Among a fused loop's arrays, the outputs start at `first` and the `hoisted` values follow."""
    for launch in launches:
        k = Descriptor.from_address(launch.kernel)
        heads, variables = launch.operands[: -k.variables], launch.operands[-k.variables :]
        given = *variables, *range(hoisted, hoisted := hoisted + k.hoisted)
        outputs = [i if i is None else first + i for i in launch.outputs]
        yield Call(launch.name, heads, k.heads, given, outputs)


def plan_grid(
    shape: Shape,
    operands: Sequence[Strided],
    outputs: Sequence[Strided],
    launches: Sequence[Launch],
    fuser: Fuser | None = None,
) -> tuple[bytes, dict[int, Partial]]:
    """The request of `gen_ops_run_grid`, and what it writes in place of each broadcast output."""
    kernels = [Descriptor.from_address(launch.kernel) for launch in launches]
    arrays, first = [*operands, *outputs], len(operands)
    size, total = kernels[0].item_size, math.prod(shape)
    widest = max([*outputs, *operands], key=lambda x: len(x.strides) - x.strides.count(0))
    *outer, (length, across) = merged_axes(shape, arrays, widest.strides)

    def merits(axis: tuple[int, Shape]) -> tuple[bool, int, int]:
        """Of an axis as that of a tile's rows."""
        pairs = zip(arrays, axis[1], across, strict=True)
        is_turned = any(down == ITEM_SIZES[x.stored] < abs(step) for x, down, step in pairs)
        return is_turned and axis[0] >= 4, min(axis[0] * length, 256), axis[1][first:].count(0)

    best = max(reversed(range(len(outer))), key=lambda i: merits(outer[i]))
    outer.append(outer.pop(best))
    lengths, strides = zip(*outer, (length, across), strict=True)
    by_array, is_turned = list(zip(*strides, strict=True)), merits(outer[-1])[0]
    summed = {
        a: tuple(i for i, n in enumerate(lengths) if n > 1 and not by_array[a][i])
        for a in range(first, len(arrays))
    }
    last = len(outer)
    sums_rows = any(last - 1 in axes for axes in summed.values())

    spares = 1 + max(k.results for k in kernels)
    streams = total * size >= STREAMED_BYTES and all(x.stored == (size == 8) for x in outputs)
    blocks = len(arrays) + spares + sum(k.hoisted for k in kernels)
    block = _BLOCK_BYTES
    while block > _GROUP_BYTES and block * blocks > _SCRATCH_BYTES * 2:
        block //= 2
    width = min(length, block // size, _TURNED_WIDTH if is_turned else length)
    rows = min(lengths[-2], block // size // width, SHORT_SUM if sums_rows else total)
    whole = _GROUP_BYTES // math.gcd(_GROUP_BYTES, width * size)  # so many rows need no padding
    rows = rows // whole * whole or rows
    height = max(total // (_FEWEST_TILES * width), _FEWEST_SUMMED * sums_rows)
    height = max(min(height, SHORT_SUM) // rows, 1) * rows if sums_rows or is_turned else rows
    work = (sum(k.cost for k in kernels) + _MEMORY_COST * len(arrays)) * size
    grain = (_PIECE_WORK // work + total // _MOST_PIECES) // (height * width) + 1

    pairs = zip(launches, kernels, strict=True)
    params = [launch.operands[len(launch.operands) - k.params :] for launch, k in pairs]
    # Hoisting reads params from the scratch, and the terms of sums are gathered there.
    kept = {a for own, k in zip(params, kernels, strict=True) if k.hoisted for a in own}
    kept |= {a for a, axes in summed.items() if axes}
    in_place = [a not in kept and across[a] == ITEM_SIZES[x.stored] for a, x in enumerate(arrays)]
    moving = [a for a, own in enumerate(in_place) if own and (strides[-2][a] or total == length)]
    fused, run = 0, _run(width, size)
    saves_a_pass = streams or any(a >= first and arrays[a].stored == BFLOAT16 for a in moving)
    pays = run and total >= FEWEST_ELEMENTS and (saves_a_pass or len(moving) >= _FEWEST_FUSED)
    if fuser and pays and all(k.loop for k in kernels):
        stored = [x.stored if own else size == 8 for x, own in zip(arrays, in_place, strict=True)]
        stored += [size == 8] * sum(k.hoisted for k in kernels)
        calls = list(_calls(launches, first, len(arrays)))
        streamed = [a for a in moving if streams and a >= first]
        fetched = [a for a in moving if a not in streamed]
        fused = build_loop(fuser, Loop(size, calls, stored, fetched, streamed, run))

    words = [fused, run, size, len(lengths), first, len(outputs), len(launches), spares]
    words += height, rows, width, grain, streams, total * size > _CACHED_BYTES, *lengths
    partials, units = {}, {last: width, last - 1: height}
    for a, x in enumerate(arrays):
        if not (axes := summed.get(a)):
            words += x.stored, 0, in_place[a], *by_array[a]
            continue
        tiles = [-(-n // units.get(i, 1)) if i in axes else n for i, n in enumerate(lengths)]
        own = tuple(stride // ITEM_SIZES[x.stored] for stride in by_array[a])
        partials[a - first] = Partial(tuple(tiles), axes, own)
        words += size == 8, _ALONG_ROWS * (last in axes) + _DOWN_COLUMNS * (last - 1 in axes), 0
        words += (size * math.prod(tiles[i + 1 :]) for i in range(len(tiles)))
    for launch, kernel, taken in zip(launches, kernels, params, strict=True):
        is_uniform = not any(any(by_array[a]) for a in taken)
        words += launch.kernel, len(launch.operands) - kernel.variables, is_uniform
        words += *launch.operands, *(-1 if i is None else first + i for i in launch.outputs)
    return array.array("q", words).tobytes(), partials


def run_large(
    ufunc: np.ufunc,
    kernels: Sequence[int],
    arrays: Sequence[Any],
    name: str = "",
    fuser: Fuser | None = None,
) -> Any:
    """`ufunc(*arrays)`. `kernels` are the addresses of its float32 and float64 descriptors."""
    if _are_flat(arrays) or not _need_no_cast(arrays) or len(arrays) != ufunc.nin:
        return ufunc(*arrays)
    # The iterator broadcasts, and lays the results out as the ufunc would.
    iterator: Any = np.nditer([*arrays, *[None] * ufunc.nout], ["zerosize_ok"])
    views, results = iterator.itviews, iterator.operands[ufunc.nin :]
    if views[0].size:
        is_wide, layouts = arrays[0].itemsize == 8, (view.strides for view in views)
        words = _request(kernels[is_wide], name, fuser, ufunc.nin, views[0].shape, *layouts)
        addresses = array.array("Q", [view.ctypes.data for view in views])
        runtime().gen_ops_run_grid(words, addresses.tobytes(), 0)
    return results if len(results) > 1 else results[0]


@functools.lru_cache(256)
def _request(
    kernel: int, name: str, fuser: Fuser | None, count: int, shape: Shape, *strides: Shape
) -> bytes:
    arrays = [Strided(Descriptor.from_address(kernel).item_size == 8, each) for each in strides]
    launch = Launch(kernel, range(count), range(len(arrays) - count), name)
    return plan_grid(shape, arrays[:count], arrays[count:], [launch], fuser)[0]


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
