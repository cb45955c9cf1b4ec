"""The primitives that PyTorch or Inductor lacks or gets wrong."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..maths import _Maths
from .arrays import _ARRAYS, _is_for_onnx, _widen

_MATHS = _Maths(_ARRAYS, torch.log1p, torch.lgamma, torch.special.i1e)
_sigmoid, _softplus, _atanh = _MATHS.sigmoid, _MATHS.softplus, _MATHS.atanh
_cosh, _sinh, _gamma, _polygamma = _MATHS.cosh, _MATHS.sinh, _MATHS.gamma, _MATHS.polygamma


def _isnan(x: Tensor) -> Tensor:
    # Inductor's tests one element at a time.
    return torch.isnan(x) if _is_for_onnx() else x != x


def _sign(x: Tensor) -> Tensor:
    return torch.where(_isnan(x), x, torch.sign(x))


def _acosh(x: Tensor) -> Tensor:
    # Inductor's squares x, and so overflows.
    return torch.where(x > 1e9, torch.log(x) + math.log(2), torch.acosh(x))


def _mod(a: Tensor, b: Tensor) -> Tensor:
    # `torch.remainder` rounds a product when compiled, and is NaN where a / b overflows.
    rest = torch.fmod(_widen(a), _widen(b)).to(a.dtype)
    return torch.where((rest != 0) & ((rest < 0) != (b < 0)), rest + b, rest)


def _cbrt(x: Tensor) -> Tensor:
    root = torch.copysign(x.abs() ** (1 / 3), x)
    # One Newton step, since the error from rounding 1/3 grows with log(x).
    return torch.where(torch.isfinite(x) & (x != 0), root + (x / (root * root) - root) / 3, x)


def _expm1(x: Tensor) -> Tensor:
    if not _may_be_compiled(x):
        return torch.expm1(x)
    # Inductor computes exp(x) - 1.
    return torch.where(x.abs() < 1, torch.tanh(x / 2) * (torch.exp(x) + 1), torch.exp(x) - 1)


def _erf(x: Tensor) -> Tensor:
    # Inductor's float32 erf has no correct digits near 0.
    return torch.erf(_widen(x)).to(x.dtype) if _may_be_compiled(x) else torch.erf(x)


def _may_be_compiled(x: Tensor) -> bool:
    return type(x) is not Tensor or torch.compiler.is_compiling() or torch._C._is_tracing()
