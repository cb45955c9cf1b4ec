"""Compiled kernels as XLA custom calls, for a generated `jax_ops` on the CPU."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import math
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..core.arrays import Shape
from ..symbolic import naming
from ..symbolic.naming import Wrt
from . import shaped
from .compiler import Compiler, Sources, Unavailable
from .library import LEAST_COST, Library
from .runtime import SOURCES, address
from .xla_rows import run_rows

_TARGET = "gen_ops_v1"
_MOST_OPERANDS = 64
_ROW, _BUNDLES = "v3_rows:", "v3_bundles:"  # before the name of a row kernel
_packages: list[Callable[[str], Kernels | None]] = []


class Kernels:
    """The kernels of `library`, for JAX. Raises `Unavailable`."""

    def __init__(self, library: Library) -> None:
        self._library, self._handler = library, _handler()
        self._registered: set[int] = set()

    def partials(
        self, index: int, inputs: int, wrts: Sequence[Wrt], arrays: Sequence[jax.Array]
    ) -> dict[Wrt, jax.Array]:
        """Those partials of result `index` that `run` gives, from as few passes as can be."""
        prefix, found = naming.result_prefix(index), dict[Wrt, jax.Array]()
        first: list[Wrt] = [(i,) for i in range(inputs)]
        joint = {naming.VALUE_AND_GRADIENT: [(), *first], naming.GRADIENT: first}
        for name, given in joint.items():
            fits = len(given) > 1 and all(wrt in wrts and wrt not in found for wrt in given)
            if fits and (results := self.run(prefix + name, arrays)):
                found.update(zip(given, results, strict=True))
        for wrt in [wrt for wrt in wrts if wrt not in found]:
            if (result := self.run(prefix + naming.partial_kernel(wrt), arrays)) is not None:
                found[wrt] = result
        return found

    def run(self, name: str, arrays: Sequence[jax.Array]) -> Any:
        """The kernel's result or results on arrays of one dtype, or None where XLA would do better.

        They have no rule for any transform, so call this while lowering.
        """
        views = jnp.broadcast_arrays(*arrays)
        descriptor = self._library.descriptors(name)[views[0].dtype.itemsize == 8]
        fits = len(arrays) + descriptor.results <= _MOST_OPERANDS
        # A custom call cannot be split between devices.
        if not fits or descriptor.cost < LEAST_COST or jax.device_count("cpu") > 1:
            return None
        operands = [a if a.size == 1 else view for a, view in zip(arrays, views, strict=True)]
        call: Any = jax.ffi.ffi_call(_TARGET, [jax.typeof(views[0])] * descriptor.results)
        label = self._label(name, descriptor.item_size)
        results = call(*operands, kernel=np.uint64(self.register(label)), label=label)
        return results if len(results) > 1 else results[0]

    def shaped(
        self, batch: Shape, stage: Any, order: int, operands: Sequence[Any], _: object
    ) -> Any:
        """The results of an op with fixed shapes, or None. An operand of None is zeros."""
        if not shaped.Kernels(self._library).has(order) or jax.device_count("cpu") > 1:
            return None
        dtype, given, words = operands[0].dtype, [], list[int]()
        for x, core in zip(operands, stage.cores, strict=True):
            array = jnp.zeros(core, dtype) if x is None else x
            period = shaped.period_of(array.shape[: array.ndim - len(core)], batch)
            given.append(array if period else jnp.broadcast_to(array, batch + core))
            words += math.prod(core), (period or [1])[0]
        words += (word for core in stage.output_cores for word in (math.prod(core), 1))
        types = [jax.ShapeDtypeStruct(batch + core, dtype) for core in stage.output_cores]
        label = self._label(str(order), dtype.itemsize)
        kernel, sizes = np.uint64(self.register(label)), np.array(words, np.int64)
        return jax.ffi.ffi_call(_TARGET, types)(*given, kernel=kernel, label=label, sizes=sizes)

    def rows(
        self,
        order: int,
        arrays: Sequence[jax.Array],
        labels: Container[int],
        types: Sequence[Any],
        axis: int,
        dtype: np.dtype[Any],
    ) -> list[jax.Array] | None:
        """The results of a row kernel, as `run_rows` gives them, or None past the op's order."""
        try:
            kernel = self._library.row_kernel(name := naming.row_kernel(order))
        except Unavailable:
            return None

        def call(is_bundled: bool, types: Sequence[Any], *operands: Any, **words: Any) -> Any:
            label = self._label((_BUNDLES if is_bundled else _ROW) + name, dtype.itemsize)
            key = np.uint64(self.register(label))
            return jax.ffi.ffi_call(_TARGET, types)(*operands, kernel=key, label=label, **words)

        return run_rows(kernel, call, arrays, labels, types, axis, dtype)

    def _label(self, name: str, item_size: int) -> str:
        """It tells a process that loads a program where to look for the kernel."""
        return f"{self._library.name} {self._library.digest[:16]} {name} {item_size}"

    def register(self, label: str) -> int:
        """The id by which the handler now knows that kernel, or 0 if it is another library's."""
        _, digest, name, size = label.split()
        if not self._library.digest.startswith(digest):
            return 0
        kernel = int.from_bytes(hashlib.sha256(label.encode()).digest()[:7])
        if kernel not in self._registered:
            if name.isdecimal():  # the order of a shaped kernel
                runner = "gen_ops_run_shaped"
                found = shaped.Kernels(self._library).address(int(name), int(size))
            elif name.startswith((_ROW, _BUNDLES)):
                runner = "gen_ops_run_tensor_rows"
                rows = self._library.row_kernel(name.partition(":")[2])
                found = (rows.addresses if name.startswith(_ROW) else rows.bundled)[int(size)]
            else:
                runner = "gen_ops_run"
                found = ctypes.addressof(self._library.descriptors(name)[size == "8"])
            arguments = ctypes.c_void_p(found), ctypes.c_void_p(address(runner))
            if not self._handler.gen_ops_xla_register(ctypes.c_uint64(kernel), *arguments):
                raise MemoryError
            self._registered.add(kernel)
        return kernel


def serve(kernels: Callable[[str], Kernels | None]) -> None:
    """Let programs that another process compiled call a package's kernels, which load on demand."""
    with suppress(Unavailable):  # the first large call warns of it
        _handler()
        _packages.append(kernels)


def _find(text: int, length: int) -> None:
    """The handler calls this, from any thread, for a kernel that it does not know."""
    label = ctypes.string_at(text, length).decode()
    for package in _packages:
        if (kernels := package(label.split()[0])) and kernels.register(label):
            return


_FIND = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)(_find)


@functools.cache
def _handler() -> ctypes.CDLL:
    flags = [f"-I{jax.ffi.include_dir()}", f"-DJAX_VERSION={jax.__version__}"]  # for the cache key
    handler = Compiler.find().load(Sources.read(SOURCES / "xla" / "handler.c"), flags)
    handler.gen_ops_xla_on_miss(_FIND)
    capsule = jax.ffi.pycapsule(handler.gen_ops_xla_handler)
    jax.ffi.register_ffi_target(_TARGET, capsule)
    return handler
