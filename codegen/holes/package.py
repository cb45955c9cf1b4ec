"""Find the kernels to verify: those on disk, or else those that gen-ops would write."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

from gen_ops.runtime.op import BaseOp

from ..atomic import write_all
from ..errors import BadInput, Problem
from ..program import Op
from ..read.standard import spec_of
from ..spec import OpSpec
from ..targets import render
from ..versions import GENERATORS, installed


def shipped(folder: Path, spec: OpSpec) -> Any:
    """The op of the package in `folder`, which must take the arguments of `spec`."""
    try:
        op = vars(_imported(folder.resolve())).get(spec.name)
    except Exception as error:
        cause = f"cannot import it ({type(error).__name__}: {error}); run gen-ops"
        raise BadInput(Problem(cause, str(folder))) from None
    if not isinstance(op, BaseOp) or _outline(spec_of(op)) != _outline(spec):
        cause = f"it has no op {spec.name!r} with these arguments and results; run gen-ops"
        raise BadInput(Problem(cause, str(folder)))
    return op


@contextmanager
def scratch_package(ops: Sequence[Op], own: Path | None = None) -> Iterator[Path]:
    """A package that the engine can run, with whichever kernels the package `own` has."""
    with TemporaryDirectory() as name:
        files = {path: text.encode() for path, text in render(ops, ["engine", "c"]).items()}
        for path in files:
            if own and path != "__init__.py" and (own / path).is_file():
                files[path] = (own / path).read_bytes()
        write_all({Path(name, path): content for path, content in files.items()})
        yield Path(name)


def fingerprint(folder: Path, spec: OpSpec) -> str:
    """Changes with the op's formula or with any file of its kernels."""
    paths = [*folder.glob(f"c/{spec.name}.[ch]"), *folder.glob("c/gen-ops-*")]
    texts = [path.read_bytes() for path in sorted(paths or folder.glob("numpy_ops.py"))]
    meaning = installed(*GENERATORS), _outline(spec), spec.results, spec.variables, spec.order
    return hashlib.sha256(ascii((meaning, texts)).encode()).hexdigest()


def _outline(spec: OpSpec) -> object:
    groups = (spec.inputs, spec.data, spec.params)
    return [[v.name for v in group] for group in groups], len(spec.results), spec.returns_tuple


@functools.cache
def _imported(folder: Path) -> ModuleType:
    """Under a name of its own, since the package's may be taken."""
    name = "_verified_" + hashlib.sha256(bytes(folder)).hexdigest()[:12]
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    assert spec and spec.loader
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package
