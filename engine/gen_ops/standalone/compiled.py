"""The compiled kernels, where the file lies in its package and gen-ops is installed."""

from __future__ import annotations

import functools
import importlib
import os
import warnings
from typing import Any


def _read_package() -> Any:
    try:
        snapshot = importlib.import_module("gen_ops.snapshot")
    except ImportError:
        return None
    return snapshot.Snapshot.of(__spec__) if __package__ else None


_FILES = _read_package()  # now, since the package may be generated anew before the first call


def _has_sources() -> bool:
    return bool(_FILES) and os.environ.get("GEN_OPS_BACKEND") != "numpy"


@functools.cache
def _load(binding: str, name: str) -> Any:
    """The op's kernels through that module of `gen_ops.native`, or None if there are none."""
    if not _has_sources() or not (source := _FILES.source(name)):
        return None
    native = importlib.import_module("gen_ops.native")
    try:
        kernels = importlib.import_module(f"gen_ops.native.{binding}").Kernels
        return kernels(native.load(source, _FILES.read))
    except (ImportError, native.Unavailable) as reason:
        warnings.warn(f"{__name__} runs without compiled kernels: {reason}", stacklevel=1)
        return None
