"""The hand-written C that all kernels share: see `src/runtime.h`."""

from __future__ import annotations

import ctypes
import os
import warnings
from pathlib import Path

from .compiler import Compiler

SOURCES = Path(__file__).with_name("src")
_INT_MAX = 2**31 - 1
_loaded: dict[str, ctypes.CDLL] = {}


def runtime() -> ctypes.CDLL:
    """The process's one copy of the run time, and so its one thread pool."""
    if not _loaded:
        library = Compiler.find().load(sorted(SOURCES.glob("*.c")), ["-O3", "-pthread"])
        library.gen_ops_set_threads(_default_threads())
        _loaded.setdefault("runtime", library)
    return _loaded["runtime"]


def set_num_threads(threads: int) -> None:
    """Let each later kernel call use at most `threads` threads, the calling one included."""
    if threads < 1:
        raise ValueError(f"the number of threads must be at least 1, not {threads}")
    runtime().gen_ops_set_threads(min(threads, _INT_MAX))


def _default_threads() -> int:
    setting = os.environ.get("GEN_OPS_NUM_THREADS", "").strip()
    if setting.isdecimal() and int(setting) > 0:
        return min(int(setting), _INT_MAX)
    if setting:
        message = f"GEN_OPS_NUM_THREADS={setting!r} is ignored: use a whole number from 1 up"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return usable_cpus()


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
