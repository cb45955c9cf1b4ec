"""Which names an op, a variable and the package may have."""

from __future__ import annotations

import keyword
import re
import sys
import unicodedata
from pathlib import Path

from .limits import MAX_NAME_BYTES
from .syntax import Refusal

_PACKAGE_MEMBERS = frozenset({"c", "jax_ops", "numpy_ops", "tests", "torch_ops"})
_IMPORTED = sys.stdlib_module_names | {"gen_ops", "jax", "numpy", "pytest", "scipy", "torch"}


def normal(name: str) -> str:
    """`name` as Python reads it, which takes the micro sign for the Greek mu."""
    return unicodedata.normalize("NFKC", name)


def check_op_name(name: str) -> None:
    _check_identifier(name)
    if name in _PACKAGE_MEMBERS:
        raise Refusal(f"the generated package has its own {name!r}; rename the op, say {name}_op")


def check_variable_name(name: str) -> None:
    _check_identifier(name)
    if name == "axis":
        raise Refusal("the name 'axis' is kept for the axis argument of a call; try 'axis_'")


def _check_identifier(name: str) -> None:
    if keyword.iskeyword(name):
        other = "'lam' or 'lambda_'" if name == "lambda" else repr(f"{name}_")
        raise Refusal(f"{name!r} is a Python keyword, so it cannot be a name; try {other}")
    if not name.isidentifier():
        mended = re.sub(r"\W+", "_", name).strip("_")
        hint = f"; try {mended!r}" if mended.isidentifier() else ""
        raise Refusal(f"{name!r} is not a name: use a letter, then letters, digits or _{hint}")
    if name.startswith("_"):
        raise Refusal(f"{name!r} starts with an underscore, which is kept for generated names")
    if len(name.encode()) > MAX_NAME_BYTES:
        raise Refusal(f"the name is too long: the limit is {MAX_NAME_BYTES} bytes")


def package_folder(project: Path, package: str) -> Path:
    """Where the package goes, given the folder that holds `ops.toml`."""
    folder = project / package.replace("\\", "/")
    if not folder.name.isidentifier() or keyword.iskeyword(folder.name) or "\0" in package:
        rule = "end it in a Python name, and separate folders with /"
        raise Refusal(f"package {package!r} could not be imported: {rule}")
    try:
        inside = project.resolve() in folder.resolve().parents
    except (OSError, RuntimeError) as error:
        raise Refusal(f"package {package!r} is not a usable folder: {error}") from None
    if not inside:
        raise Refusal(f"package {package!r} must be a folder inside the one that holds this file")
    if folder.parent == project and folder.name in _IMPORTED:
        raise Refusal(f"package {package!r} would clash with the Python module of that name")
    return folder
