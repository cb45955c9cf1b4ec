"""Packages of one op in the cache. They import as submodules of this one, in any process."""

from __future__ import annotations

import atexit
import functools
import hashlib
import importlib
import json
import os
import shutil
import tempfile
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import gen_ops
from gen_ops import templates
from gen_ops.cache import cache_dir
from gen_ops.native import library, runtime
from gen_ops.native.compiler import Compiler, Sources, Unavailable

from ..atomic import write_all
from ..driver import build_ops, cache
from ..program import Op
from ..read import Library
from ..read.document import Document
from ..spec import OpSpec

__path__ = [str(cache_dir() / "defined")]
_RECORD = "record.json"  # written last
_writing = threading.RLock()


class Package(NamedTuple):
    name: str
    caveats: tuple[str, ...]

    def module(self, suffix: str = "") -> ModuleType:
        return importlib.import_module(f"{__name__}.{self.name}{suffix}")


def built(spec: OpSpec) -> Op:
    [op] = build_ops(Library(Path(), (), (spec,), Document()), apart=True)
    return op


def written(spec: OpSpec, targets: Sequence[str]) -> Package:
    name = "op_" + hashlib.sha256(_generator() + ascii((spec, targets)).encode()).hexdigest()[:24]
    with _writing:
        folder = cache_dir() / "defined" / name
        if (caveats := _caveats_if_intact(folder)) is None:
            # On a new machine the kernels' run time takes longer to compile than an op to derive.
            with ThreadPoolExecutor(1) as meanwhile:
                meanwhile.submit(_compile, runtime.sources(), runtime.FLAGS)
                files, caveats = _render(spec, targets)
                folder = _write(folder, files)
                _compile(Sources.read(folder / "c" / f"{spec.name}.c"), library.PARTS[0])
        __path__[:] = dict.fromkeys([str(folder.parent), *__path__])
        importlib.invalidate_caches()
    return Package(name, tuple(caveats))


def _caveats_if_intact(folder: Path) -> list[str] | None:
    with suppress(OSError, ValueError):
        digests, caveats = json.loads((folder / _RECORD).read_bytes())
        if all(_digest((folder / path).read_bytes()) == digest for path, digest in digests):
            return list(caveats)
    return None


def _render(spec: OpSpec, targets: Sequence[str]) -> tuple[dict[str, bytes], list[str]]:
    op = built(spec)
    from ..targets import describe, render

    rendered = render([op], targets, with_tests=False)
    files = {path: text.encode() for path, text in rendered.items()}
    caveats = [*describe.caveats(op), *op.remarks]
    digests = [(path, _digest(content)) for path, content in files.items()]
    return files | {_RECORD: json.dumps([digests, caveats]).encode()}, caveats


def _write(folder: Path, files: Mapping[str, bytes]) -> Path:
    try:
        write_all({folder / path: content for path, content in files.items()})
    except OSError:
        folder = _spare_folder() / folder.name
        write_all({folder / path: content for path, content in files.items()})
    return folder


def _compile(sources: Sources, flags: Sequence[str]) -> None:
    if os.environ.get("GEN_OPS_BACKEND") != "numpy":
        with suppress(Unavailable):  # the op's first call says why
            Compiler.find().load(sources, flags)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@functools.cache
def _spare_folder() -> Path:
    """For where the cache is read-only."""
    folder = tempfile.mkdtemp(prefix="gen-ops-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@functools.cache
def _generator() -> bytes:
    """A digest of all that decides a package's text."""
    run_time = Path(gen_ops.__file__).parent
    folders = [Path(__file__).parents[1] / "targets", *map(Path, templates.__path__)]
    digest = hashlib.sha256(cache.generator_digest())
    for folder in (*folders, *(run_time / name for name in ("native", "runtime", "standalone"))):
        for path in sorted(folder.rglob("*.*")):
            digest.update(b"" if "__pycache__" in path.parts else path.read_bytes())
    return digest.digest()
