"""What is timed: an op, a dtype and a size, with the same random arrays for every contender."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

ELEMENTWISE = (
    *("log", "sin", "sinh", "tanh", "sigmoid", "softplus"),
    *("silu", "gelu", "gelu_tanh", "mish", "logaddexp", "focal"),
)
ROW_WISE = ("softmax", "softmax_cross_entropy", "layer_norm")
OPS = ELEMENTWISE + ROW_WISE
DTYPES = ("float32", "float64")
POWERS = (10, 16, 20, 24)
ROW = 1024

# One repetition of the timed work. It returns its results, which are complete by then.
Step: TypeAlias = Callable[[], Sequence[Any]]


class Cell(NamedTuple):
    op: str
    dtype: str
    power: int  # of 2, the number of elements
    work: str = ""  # for a layer, one of `cpu_layers.WORKS`

    def __str__(self) -> str:
        return f"{self.op} {self.dtype} 2^{self.power} {self.work}".rstrip()


class Problem(NamedTuple):
    inputs: list[Any]
    data: list[Any]
    y_grad: Any
    grad_grads: list[Any]  # the head gradient of each input's gradient

    def converted(self, convert: Callable[[Any], Any]) -> Problem:
        inputs, data, grad_grads = (
            [convert(array) for array in arrays]
            for arrays in (self.inputs, self.data, self.grad_grads)
        )
        return Problem(inputs, data, convert(self.y_grad), grad_grads)


def problem(cell: Cell) -> Problem:
    shape = (2**cell.power // ROW, ROW) if cell.op in ROW_WISE else (2**cell.power,)
    x, other, y_grad, h, other_h = (a.reshape(shape) for a in _noise(cell.dtype, cell.power))
    match cell.op:
        case "log":
            return Problem([np.exp(x)], [], y_grad, [h])
        case "logaddexp":
            return Problem([x, other], [], y_grad, [h, other_h])
        case "focal":
            return Problem([x], [(other > 0).astype(cell.dtype)], y_grad, [h])
        case "softmax_cross_entropy":
            labels = np.random.default_rng(0).integers(ROW, size=len(x))
            return Problem([x], [labels], y_grad[:, 0].copy(), [h])
        case "layer_norm":
            weight, bias, *heads = np.random.default_rng(0).standard_normal((4, ROW), cell.dtype)
            return Problem([x, weight, bias], [], y_grad, [h, *heads])
    return Problem([x], [], y_grad, [h])


def passes(cell: Cell) -> float:
    """The least that a cell reads and writes, as a number of passes `g*x` of its size."""
    inputs, data, y_grad, _ = problem(cell._replace(power=min(cell.power, 16)))
    size, read = sum(x.size for x in inputs), sum(x.size for x in (*inputs, *data, y_grad))
    return (3 * read + 3 * size) / (3 * inputs[0].size)


@functools.lru_cache(maxsize=1)
def _noise(dtype: str, power: int) -> list[Any]:
    """Normal with deviation 2, so that both signs and the start of the tails are met."""
    generator = np.random.default_rng(power)
    return [2 * generator.standard_normal(2**power, dtype) for _ in range(5)]
