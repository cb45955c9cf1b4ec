"""Where an op's kernels come from: compiled C, or NumPy."""

from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..core.arrays import has_nan, quietly
from .definition import Definition

# Called like a ufunc, with `(*heads, *variables)` of one dtype. It gives each of its partials times
# the heads, exactly 0 where a head is: one array, or a tuple if there are several.
Kernel: TypeAlias = Callable[..., Any]
BACKENDS = ("c", "numpy")


class Backend(NamedTuple):
    name: str
    kernel: Callable[[str, int], Kernel]  # by its name and its number of heads
    small_kernel: Callable[[str, int], Kernel]  # without the bookkeeping that suits large arrays
    row_kernel: Callable[[str], Kernel]  # called as `gen_ops.native.rows.RowKernel` is
    # For those that only save time, which NumPy and packages from earlier releases lack.
    has_kernel: Callable[[str], bool]


def _numpy_backend(definition: Definition) -> Backend:
    kernels = definition.files.numpy_ops._KERNELS[definition.name]

    def kernel(name: str, heads: int) -> Kernel:
        return with_heads(kernels[name], heads)

    return Backend("numpy", kernel, kernel, kernels.__getitem__, kernels.__contains__)


def _native_backend(definition: Definition) -> Backend:
    library = import_module("gen_ops.native").load(definition.source, definition.files.read)

    def row_kernel(name: str) -> Any:
        return library.row_kernel(name).__call__  # a method is called sooner

    return Backend("c", library.kernel, library.ufunc, row_kernel, library.has_kernel)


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
        if forced == "triton":  # which is for `torch_ops` alone
            forced = None
        else:
            check_backend(forced, "GEN_OPS_BACKEND")
    if forced == "numpy":
        return _numpy_backend(definition)
    if not definition.files.source(definition.name):
        if forced:
            raise RuntimeError(
                f'{definition.name} has no C kernels: add "c" to the targets in ops.toml and run '
                "gen-ops"
            )
        return _numpy_backend(definition)
    try:
        return _native_backend(definition)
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
        return _numpy_backend(definition)


_first_fallback = threading.Lock()  # taken once and never released
