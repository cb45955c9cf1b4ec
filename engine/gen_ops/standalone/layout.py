"""How the arguments of an op line up. A kernel wants the row as its last axis."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

_Shape = tuple[int, ...]
_Axis = int | Sequence[int]


class _RangeError(IndexError, ValueError):
    """An axis or a label that is out of range."""


class _ShapeError(ValueError, RuntimeError):
    """NumPy raises the first for shapes that do not fit, and PyTorch the second."""


def _axes_of(name: str, axis: Any) -> tuple[int, ...]:
    try:
        axes = tuple(map(operator.index, axis if isinstance(axis, tuple | list) else [axis]))
    except TypeError:
        raise TypeError(f"{name}: axis is an int or a tuple of ints, not {axis!r}") from None
    if not axes:
        raise ValueError(f"{name} works along an axis, but the tuple of axes is empty")
    return axes


def _broadcast(*shapes: _Shape) -> _Shape:
    sizes = []
    for column in itertools.zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1):
        sizes.append(next((size for size in column if size != 1), 1))
        if any(size != 1 and size != sizes[-1] for size in column):
            raise ValueError
    return tuple(sizes[::-1])


class _Layout:
    """For one call's shapes. Its lists have an entry for each variable, then for each result.

    `spread_by` has for each result the variables that it reads outside any reduction. An
    elementwise op has no `axes`.
    """

    def __init__(
        self,
        name: str,
        variables: Sequence[str],
        shapes: Sequence[_Shape],
        axes: Sequence[int],
        labels: Sequence[int],
        first_param: int,
        spread_by: Sequence[Sequence[int]],
        broadcast: Callable[..., Any] = _broadcast,
    ) -> None:
        self.ndim = ndim = max(len(shape) for i, shape in enumerate(shapes) if i not in labels)
        self.axes = along = self._checked(name, axes)
        self.others = [i for i in range(ndim) if i not in along]
        self.is_last = along == (ndim - 1,)
        self.dropped = [i in labels for i in range(len(shapes))]  # it lacks the row's axes
        # With every axis of the whole, some of them of length 1.
        self.padded = [self._padded(*pair) for pair in zip(shapes, self.dropped, strict=True)]
        try:
            if any(len(shapes[i]) > len(self.others) for i in labels):
                raise ValueError
            self.whole: _Shape = tuple(broadcast(*self.padded))
        except (RuntimeError, ValueError):
            listed = ", ".join(f"{v} {tuple(s)}" for v, s in zip(variables, shapes, strict=True))
            message = (
                f"do not fit with axis={along if along[1:] else along[0]}: {listed}. A 1-D argument"
                " lies along a single axis, and a label has the shape without the row's axes"
                if along
                else f"do not broadcast: {listed}"
            )
            raise _ShapeError(f"{name}: these shapes {message}") from None
        for variable, shape in zip(variables[first_param:], self.padded[first_param:], strict=True):
            if any(shape[i] != 1 for i in along):
                raise ValueError(
                    f"{name}: the param {variable} is one number a row, but it varies along the "
                    "axis: give that axis length 1, or declare it under `data`"
                )
        self.row = tuple(self.whole[i] for i in along)
        batch, length = tuple(self.whole[i] for i in self.others), math.prod(self.row)
        self.shape, self.shapes = (*batch, length), list(shapes)
        for reads in spread_by:
            sizes = (self.padded[k][i] for k in reads if shapes[k] for i in along)
            spreads = not along or any(size != 1 or length == 1 for size in sizes)
            spreads = spreads or (bool(reads) and length == 0)
            self.dropped.append(not spreads)
            self.shapes.append(self.whole if spreads else batch)
            self.padded.append(self._padded(self.shapes[-1], not spreads))

    def _checked(self, name: str, axes: Sequence[int]) -> tuple[int, ...]:
        if axes and not self.ndim:
            raise _RangeError(f"{name} works along an axis, but its arguments are single numbers")
        for axis in axes:
            if not -self.ndim <= axis < self.ndim:
                raise _RangeError(
                    f"{name}: axis {axis} is out of bounds for {self.ndim} dimensions"
                )
        along = tuple(sorted({axis % self.ndim for axis in axes}))
        if len(along) < len(axes):
            raise ValueError(f"{name}: axis={tuple(axes)} names an axis twice")
        return along

    def places(self, ndim: int, dropped: bool) -> Sequence[int]:
        """The axes of the whole that an argument's or a result's own axes are."""
        lies_along = ndim == len(self.axes) == 1
        among = self.others if dropped else self.axes if lies_along else range(self.ndim)
        return among[len(among) - ndim :]

    def places_of(self, position: int) -> Sequence[int]:
        return self.places(len(self.shapes[position]), self.dropped[position])

    def _padded(self, shape: _Shape, dropped: bool) -> _Shape:
        sizes = dict(zip(self.places(len(shape), dropped), shape, strict=False))
        return tuple(sizes.get(i, 1) for i in range(self.ndim))

    def line_up(self, xp: Any, position: int, array: Any) -> Any:
        """With the row as its last axis. It is a view, unless several axes cannot be merged."""
        if self.dropped[position]:
            return array[..., None]
        if self.is_last or array.ndim <= (len(self.axes) == 1):
            return array
        ends, padded = tuple(range(-len(self.axes), 0)), self.padded[position]
        moved = xp.moveaxis(array.reshape(padded), self.axes, ends)
        if len(ends) == 1:
            return moved
        batch = tuple(padded[i] for i in self.others)
        if all(padded[i] == 1 for i in self.axes):
            return moved.reshape((*batch, 1))
        return xp.broadcast_to(moved, batch + self.row).reshape((*batch, self.shape[-1]))

    def runs(self, position: int) -> _Shape:
        """The row's lengths, with 1 for the last axes along which an argument is broadcast."""
        own = [self.padded[position][i] for i in self.axes]
        kept = max((k + 1 for k, size in enumerate(own) if size != 1), default=0)
        return (*self.row[:kept], *own[kept:])

    def put_back(self, xp: Any, position: int, array: Any) -> Any:
        """A kernel's result with its row in place, or without one if it is one number a row."""
        if self.dropped[position]:
            return array[..., 0]
        if self.is_last:
            return array
        row = self.row if array.shape[-1] == self.shape[-1] else self.runs(position)
        rows = array.reshape((*array.shape[:-1], *row))
        return xp.moveaxis(rows, tuple(range(-len(self.axes), 0)), self.axes)
