"""Writing that never leaves half a file."""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from pathlib import Path


def write_all(contents: Mapping[Path, bytes]) -> None:
    """Replace the files in order, but only once all are on disk, so a full disk changes none."""
    staged = {path: path.with_name(f".gen-ops-{secrets.token_hex(8)}") for path in contents}
    try:
        for path, temporary in staged.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(contents[path])
        for path, temporary in staged.items():
            temporary.replace(path)
    except BaseException:
        for temporary in filter(Path.exists, staged.values()):
            temporary.unlink()
        raise
