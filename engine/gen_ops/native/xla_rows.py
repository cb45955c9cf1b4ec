"""A row kernel as an XLA custom call."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core.arrays import Shape
from .rows import RowKernel

_STORED = {"float32": 0, "float64": 1, "bfloat16": 2, "float16": 3}  # as in `src/storage.h`
_LABEL = 6
_ADDRESSES = 4  # the first words of a request, which hold only in this process


def run_rows(
    kernel: RowKernel,
    call: Callable[..., Any],
    arrays: Sequence[jax.Array],
    labels: Container[int],
    types: Sequence[Any],
    axis: int,
    dtype: np.dtype[Any],
) -> list[jax.Array]:
    """The results in `types`, of a kernel of `dtype`. All have the same number of axes.

    `call` takes whether the rows are bundled, the types of the custom call's results, and then its
    operands and attributes.
    """

    def lined(values: Sequence[int]) -> Shape:
        return (*values[:axis], *values[axis + 1 :], values[axis])

    def describe(slot: int, stored: int, shape: Shape, item_size: int) -> tuple[int, ...]:
        strides = [item_size * math.prod(shape[i + 1 :]) for i in range(len(shape))]
        return slot, stored, len(shape), *lined(shape), *lined(strides)

    whole, operands, words = jnp.broadcast_shapes(*(x.shape for x in arrays)), [], list[int]()
    for i, x in enumerate(arrays):
        if i in labels:
            words += describe(i, _LABEL, x.shape, 8)
            # Without x64, the two halves of an int64 stand for it.
            operands.append(x if x.itemsize == 8 else jnp.stack([x, x >> 31], -1))
        else:
            operands.append(x if dtype.itemsize == 4 else x.astype(dtype))
            words += describe(i, _STORED[operands[-1].dtype.name], x.shape, operands[-1].itemsize)

    plan = kernel.plan(dtype.itemsize, lined(whole), *(lined(each.shape) for each in types))
    buffers: dict[int, jax.ShapeDtypeStruct] = {}
    for i, (shape, wanted) in enumerate(zip(plan.shapes, types, strict=True)):
        if shape is None:  # always 0
            words += -1, 0, 0
            continue
        *batch, length = (1,) * (len(whole) - len(shape)) + shape
        slot, shape = len(arrays) + len(buffers), (*batch[:axis], length, *batch[axis:])
        own = wanted.dtype if shape == wanted.shape and dtype.itemsize == 4 else dtype
        buffers[i] = jax.ShapeDtypeStruct(shape, own)
        words += describe(slot, _STORED[own.name], shape, own.itemsize)

    request = np.frombuffer(plan.request, np.int64).copy()
    request[:_ADDRESSES] = 0
    attributes = {"request": request, "tensors": np.array(words, np.int64)}
    found = call(plan.is_bundled, [*buffers.values()], *operands, **attributes)
    results = [jnp.zeros(each.shape, each.dtype) for each in types]
    for i, result in zip(buffers, found, strict=True):
        axes = [k for k, length in enumerate(types[i].shape) if length != result.shape[k]]
        results[i] = (result.sum(axes, keepdims=True) if axes else result).astype(types[i].dtype)
    return results
