"""What the shared code needs to know about PyTorch."""

from __future__ import annotations

import os
import sys
from typing import Any

import torch
from torch import Tensor

from ..compiled import _load
from ..rule import _Arrays

_REGISTRY: Any = torch.library.Library("gen_ops", "FRAGMENT")


def _backend() -> str | None:
    return os.environ.get("GEN_OPS_BACKEND")


def _library(name: str) -> Any:
    return _load("tensors", name)


def _is_for_onnx() -> bool:
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def _runs_without_python() -> bool:
    """Whether the graph that is being recorded must hold only torch's own ops."""
    inductor = sys.modules.get("torch._inductor.virtualized")
    return _is_for_onnx() or (inductor is not None and inductor.V.aot_compilation is True)


def _widest(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type == "mps" else torch.float64


def _widen(x: Tensor) -> Tensor:
    # Many ONNX operators have no float64 kernel.
    keeps = x.is_floating_point() and x.itemsize >= 4 and _is_for_onnx()
    return x if keeps else x.to(_widest(x.device))


def _row_sum(x: Tensor) -> Tensor:
    return x.sum(-1, keepdim=True)


def _row_max(x: Tensor) -> Tensor:
    return x.amax(-1, keepdim=True) if x.shape[-1] else _row_sum(x) - torch.inf


_ARRAYS = _Arrays(
    torch,
    _widen,
    constant=lambda like, number: like.new_full((), number),
    astype=lambda x, dtype: x.to(dtype),
    places=lambda like, length: torch.arange(length, device=like.device),
    row_sum=_row_sum,
    row_max=_row_max,
)
