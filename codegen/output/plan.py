"""How the package on disk differs from the one just rendered."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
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


def plan(library: Library, rendered: Mapping[str, str]) -> Plan:
    package = library.package
    wanted = {name: text.encode() for name, text in rendered.items()}
    before, after = Manifest.read(package), Manifest.of(library, wanted)
    # Last, so that an interrupted run never claims a file that it did not get to write.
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
        Change("orphaned", path, _read(path), None)
        for path in sorted(_generated_files(package))
        if path.relative_to(package).as_posix() not in wanted
    ]
    for name, new in wanted.items():
        if (old := _read(package / name)) != new.replace(b"\r\n", b"\n"):
            changes.append(Change(kind(name, old), package / name, old, new))
    return Plan(package, tuple(changes), before, after)


def _read(path: Path) -> bytes | None:
    """Git on Windows may check files out with CRLF, which is no change."""
    return path.read_bytes().replace(b"\r\n", b"\n") if path.is_file() else None


def _is_blocked(path: Path) -> bool:
    return os.path.lexists(path) or any(parent.is_file() for parent in path.parents)


def _resembles(old: bytes, new: bytes) -> bool:
    """Tells an edit that took the stamp off from a file of the user's own in the same place."""
    lines = set(old.splitlines()) - {b""}
    return 2 * len(lines.intersection(new.splitlines())) >= len(lines)


def _generated_files(package: Path) -> Iterator[Path]:
    """Stamped files, apart from caches, editors' backups and other packages inside this one."""
    for folder, subfolders, names in os.walk(package):
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "__pycache__"))
            and not Path(folder, name, MANIFEST).exists()
        ]
        for path in (Path(folder, name) for name in names):
            if _is_aside(path) or path.is_symlink() or not path.is_file():
                continue
            with path.open("rb") as file:
                if is_stamped(file.readline(1000)):
                    yield path


def _is_aside(path: Path) -> bool:
    return path.name.startswith((".", "#")) or path.name.endswith(("~", ".bak", ".orig"))
