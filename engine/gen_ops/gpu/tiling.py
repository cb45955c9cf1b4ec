"""How one call's elements are shared among programs, from shapes and strides alone.

The axes of the whole fall into three groups. A program takes one index of the `outer` axes, and
walks a chunk of the `inner` ones in tiles of rows by `column`s. A gradient that is summed over the
inner axes stays in registers meanwhile. Each program then writes its own part of that sum, and a
second launch adds the parts up: there are no atomics, so the order is fixed.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

Strides: TypeAlias = tuple[int, ...]  # for each axis of the whole, 0 where the array is broadcast
GROUPS = ("outer", "inner", "column")

# Elements, or half as many where sums take registers. With fewer, a row's reductions dominate.
_PER_WARP = 512
_MANY_ARRAYS = 10
_WARPS = 4, 16  # in a program
_REGISTERS_A_WARP = 2048  # for each of its threads, if it had a multiprocessor to itself
_MOST_REGISTERS = 255
_FEW_STEPS, _LEAN = 150, 128  # those of a norm's gradients in float32, and registers that hold them
_BUSY_WARPS = 8192  # about as many as the largest GPUs hold at once
# Tiles in a chunk. With fewer the parts take too much memory, and with more they lose digits.
_STEPS = 16, 128


class Limits(NamedTuple):
    """In elements."""

    tile: int
    row: int  # a longer one does not fit in registers, and is read once for each pass
    block: int  # of such a row
    is_snug: bool = False  # whether tiles shrink to fit a small call, which a GPU would recompile

    def for_elements(self, arrays: int, are_entries: bool) -> Limits:
        """With many arrays, a thread has registers for one element of each. It gains nothing
        from more if they are the entries of vectors, since those are not neighbours in memory."""
        is_crowded = (arrays > _MANY_ARRAYS or are_entries) and not self.is_snug
        return self._replace(tile=self.tile // 8) if is_crowded else self


class Part(NamedTuple):
    """Where a launch writes one output. With `pieces` over 1, those are yet to be added up."""

    output: int
    strides: dict[str, int]
    pieces: int
    over_rows: bool  # whether the kernel sums it that way
    over_columns: bool


@dataclass(frozen=True)
class Tiling:
    sizes: dict[str, int]  # of each axis, named as in `inner0`, and of `chunk` and `block`
    operands: list[dict[str, int]]  # their strides, where those are not 0
    parts: list[Part]
    rows: int  # of a tile
    columns: int
    steps: int  # tiles in a chunk
    is_long: bool  # whether a program walks along its row

    def axes(self, group: str) -> list[str]:
        return [axis for axis in self.sizes if axis.startswith(group)]

    def size(self, group: str) -> int:
        return math.prod(self.sizes[axis] for axis in self.axes(group))

    @property
    def programs(self) -> int:
        return self.size("outer") * self.sizes["chunk"] * self.sizes["block"]

    def threads(self, steps: int, has_calls: bool) -> tuple[int, int | None]:
        """The warps of a program of so many steps, and a limit on a thread's registers."""
        elements, over_rows = self.rows * self.columns, any(p.over_rows for p in self.parts)
        if over_rows and steps <= _FEW_STEPS and not (has_calls or self.is_long):
            return _warps(elements, keeps_sums=False), _LEAN  # so that programs overlap their waits
        warps = _warps(elements, keeps_sums=over_rows or self.is_long)
        # With no stated limit, ptxas may spill around a call to save a register or two.
        return warps, min(_REGISTERS_A_WARP // warps, _MOST_REGISTERS) if has_calls else None

    @property
    def is_wide(self) -> bool:
        """Whether an index may pass 32 bits, that of a lane past the end included."""
        arrays = [*self.operands, *(part.strides for part in self.parts)]
        reaches = [sum(self.sizes[axis] * s for axis, s in each.items()) for each in arrays]
        return max(*reaches, self.size("inner"), self.size("column")) >= 2**30


def tilings(
    shape: Sequence[int],
    row_axes: Collection[int],
    operands: Sequence[Strides],
    outputs: Sequence[Strides],
    limits: Limits,
) -> Iterator[Tiling]:
    """One for each launch. Gradients that are summed over different rows cannot share one."""
    arrays = [*operands, *outputs]
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    fullest = min(arrays, key=lambda strides: sum(not strides[axis] for axis in axes))
    by_stride = sorted(axes, key=lambda axis: -fullest[axis])
    batch = _merged([axis for axis in by_stride if axis not in row_axes], shape, arrays)
    # A label counts along the row's axes in their own order.
    row = _merged([axis for axis in axes if axis in row_axes], shape, arrays)
    if not row_axes:
        batch, row = dict(list(batch.items())[:-1]), dict(list(batch.items())[-1:])
    summed = {i: {axis for axis in batch if not each[axis]} for i, each in enumerate(outputs)}
    while summed:
        inner = min(filter(None, summed.values()), key=len, default=set(batch))
        chosen = {
            i: outputs[i]
            for i, over in summed.items()
            if over in (inner, set()) or (over > inner and not any(outputs[i][a] for a in row))
        }
        summed = {i: over for i, over in summed.items() if i not in chosen}
        groups = [a for a in batch if a not in inner], [a for a in batch if a in inner], list(row)
        names = {
            axis: f"{name}{k}"
            for name, group in zip(GROUPS, groups, strict=True)
            for k, axis in enumerate(group)
        }
        sizes = {name: (batch | row)[axis] for axis, name in names.items()}
        named = [{n: each[a] for a, n in names.items() if each[a]} for each in arrays]
        written = {i: named[len(operands) + i] for i in chosen}
        yield _tiling(sizes, named[: len(operands)], written, bool(row_axes), limits)


def _merged(axes: Sequence[int], shape: Sequence[int], arrays: Sequence[Strides]) -> dict[int, int]:
    """The size of each run of axes that every array walks as one, by the run's last axis."""
    runs: dict[int, int] = {}
    for before, axis in zip([None, *axes], axes, strict=False):
        runs[axis] = shape[axis]
        if before is not None and all(s[before] == s[axis] * shape[axis] for s in arrays):
            runs[axis] *= runs.pop(before)
    return runs


def _tiling(
    sizes: dict[str, int],
    operands: list[dict[str, int]],
    outputs: dict[int, dict[str, int]],
    is_rowwise: bool,
    limits: Limits,
) -> Tiling:
    outer, inner, column = ([axis for axis in sizes if axis.startswith(g)] for g in GROUPS)
    others, height, length = (math.prod(map(sizes.__getitem__, g)) for g in (outer, inner, column))
    is_long = is_rowwise and length > limits.row
    columns = limits.block if is_long else power_of_two(length)
    if not is_rowwise and column:
        columns = min(columns, limits.tile) if inner or limits.is_snug else limits.tile
    rows = max(1, limits.tile // columns) if inner and not is_long else 1
    rows = min(rows, power_of_two(height)) if limits.is_snug else rows
    blocks, tiles, steps = 1 if is_rowwise else -(-length // columns), -(-height // rows), 1
    over_rows = {i for i, strides in outputs.items() if inner and inner[0] not in strides}
    if over_rows:
        steps = others * blocks * tiles * _warps(rows * columns, True) // _BUSY_WARPS
        steps = min(max(steps, _STEPS[0]), _STEPS[1], tiles)
    sizes = sizes | {"chunk": -(-tiles // steps), "block": blocks}

    def part(output: int, strides: dict[str, int]) -> Part:
        over_columns = bool(column) and strides.keys().isdisjoint(column)
        # What the kernel does not sum over becomes an axis of the parts, outside the output's own.
        apart = [
            *outer,
            *(["block"] if over_columns else column),
            *["chunk"] * (output in over_rows),
        ]
        size, count, strides = math.prod(sizes[axis] for axis in strides), 1, dict(strides)
        for axis in reversed(apart):
            if axis not in strides:
                strides[axis], count = size * count, count * sizes[axis]
        return Part(output, strides, count, output in over_rows, over_columns)

    parts = [part(*each) for each in outputs.items()]
    return Tiling(sizes, operands, parts, rows, columns, steps, is_long)


def power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _warps(elements: int, keeps_sums: bool) -> int:
    return min(max(elements * (1 + keeps_sums) // _PER_WARP, _WARPS[0]), _WARPS[1])
