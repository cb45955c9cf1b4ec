"""What keeps the stable forms whole on their way to ONNX."""

from __future__ import annotations

import math
import struct
from typing import Any

import torch
from torch import Tensor

from ..maths import _horner
from ..rule import _Function, _is_float32
from .maths import _MATHS


def _onnx_log1p(x: Tensor) -> Tensor:
    # This adds back what rounding 1 + x lost.
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return torch.log(rounded) + torch.where(lost.abs() < 1, lost, 0)


def _onnx_erfc(x: Tensor) -> Tensor:
    tail: Tensor = torch.exp(-x * x) * _MATHS.erfcx(x.abs())
    return torch.where(x.abs() < 0.5, 1 - _onnx_erf(x), torch.where(x < 0, 2 - tail, tail))


def _onnx_erf(x: Tensor) -> Tensor:
    orders = reversed(range(1, 11 if _is_float32(x) else 19))
    series = [(-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in orders]
    near = 2 / math.sqrt(math.pi) * (x + x * (x * x * _horner(series, x * x)))
    far = 1 - torch.exp(-x * x) * _MATHS.erfcx(x.abs())
    return torch.where(x.abs() < 1, near, torch.copysign(far, x))


def _onnx_hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    ratio = torch.where(small == large, 1, small / large)
    return large * torch.sqrt(1 + ratio * ratio)


def _onnx_atan2(y: Tensor, x: Tensor) -> Tensor:
    is_left = (x < 0) | (1 / x < 0)
    ratio = torch.where(y == 0, 0, torch.where(y.abs() == x.abs(), 1, (y / x).abs()))
    return torch.copysign(torch.where(is_left, math.pi - torch.atan(ratio), torch.atan(ratio)), y)


def _onnx_constant(like: Tensor, number: float) -> Tensor:
    """With one axis. A float64 is put together from float32 parts, which the optimiser folds."""
    if _is_float32(like):
        return like.new_full((1,), number)
    rest, exponent = math.frexp(number)
    total = like.new_zeros(1)
    while rest:
        [part] = struct.unpack("f", struct.pack("f", rest))
        total, rest = total + like.new_full((1,), part), rest - part
    while step := max(-100, min(exponent, 100)):
        total, exponent = total * like.new_full((1,), 2.0**step), exponent - step
    return total


# The exporter lacks these, or writes them as their definitions: log(1 + x), 1 - erf(x) and so on.
_ONNX_SPELLINGS: dict[Any, _Function] = {
    torch.log1p: _onnx_log1p,
    torch.erf: _onnx_erf,
    torch.erfc: _onnx_erfc,
    torch.special.erfcx: _MATHS.erfcx,
    torch.atan2: _onnx_atan2,
    torch.exp2: lambda x: torch.pow(2.0, x),
    torch.trunc: lambda x: torch.where(x < 0, x.ceil(), x.floor()),
    torch.hypot: _onnx_hypot,
    torch.log2: lambda x: torch.log(x) / math.log(2),
    torch.log10: lambda x: torch.log(x) / math.log(10),
    torch.copysign: lambda a, b: torch.where((b < 0) | (1 / b < 0), -a.abs(), a.abs()),
}


class _ForOnnx(torch.overrides.TorchFunctionMode):
    """The exporter also rounds a Python number to float32, and its optimiser drops `+ 1e-9` and
    `* 1.000001`. Both leave a tensor of one element alone, so each constant becomes one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _ONNX_SPELLINGS:
            with self:
                return _ONNX_SPELLINGS[func](*args)
        like = next((x for x in args if isinstance(x, Tensor) and x.is_floating_point()), None)
        if like is None or torch._C._is_tracing():  # the older exporter does neither
            return func(*args, **kwargs or {})

        def exact(x: Any) -> Any:
            if not isinstance(x, float) or not math.isfinite(x) or x in (0, 0.5, 1, 2, -1):
                return x
            return _onnx_constant(like, x)

        if func is Tensor.new_full:
            return constant if isinstance(constant := exact(args[2]), Tensor) else func(*args)
        return func(*map(exact, args), **kwargs or {})
