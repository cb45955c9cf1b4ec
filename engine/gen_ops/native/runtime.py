"""The hand-written C that all kernels share: see `src/runtime.h`."""

from __future__ import annotations

import ctypes
import math
import os
import struct
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ..core.arrays import configure_arithmetic, quietly
from .compiler import Sources
from .numpy_api import make_allocator, set_allocator
from .prebuilt import loader

T = TypeVar("T")
SOURCES = Path(__file__).with_name("src")
FLAGS: tuple[str, ...] = ("-O3", "-pthread")
_LAYOUT = id(None), tuple.__basicsize__, object.__basicsize__  # `python_layout` of `src/strided.h`
_DEFAULT_SPARE_MB = 512
_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_INT_MAX = 2**31 - 1
_loaded: dict[str, ctypes.CDLL] = {}


def sources() -> Sources:
    return Sources.read(*sorted(SOURCES.glob("*.c")))


def runtime() -> ctypes.CDLL:
    """The process's one copy of the run time, and so its one thread pool."""
    if not _loaded:
        library = loader(texts := sources(), FLAGS)(texts, FLAGS)
        chosen = _setting("GEN_OPS_NUM_THREADS", 0, least=1)
        library.gen_ops_set_threads(chosen or usable_cpus())
        # OpenMP's setting lists a count for each level of nesting.
        openmp = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
        if not chosen and openmp.isdecimal() and int(openmp):
            library.gen_ops_set_usual_threads(min(int(openmp), _INT_MAX))
        spare = _setting("GEN_OPS_SPARE_MB", _DEFAULT_SPARE_MB, least=0)
        library.gen_ops_set_spare_bytes(ctypes.c_size_t(spare << 20))
        _loaded.setdefault("runtime", library)
        allocator = make_allocator(address("gen_ops_allocator"))
        configure_arithmetic(lambda: set_allocator(allocator))
    return _loaded["runtime"]


def address(symbol: str) -> int:
    """Where a function or variable of the run time lies."""
    return ctypes.addressof(ctypes.c_char.in_dll(runtime(), symbol))


def request(*words: int) -> bytes:
    """The `request` of `src/rows.c`, from the fields after its first."""
    return struct.pack(f"{len(_LAYOUT) + len(words)}P", *_LAYOUT, *words)


def set_num_threads(threads: int) -> None:
    """Let each later kernel call use at most `threads` threads, the calling one included."""
    if threads < 1:
        raise ValueError(f"the number of threads must be at least 1, not {threads}")
    runtime().gen_ops_set_threads(min(threads, _INT_MAX))


def recycling(function: Callable[..., T], *arguments: object) -> T:
    """Call a NumPy function whose new arrays reuse freed ones' memory, to avoid page faults."""
    runtime()
    return quietly().run(function, *arguments)


def usable_cpus() -> int:
    """The processors this process may run on, and no more than its container's quota."""
    count = (
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    )
    return min([count, *_quotas()])


def _quotas() -> Iterator[int]:
    """Those of this process's control group and of each one above it, in both cgroup versions."""
    groups = ["/"]
    with suppress(OSError):
        lines = (line.split(":", 2) for line in _OWN_GROUPS.read_text().splitlines())
        groups += [path for _, kinds, path in lines if not kinds or "cpu" in kinds.split(",")]
    paths = [Path(group.lstrip("/")) for group in groups]
    for group in {above for path in paths for above in (path, *path.parents)}:
        old = [_GROUPS / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
        for files in ([_GROUPS / group / "cpu.max"], old):
            with suppress(OSError, ValueError):  # no such group, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    yield math.ceil(quota / period)


def _setting(variable: str, default: int, least: int) -> int:
    text = os.environ.get(variable, "").strip()
    if text.isdecimal() and int(text) >= least:
        return min(int(text), _INT_MAX)
    if text:
        message = f"{variable}={text!r} is ignored: use a whole number from {least} up"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return default
