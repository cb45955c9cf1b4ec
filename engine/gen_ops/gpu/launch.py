"""A kernel's text, to a launch on a GPU or in the interpreter, or to a binary ahead of time."""

from __future__ import annotations

import functools
import hashlib
import linecache
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.language.extra import libdevice
from triton.runtime.jit import mangle_type

from . import interpreter
from .source import Source
from .tiling import Limits

GPU = Limits(tile=1024, row=8192, block=4096)
# Each step costs the interpreter as much as thousands of elements do.
INTERPRETER = Limits(tile=65536, row=65536, block=65536, is_snug=True)
# The forms are accurate as they are written, and keep subnormal numbers.
_OPTIONS = {"enable_fp_fusion": False, "sanitize_overflow": False}
_NVIDIA_OPTIONS = {"enable_reflect_ftz": False}
_ALIGNMENT = 16  # Triton compiles again for the addresses and integers that this does not divide

_ON_A_GPU = {
    "SCALAR": tl.constexpr(()),
    "kernel": triton.jit,
    "inline": triton.jit,
    "branch": triton.jit,
    "out_of_line": triton.jit(noinline=True),
    "each": tl.map_elementwise,
    "fma": tl.fma,
    "libdevice": libdevice,
    "check": tl.device_assert,
    "barrier": tl.debug_barrier,
    "add_up": tl.sum,
    "largest": tl.max,
}
_PRELUDE = """@inline
def narrow(value, pointer):
    return value.to(pointer.dtype.element_ty)


@inline
def fmod(a, b):
    return libdevice.fmod(a, b)


"""
_plans: list[list[Launch]] = []


class Launch(NamedTuple):
    source: Source
    arrays: Sequence[Any]  # tensors, and the numbers that are passed by value

    def run(self, device: torch.device) -> Any:
        """On a GPU it gives the compiled kernel."""
        source = self.source
        if _plans:
            return _plans[-1].append(self)
        arguments = *self.arrays, *source.numbers.values()
        if is_interpreted(device):
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                _function(source.text, True)[(source.programs,)](*arguments)
            return None
        options = self._options(is_nvidia=device.type == "cuda" and not torch.version.hip)
        with torch.accelerator.device_index(device.index):
            return _function(source.text, False)[(source.programs,)](*arguments, **options)

    def compile(self, architecture: str) -> Any:
        """Triton's compiled kernel for a GPU such as `sm_90` or `gfx942`. It needs none."""
        function, values = _function(self.source.text, False), self.source.numbers.values()
        is_nvidia = architecture.startswith("sm_")
        target = ("cuda", int(architecture[3:]), 32) if is_nvidia else ("hip", architecture, 64)
        types, constants, hints = {}, {}, {}
        for k, (p, value) in enumerate(zip(function.params, [*self.arrays, *values], strict=True)):
            types[p.name] = p.annotation or mangle_type(value, True)
            if types[p.name] == "constexpr":
                constants[p.name] = value
            elif isinstance(value, torch.Tensor | int):
                address = value if isinstance(value, int) else value.data_ptr()
                hints[k,] = [["tt.divisibility", _ALIGNMENT]] * (address % _ALIGNMENT == 0)
        source = ASTSource(function, types, constants, hints)
        return triton.compile(source, GPUTarget(*target), self._options(is_nvidia))

    def _options(self, is_nvidia: bool) -> dict[str, Any]:
        own = {"num_warps": self.source.warps, "debug": " check(" in self.source.text}
        if is_nvidia and self.source.registers:
            own["maxnreg"] = self.source.registers
        return _OPTIONS | own | (_NVIDIA_OPTIONS if is_nvidia else {})


class Launcher:
    """One kernel, for arrays of fixed dtypes. Triton's own dispatch outlasts many a kernel."""

    def __init__(self, source: Source, device: torch.device) -> None:
        self._source, self._device, self._numbers = source, device, [*source.numbers.values()]
        self._aligned: Any = None  # the compiled kernel for arrays that `_ALIGNMENT` divides

    def __call__(self, arrays: Sequence[Any]) -> None:
        offsets = len(_plans)
        for x in arrays:
            if not isinstance(x, float):
                offsets |= isinstance(x, int) or x.data_ptr() % _ALIGNMENT
        if self._aligned and not offsets and torch.cuda.current_device() == self._device.index:
            self._aligned(*arrays, *self._numbers)
        elif (compiled := Launch(self._source, arrays).run(self._device)) and not offsets:
            self._aligned = compiled[self._source.programs, 1, 1]


@contextmanager
def planned() -> Iterator[list[Launch]]:
    """Collects the launches that a GPU would be given, from every thread, and runs none."""
    _plans.append([])
    try:
        yield _plans[-1]
    finally:
        _plans.pop()


def is_interpreted(device: torch.device) -> bool:
    return not _plans and (device.type == "cpu" or triton.knobs.runtime.interpret)


def limits(device: torch.device) -> Limits:
    return INTERPRETER if is_interpreted(device) else GPU


@functools.cache
def _function(text: str, in_interpreter: bool) -> Any:
    filename = f"<gen-ops kernel {hashlib.sha256(text.encode()).hexdigest()[:12]}>"
    if not in_interpreter:  # Triton compiles what `inspect` finds
        text, filename = _PRELUDE + text, filename[1:-1]
        linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    names = {
        "__name__": "gen_ops",
        "tl": tl,
        **(interpreter.NAMES if in_interpreter else _ON_A_GPU),
    }
    exec(compile(text, filename, "exec", dont_inherit=True), names)
    return names[re.findall(r"^def (\w+)", text, re.MULTILINE)[-1]]
