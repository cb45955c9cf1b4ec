"""Plain NumPy helpers: what counts as a real array, and arithmetic that never warns."""

from __future__ import annotations

import contextvars
import math
import threading
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Shape: TypeAlias = tuple[int, ...]

FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
PYTHON_NUMBERS = frozenset({float, int, bool})
_FLOATS = {"e": FLOAT16, "f": FLOAT32, "d": FLOAT64}
# Terms added one after another lose about a rounding each, so longer sums go in groups.
SHORT_SUM, _GROUP = 64, 16

_quiet = contextvars.Context()
_quiet.run(np.seterr, all="ignore")
# `quietly().run(f, *args)` is `f(*args)` under `np.errstate(all="ignore")`, at a tenth of its cost.
quietly = _quiet.copy
_entering = threading.Lock()  # two threads cannot be in one context


def configure_arithmetic(configure: Callable[[], object]) -> None:
    """Make a NumPy setting hold for the engine's own arithmetic, and for nothing else."""
    with _entering:
        _quiet.run(configure)


def float_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype in which an array of `dtype` is differentiated."""
    if dtype.char in _FLOATS:
        return _FLOATS[dtype.char]
    if dtype.kind in "biu":
        return FLOAT64
    raise TypeError(
        f"gen-ops works on real numbers (float16, float32, float64 or integers), not {dtype.name}"
    )


def real_array(value: object) -> Array:
    """`value` as an array of floats, integers or booleans, copied only if need be."""
    if type(value) is not np.ndarray:
        if hasattr(value, "filled") and np.ma.is_masked(value):
            raise TypeError("the mask of a masked array would be lost; pass array.filled(np.nan)")
        if hasattr(value, "toarray"):
            raise TypeError("a dense array is needed here, not a sparse one; pass array.toarray()")
    array = np.asarray(value)
    dtype = float_dtype(array.dtype)
    return array.astype(dtype, copy=False) if array.dtype.kind == "f" else array


def filled(value: float, shape: Shape, dtype: np.dtype[Any]) -> Array:
    """A constant array that takes no memory."""
    return np.ndarray(shape, dtype, np.array(value, dtype), strides=(0,) * len(shape))


def broadcasts_to(small: Shape, large: Shape) -> bool:
    sizes = zip(reversed(small), reversed(large), strict=False)
    return len(small) <= len(large) and all(a in (1, b) for a, b in sizes)


def summed(array: Any, axes: Shape) -> Any:
    """The sum, with `axes` kept at length 1. Its error grows only with the log of its length."""
    # NumPy adds in pairs only along memory, and otherwise keeps a running total.
    is_along_memory = array.flags.c_contiguous and min(axes, default=0) == array.ndim - len(axes)
    if is_along_memory or math.prod([array.shape[i] for i in axes]) <= SHORT_SUM:
        return quietly().run(np.add.reduce, array, axes, keepdims=True)
    axis = max(axes, key=array.shape.__getitem__)
    terms = array.swapaxes(0, axis)
    group = min(_GROUP, len(terms))
    count, extra = divmod(len(terms), group)
    sums = quietly().run(np.add.reduce, terms[extra:].reshape(group, count, *terms.shape[1:]))
    if extra:
        quietly().run(np.add, sums[:1], quietly().run(np.add.reduce, terms[:extra]), out=sums[:1])
    return summed(sums.swapaxes(0, axis), axes)


def has_nan(array: Any) -> bool:
    if 0 < array.size <= 4096:  # `argmax` finds a NaN, at half the cost of calling ufuncs
        return math.isnan(array.item(array.argmax()))
    return bool(np.isnan(array).any())
