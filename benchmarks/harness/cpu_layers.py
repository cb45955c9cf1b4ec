"""The layers that are timed: their arrays, and how each calls the ops of `layers.toml`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .cells import Cell, Problem

LAYERS = (
    *("swiglu", "swiglu_of_halves", "dyt", "rope", "rms_norm", "layer_norm"),
    *("layer_norm_on_axis_1", "cross_entropy", "capped_cross_entropy"),
)
DTYPES = ("float32", "bfloat16")
POWERS = (18, 23)  # 1 MB an array, which stays in the cache, and 32 MB, which does not
WORKS = ("step", "penalty")
SMALL_CALL = Cell("mish", "float32", 3, "step")
WIDTH, HEAD, CHANNELS = 2048, 128, 256


def halves(x: Any) -> tuple[Any, Any]:
    half = x.shape[-1] // 2
    return x.chunk(2, -1) if hasattr(x, "chunk") else (x[..., :half], x[..., half:])


def generated(name: str, ops: Any, xp: Any) -> Callable[..., Any]:
    """From `torch_ops` and `torch`, or from `jax_ops` and `jax.numpy`."""
    return {
        "swiglu_of_halves": lambda x: ops.swiglu(*halves(x)),
        "rope": lambda x, c, s: xp.concatenate(ops.rope(*halves(x), c, s), -1),
        "layer_norm_on_axis_1": functools.partial(ops.layer_norm, axis=1),
    }.get(name) or getattr(ops, name)


def problem(cell: Cell) -> Problem:
    """In float32, but for the labels."""
    rng, size = np.random.default_rng(0), 2**cell.power
    x, other, y_grad = _noise(size).reshape(3, -1, min(size, WIDTH))
    weight, bias = rng.standard_normal((2, WIDTH), "float32")
    inputs, data = [x], []
    match cell.op:
        case "swiglu":
            inputs = [x, other]
        case "swiglu_of_halves":
            y_grad = halves(y_grad)[0].copy()
        case "dyt":
            inputs = [x, np.float32([0.5]), weight]
        case "rope":
            x, y_grad = (a.reshape(len(a), -1, HEAD) for a in (x, y_grad))
            angle = other[:, None, : HEAD // 2]
            inputs, data = [x], [np.cos(angle), np.sin(angle)]
        case "rms_norm":
            inputs = [x, weight]
        case "layer_norm":
            inputs = [x, weight, bias]
        case "layer_norm_on_axis_1":
            x, y_grad = (a.reshape(-1, CHANNELS, 32, 32) for a in (x, y_grad))
            inputs = [x, weight[:CHANNELS], bias[:CHANNELS]]
        case "cross_entropy" | "capped_cross_entropy":
            data, y_grad = [rng.integers(WIDTH, size=len(x))], y_grad[:, 0].copy()
    return Problem(inputs, data, y_grad, [])


def passes(cell: Cell) -> float:
    """The least that a cell reads and writes, as a number of passes `g*x` of its size."""
    inputs, data, y_grad, _ = problem(cell._replace(power=min(cell.power, POWERS[0])))
    size, read = sum(x.size for x in inputs), sum(x.size for x in (*inputs, *data, y_grad))
    first = inputs[0].size
    # A penalty writes only the first input's gradient, and reads it again for the others.
    rest = read + 2 * first + size + y_grad.size if cell.work == "penalty" else size
    return (2 * read + rest) / (3 * first)


@functools.lru_cache(maxsize=1)
def _noise(size: int) -> Any:
    return np.random.default_rng(size).standard_normal(3 * size, "float32")
