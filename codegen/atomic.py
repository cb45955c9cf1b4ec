"""Writing that never leaves half a file."""

from __future__ import annotations

import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

TEMPORARY = ".gen-ops-" + "[0-9a-f]" * 16  # as a glob pattern


def write_all(contents: Mapping[Path, bytes]) -> None:
    for path in contents:
        path.parent.mkdir(parents=True, exist_ok=True)
    apply_in_order(list(contents.items()))


def apply_in_order(steps: Sequence[tuple[Path, bytes | None]]) -> None:
    """Replace each file, or remove it for None. A full disk changes none: all are written first."""
    folders = [next(filter(Path.is_dir, path.parents)) for path, _ in steps]
    staged = [folder / f".gen-ops-{secrets.token_hex(8)}" for folder in folders]
    try:
        for (path, content), temporary in zip(steps, staged, strict=True):
            with _blaming(path):
                temporary.write_bytes(content or b"")  # for a removal, shows that it is allowed
        for (path, content), temporary in zip(steps, staged, strict=True):
            with _blaming(path):
                (_remove if content is None else _replace)(path, temporary)
    except BaseException:
        for temporary in staged:
            with suppress(OSError):
                temporary.unlink()
        raise


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Name `path` in an error. A full disk names no file, and others name the temporary one."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def _replace(path: Path, temporary: Path) -> None:
    # Python would go on using its bytecode for a file of the same size and second.
    second = int(path.stat().st_mtime) + 1 if path.exists() else 0
    if temporary.stat().st_mtime < second:
        os.utime(temporary, (second, second))
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary.replace(path)


def _remove(path: Path, temporary: Path) -> None:
    path.unlink(missing_ok=True)
    temporary.unlink()
    with suppress(OSError):
        os.removedirs(temporary.parent)  # only those that this left empty
