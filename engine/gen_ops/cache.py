"""The folder that holds everything gen-ops can rebuild."""

from __future__ import annotations

import os
from pathlib import Path


def cache_dir() -> Path:
    """`GEN_OPS_CACHE_DIR`, or `gen-ops` in the user's cache folder. It may not exist yet."""
    if chosen := os.environ.get("GEN_OPS_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "gen-ops"
