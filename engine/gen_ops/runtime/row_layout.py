"""How the arguments of a row-wise op line up: every kernel wants the row as its last axis."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core.arrays import Shape
from ..core.tensor import Tensor, is_differentiated
from .definition import Definition

_INT64, _UINT64 = np.dtype(np.int64), np.dtype(np.uint64)


class Layout(NamedTuple):
    shape: Shape  # that the operands broadcast to
    # For each argument that is not ready: its position, a shape to give it, an order of its axes.
    moves: tuple[tuple[int, Shape, Shape], ...]
    shapes: tuple[Shape, ...]  # of the arguments once moved
    restore: Shape | None  # the order of axes that puts a result's row back
    numbers: tuple[int, ...]  # the positions of the arguments that have no axes


def lay_out(
    op: str,
    names: tuple[str, ...],
    shapes: tuple[Shape, ...],
    labels: tuple[int, ...],
    first_param: int,
    axis: int,
) -> Layout:
    ndim = max(len(shape) for i, shape in enumerate(shapes) if i not in labels)
    if not ndim:
        raise ValueError(f"{op} works along an axis, but its arguments are single numbers")
    axis = normalize_axis_index(axis, ndim, op)
    order = (*range(axis), *range(axis + 1, ndim), axis)
    moves = []
    moved = list(shapes)
    for position, shape in enumerate(shapes):
        if position in labels:
            moved[position] = (*shape, 1)
        elif len(shape) > 1 and axis != ndim - 1:
            padded = (1,) * (ndim - len(shape)) + shape
            moves.append((position, padded, order))
            moved[position] = tuple(padded[i] for i in order)
    try:
        full = np.broadcast_shapes(*moved)
    except ValueError:
        full = ()
    if len(full) != ndim:
        listed = ", ".join(f"{name} {shape}" for name, shape in zip(names, shapes, strict=True))
        raise ValueError(
            f"{op}: these shapes do not fit with axis={axis}: {listed}. A 1-D argument lies along "
            "the axis, and a label has the shape without it"
        )
    for name, shape in zip(names[first_param:], moved[first_param:], strict=True):
        if shape[-1:] not in ((), (1,)):
            raise ValueError(
                f"{op}: the param {name} is one number a row, but it varies along the axis: "
                "give that axis length 1, or declare it under `data`"
            )
    restore = None if axis == ndim - 1 else tuple(map(order.index, range(ndim)))
    numbers = tuple(i for i, shape in enumerate(shapes) if not shape)
    return Layout(full, tuple(moves), tuple(moved), restore, numbers)


def integers(definition: Definition, position: int, label: object) -> Any:
    """A copy of a label as int64."""
    given = label._data if isinstance(label, Tensor) else np.asarray(label)
    if given.dtype.kind in "iu" or not given.size:
        return given.astype(_INT64)
    name = f"{definition.name}: {definition.variables[position]}"
    if is_differentiated(label):
        raise TypeError(f"{name} gets no gradient, but it is being differentiated: detach it")
    # A Tensor has no integer dtype to be given in.
    if isinstance(label, Tensor) and np.all(given == np.floor(given)):
        return np.clip(given.astype(float), -(2.0**62), 2.0**62).astype(np.int64)
    raise TypeError(f"{name} indexes a row, so it must hold integers, not {given.dtype}")


def check_label(definition: Definition, position: int, label: Any, length: int) -> None:
    unsigned = label.view(_UINT64)  # so that a negative label is too large as well
    if label.size and unsigned.item(worst := unsigned.argmax()) >= length:
        name = f"{definition.name}: {definition.variables[position]}"
        raise LabelError(
            f"{name} = {label.flat[worst]} is out of range for rows of length {length}"
        )


class LabelError(IndexError, ValueError):
    """A label that is not a place in the row."""
