"""How the package on disk differs from the one just rendered."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, TypeAlias

from ..read import Library
from ..stamp import is_stamped
from .manifest import MANIFEST, Manifest, digest

# A `foreign` file is someone else's, where a generated one should go.
Kind: TypeAlias = Literal["missing", "stale", "edited", "orphaned", "foreign"]


@dataclass(frozen=True)
class Change:
    kind: Kind
    path: Path
    old: bytes | None
    new: bytes | None


@dataclass(frozen=True)
class Plan:
    package: Path
    changes: tuple[Change, ...]
    before: Manifest
    after: Manifest
    files: Mapping[str, bytes] = field(default_factory=dict)  # all that the package is to hold


def plan(library: Library, rendered: Mapping[str, str]) -> Plan:
    package = library.package
    wanted = {name: text.encode() for name, text in rendered.items()}
    before, after = Manifest.read(package), Manifest.of(library, wanted)
    wanted[MANIFEST] = str(after).encode()

    def kind(name: str, old: bytes | None) -> Kind:
        if old is None:
            return "foreign" if _is_blocked(package / name) else "missing"
        if name in before.files:
            if digest(old) == before.files[name]:
                return "stale"
            return "edited" if is_stamped(old) or _resembles(old, wanted[name]) else "foreign"
        return "stale" if name == MANIFEST or is_stamped(old) else "foreign"

    changes = [
        Change("orphaned", package / name, old, None)
        for name in before.names()
        if name not in wanted and (old := _read(package / name)) and is_stamped(old)
    ]
    for name, new in wanted.items():
        if (old := _read(package / name)) != new.replace(b"\r\n", b"\n"):
            changes.append(Change(kind(name, old), package / name, old, new))
    return Plan(package, tuple(changes), before, after, wanted)


def _read(path: Path) -> bytes | None:
    """Git on Windows may check files out with CRLF, which is no change."""
    return path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else None


def _is_blocked(path: Path) -> bool:
    return os.path.lexists(path) or any(parent.is_file() for parent in path.parents)


def _resembles(old: bytes, new: bytes) -> bool:
    """Tells an edit that took the stamp off from a file of the user's own in the same place."""
    lines = set(old.splitlines()) - {b""}
    return 2 * len(lines.intersection(new.splitlines())) >= len(lines)
