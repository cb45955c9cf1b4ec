"""The compiled kernels of one generated C file."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from .compiler import Sources, Unavailable
from .fused import Fuser
from .grid import Descriptor, Version1, run_large
from .numpy_api import make_ufunc
from .prebuilt import is_ready_built, loader
from .rows import RowKernel
from .runtime import address, recycling, runtime, usable_cpus

LEAST_COST = (
    20  # below this, a compiler gains more by fusing a kernel's steps with their neighbours
)
PARTS = [("-DGEN_OPS_WITHOUT_CHAINS",), ("-DGEN_OPS_ONLY_CHAINS",)]  # a library for each
_MAX_OPERANDS = 64  # of a ufunc
_RECYCLED_BYTES = 1 << 17  # malloc keeps smaller blocks by itself


_copies: dict[int, ctypes.Array[Descriptor]] = {}  # ufuncs keep their addresses for good


def _upgraded(shared: ctypes.CDLL, symbol: str) -> ctypes.Array[Descriptor]:
    pair = (Version1 * 2).in_dll(shared, symbol)
    copies = (
        Descriptor(*(getattr(old, name) for name, *_ in old._fields_), heads=2) for old in pair
    )
    return _copies.setdefault(ctypes.addressof(pair), (Descriptor * 2)(*copies))


def _find(shared: ctypes.CDLL, name: str) -> ctypes.Array[Descriptor] | None:
    if hasattr(shared, symbol := f"gen_ops_v2_{name}"):
        return (Descriptor * 2).in_dll(shared, symbol)
    return _upgraded(shared, symbol) if hasattr(shared, symbol := f"gen_ops_v1_{name}") else None


class Library:
    def __init__(self, path: Path, read: Callable[[Path], bytes] = Path.read_bytes) -> None:
        self._path = path
        self._sources = Sources.read(path, read=read)
        self._load = loader(self._sources, PARTS[0])
        runtime()
        self._ufuncs: dict[tuple[str, int], np.ufunc] = {}
        self.shared = self._load(self._sources, PARTS[0])
        # A package that came ready built never starts a compiler.
        self.fuser = None if is_ready_built(self._sources, PARTS[0]) else Fuser(self._sources)

    @property
    def name(self) -> str:
        """That of the op."""
        return self._path.stem

    @functools.cached_property
    def digest(self) -> str:
        """Of its sources, so it is the same on any machine."""
        return hashlib.sha256(b"".join(self._sources.texts.values())).hexdigest()

    def descriptors(self, name: str) -> ctypes.Array[Descriptor]:
        """The float32 and the float64 kernel, as `gen_ops_run` takes them."""
        if found := _find(self.shared, name) or _find(self._deferred, name):
            return found
        raise Unavailable(f"{self._path} has no kernel {name!r}: run gen-ops")

    def has_kernel(self, name: str) -> bool:
        """Whether the file has that kernel, and it can be built here."""
        try:
            self.descriptors(name)
        except Unavailable:
            return False
        return True

    @functools.cached_property
    def _deferred(self) -> ctypes.CDLL:
        """The chains and other kernels that many programs never call, compiled on first use."""
        return self._load(self._sources, PARTS[1])

    def ufunc(self, name: str, heads: int = 0) -> np.ufunc:
        """A ufunc of `(*head_gradients, *variables)`, with an output for each of the partials.

        Each is multiplied by the `heads` (0, 1 or 2) head gradients, and is 0 where one is 0.
        """
        if (name, heads) not in self._ufuncs:
            self._ufuncs[name, heads] = self._make_ufunc(name, heads)
        return self._ufuncs[name, heads]

    def kernel(self, name: str, heads: int = 0) -> Callable[..., Any]:
        """The ufunc, which on large arrays reuses freed memory and has threads in any layout."""
        ufunc, addresses = self.ufunc(name, heads), self._addresses(name)

        def kernel(*arrays: Any) -> Any:
            if arrays[0].nbytes < _RECYCLED_BYTES:
                return ufunc(*arrays)
            return recycling(run_large, ufunc, addresses, arrays, name, self.fuser)

        return kernel

    def row_kernel(self, name: str) -> RowKernel:
        return RowKernel(self.shared, name, lambda: self._deferred, self.fuser)

    def _make_ufunc(self, name: str, heads: int) -> np.ufunc:
        if heads not in (0, 1, 2):
            raise ValueError(f"a kernel takes 0, 1 or 2 head gradients, not {heads}")
        kernels = self.descriptors(name)
        inputs, outputs = heads + kernels[0].variables, kernels[0].results
        if inputs + outputs > _MAX_OPERANDS:
            raise Unavailable(f"{self.name} has more operands than a NumPy ufunc can take")
        loop = address(f"gen_ops_numpy_loop_{heads}")
        return make_ufunc(f"{self.name}_{name}", loop, self._addresses(name), inputs, outputs)

    def _addresses(self, name: str) -> list[int]:
        return [ctypes.addressof(kernel) for kernel in self.descriptors(name)]


def load(path: str | os.PathLike[str], read: Callable[[Path], bytes] = Path.read_bytes) -> Library:
    """The kernels of a generated C file, compiled if need be. Raises `Unavailable`."""
    return Library(Path(path).absolute(), read)


def build(paths: Iterable[str | os.PathLike[str]]) -> None:
    """Compile several files into the cache, in parallel. Raises `Unavailable`."""
    runtime()
    with ThreadPoolExecutor(usable_cpus()) as pool:
        list(pool.map(load, paths))
