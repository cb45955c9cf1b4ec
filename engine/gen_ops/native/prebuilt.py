"""Libraries that a package brings ready built, as `gen-ops wheel` makes them."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from ..snapshot import BUILT_FOLDERS
from .compiler import Compiler, Sources, Unavailable, cpu_features, machine

_AVX2 = ("AVX2", "FMA3", "F16C")
_AVX512 = (*_AVX2, "AVX512F", "AVX512CD", "AVX512VL", "AVX512BW", "AVX512DQ")
# A processor's levels as `-march` has them, best first, with NumPy's names for their needs.
LEVELS: Mapping[str, Mapping[str, Sequence[str]]] = {
    "x86_64": {"x86-64-v4": _AVX512, "x86-64-v3": _AVX2, "x86-64": ()},
    "aarch64": {"armv8-a": ()},
}


def file_name(level: str, sources: Sources, flags: Sequence[str]) -> str:
    """It follows from the text, so an edited source can never get a stale library."""
    digest = hashlib.sha256(b"\0".join([" ".join(flags).encode(), *sources.texts.values()]))
    return f"{level}/{digest.hexdigest()[:32]}.so"


def _find(sources: Sources, flags: Sequence[str]) -> Path | None:
    for folder in BUILT_FOLDERS:
        for level, needs in LEVELS.get(machine(), {}).items():
            path = folder / file_name(level, sources, flags)
            if all(map(cpu_features().get, needs)) and path.exists():
                return path
    return None


def _load(sources: Sources, flags: Sequence[str]) -> ctypes.CDLL:
    if not (path := _find(sources, flags)):
        return Compiler.find().load(sources, flags)
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise Unavailable(f"cannot load {sources.name}: {error}") from error


def is_ready_built(sources: Sources, flags: Sequence[str]) -> bool:
    return _find(sources, flags) is not None


def loader(
    sources: Sources, flags: Sequence[str]
) -> Callable[[Sources, Sequence[str]], ctypes.CDLL]:
    """What gives the libraries of `sources`. It needs no compiler if that one is ready built."""
    return _load if is_ready_built(sources, flags) else Compiler.find().load
