"""What a kernel's names mean in Triton's interpreter, so that it rounds as a GPU does.

The interpreter keeps each block as a NumPy array, in `handle.data`.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl


def _kernel(function: Callable[..., None]) -> Any:
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = True
        return triton.jit(function)


def _on_blocks(function: Callable[..., Any], condition: Any, *values: Any) -> Any:
    """A function of one element, which changes its first values where the condition holds."""
    results = function(bool(condition.handle.data.any()), *values)
    if not isinstance(results, tuple):
        return tl.where(condition, results, values[0])
    return [tl.where(condition, new, old) for new, old in zip(results, values, strict=False)]


def _halves(x: Any) -> tuple[Any, Any]:
    high = ((x.view(np.uint64) + (1 << 26)) >> 27 << 27).view(np.float64)
    return high, x - high


def _fma(x: Any, y: Any, z: Any) -> Any:
    """Its own rounds twice."""
    result = x * y + z
    a, b, c = (each.handle.data.astype(np.float64) for each in (x, y, z))
    product = a * b
    total = product + c
    if x.dtype == tl.float64:
        (a1, a2), (b1, b2), taken = _halves(a), _halves(b), total - product
        lost = a1 * b1 - product + a1 * b2 + a2 * b1 + a2 * b2
        lost = lost + ((product - (total - taken)) + (c - taken))
        total = np.where(np.isfinite(lost) & (lost != 0), total + lost, total)
    result.handle.data = total.astype(result.handle.data.dtype)
    return result


def _narrow(value: Any, pointer: Any) -> Any:
    """Its own cuts off what bfloat16 cannot hold."""
    result = value.to(pointer.dtype.element_ty)
    if result.dtype == tl.bfloat16:
        result.handle.data = torch.tensor(value.handle.data).bfloat16().view(torch.uint16).numpy()
    return result


def _check(condition: Any, message: str) -> None:
    if not condition.handle.data.all():
        raise IndexError(message)


def _range(*bounds: Any) -> range:
    """Triton 3.6 fails to do this with NumPy 2.4."""
    return range(*(x.handle.data.item() if isinstance(x, tl.tensor) else x for x in bounds))


def _reduce(combine: Any, block: Any, axis: int | None, **options: Any) -> Any:
    """`tl.sum` and `tl.max` run there only if TRITON_INTERPRET was set before the import."""
    if axis == 0:  # NumPy adds in pairs only along neighbours
        block.handle.data = np.asfortranarray(block.handle.data)
    return tl.reduce(block, axis, combine, **options)


NAMES = {
    "SCALAR": (1, 1),
    "kernel": _kernel,
    "branch": lambda function: functools.partial(_on_blocks, function),
    "out_of_line": lambda function: function,
    "each": operator.call,
    "fma": _fma,
    "fmod": lambda a, b: a % b,
    "narrow": _narrow,
    "check": _check,
    "range": _range,
    "barrier": lambda: None,
    "add_up": functools.partial(_reduce, tl.standard._sum_combine),
    "largest": functools.partial(_reduce, tl.standard._elementwise_max),
}
