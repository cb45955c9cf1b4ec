"""The generator as Python functions. They raise and warn with the command's messages."""

from __future__ import annotations

import importlib
import os
import warnings
from pathlib import Path
from typing import Any

from ..errors import AccuracyWarning, Drift
from .ops import load
from .tables import as_table

__all__ = ["define", "generate"]


def define(expr: Any, *, name: str = "op", **keys: Any) -> Any:
    """An op from a formula or a SymPy expression. Nothing is written to the project.

    `keys` are those of an op's table in `ops.toml`: `inputs`, `data`, `params`, `domain` and so on.
    The op is like a package's, and has `torch`, `jax` and `toml` besides. Raises `BadInput`.
    """
    op = load(name, as_table(expr, keys))
    for caveat in op.caveats:
        warnings.warn(f"{name}, {caveat}", AccuracyWarning, stacklevel=2)
    return op


def generate(
    config: str | os.PathLike[str] = "ops.toml", *, check: bool = False, strict: bool = False
) -> Path:
    """What `gen-ops` does with that file or folder. Gives the package's folder.

    Raises `BadInput`, and with `check`, `Drift`.
    """
    from ..commands.generate import update
    from ..commands.project import bare_command, config_file
    from ..output import drift

    path, found = config_file(Path(config)), list[Warning]()
    try:
        library, plan = update(path, check, strict, found.append, apart=True)
    finally:
        for warning in found:
            warnings.warn(warning, stacklevel=2)
    if check and plan.changes:
        raise Drift("\n".join(drift.summary(plan, bare_command(path))))
    importlib.invalidate_caches()  # or `import` may not see a folder made within the second
    return library.package
