"""Where an op's kernels come from: compiled C, or NumPy."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Protocol, TypeAlias

import numpy as np

from ..core.arrays import has_nan, quietly
from .definition import Definition

# Called like a ufunc, with `(*heads, *variables)` of one dtype. It gives each of its partials times
# the heads, exactly 0 where a head is: one array, or a tuple if there are several.
Kernel: TypeAlias = Callable[..., Any]
BACKENDS = ("c", "numpy")


class Backend(Protocol):
    name: str

    def kernel(self, name: str, heads: int) -> Kernel: ...

    def has_kernel(self, name: str) -> bool:
        """For those that only save time, which NumPy and packages from earlier releases lack."""

    def row_kernel(self, name: str) -> Kernel:
        """A stage of a row-wise op, called as `gen_ops.native.rows.RowKernel` is."""

    def small_kernel(self, name: str, heads: int) -> Kernel:
        """What `kernel` gives, without the bookkeeping that pays only for large arrays."""


class NumpyBackend:
    name = "numpy"

    def __init__(self, definition: Definition) -> None:
        self._kernels = definition.files.numpy_ops._KERNELS[definition.name]

    def kernel(self, name: str, heads: int) -> Kernel:
        return with_heads(self._kernels[name], heads)

    small_kernel = kernel

    def has_kernel(self, name: str) -> bool:
        return name in self._kernels

    def row_kernel(self, name: str) -> Kernel:
        kernel: Kernel = self._kernels[name]
        return kernel


class NativeBackend:
    name = "c"

    def __init__(self, definition: Definition) -> None:
        self._library = import_module("gen_ops.native").load(
            definition.source, definition.files.read
        )

    def kernel(self, name: str, heads: int) -> Kernel:
        kernel: Kernel = self._library.kernel(name, heads)
        return kernel

    def small_kernel(self, name: str, heads: int) -> Kernel:
        kernel: Kernel = self._library.ufunc(name, heads)
        return kernel

    def has_kernel(self, name: str) -> bool:
        return bool(self._library.has_kernel(name))

    def row_kernel(self, name: str) -> Kernel:
        kernel: Kernel = self._library.row_kernel(name).__call__  # a method is called sooner
        return kernel


def with_heads(partials: Callable[..., Sequence[Any]], count: int) -> Kernel:
    """A kernel from a function of the variables that gives fresh arrays."""

    def kernel(*arrays: Any) -> Any:
        results = [_times(slope, arrays[:count]) for slope in partials(*arrays[count:])]
        return tuple(results) if len(results) > 1 else results[0]

    return kernel


def _times(slope: Any, heads: Sequence[Any]) -> Any:
    slope = np.asarray(slope)
    for head in heads:
        fits = head.shape in (slope.shape, ())
        slope = np.asarray(quietly().run(np.multiply, slope, head, out=slope if fits else None))
    if heads and has_nan(slope):
        for head in heads:
            np.copyto(slope, 0, where=head == 0)
    return slope if slope.ndim else slope[()]


def check_backend(name: str, origin: str) -> None:
    if name not in BACKENDS:
        raise ValueError(f'{origin} is "c" or "numpy", not {name!r}')


def choose_backend(definition: Definition, forced: str | None) -> Backend:
    """C if it can be had. A backend that was asked for by name is never replaced."""
    if forced is None and (forced := os.environ.get("GEN_OPS_BACKEND", "").strip().lower()):
        check_backend(forced, "GEN_OPS_BACKEND")
    if forced == "numpy":
        return NumpyBackend(definition)
    if not definition.files.source(definition.name):
        if forced:
            raise RuntimeError(
                f'{definition.name} has no C kernels: add "c" to the targets in ops.toml and run '
                "gen-ops"
            )
        return NumpyBackend(definition)
    try:
        return NativeBackend(definition)
    except import_module("gen_ops.native").Unavailable as reason:
        if forced:
            raise
        if _first_fallback.acquire(blocking=False):
            warnings.warn(
                f"gen-ops is using its slower NumPy kernels: {reason}. "
                "Set GEN_OPS_BACKEND=numpy to choose them without this warning.",
                RuntimeWarning,
                stacklevel=1,
            )
        return NumpyBackend(definition)


_first_fallback = threading.Lock()  # taken once and never released
