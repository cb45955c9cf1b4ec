"""A generated package's files, as they were when it was imported.

Kernels are loaded on first use. By then gen-ops may have written another formula's in their place.
"""

from __future__ import annotations

import errno
import functools
import os
import sys
import threading
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType

_READ_LATER = ("*_ops.py", "c/*.[ch]", "triton.toml")
BUILT = "c/built"  # the folder of a package's libraries, if it came as a wheel
BUILT_FOLDERS: list[Path] = []  # of the packages imported so far
_importing = threading.RLock()


class Snapshot:
    def __init__(self, package: str, folder: str | os.PathLike[str]) -> None:
        self._package, self._folder = package, Path(os.path.abspath(folder))
        self._files: dict[Path, bytes] = {}
        for path in (path for pattern in _READ_LATER for path in self._folder.glob(pattern)):
            with suppress(OSError):  # such as an editor's lock, which is a dangling link
                self._files[path] = path.read_bytes()
        if (built := self._folder / BUILT) not in BUILT_FOLDERS and built.is_dir():
            BUILT_FOLDERS.append(built)

    @classmethod
    def of(cls, spec: ModuleSpec) -> Snapshot:
        """For a module of a package to call while it is being imported."""
        if isinstance(spec.loader, _Loader):
            return spec.loader.snapshot
        return cls(spec.parent or "", Path(spec.origin or "").parent)

    def __contains__(self, name: str) -> bool:
        return self._folder / name in self._files

    @property
    def has_c(self) -> bool:
        return any(path.suffix == ".c" for path in self._files)

    def source(self, op: str) -> Path | None:
        """The op's C file, if the package has that target."""
        return self._folder / "c" / f"{op}.c" if f"c/{op}.c" in self else None

    def read(self, path: Path) -> bytes:
        if path not in self._files:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
        return self._files[path]

    def contents(self, name: str) -> bytes:
        return self.read(self._folder / name)

    def is_current(self, path: Path) -> bool:
        with suppress(OSError):
            return path.read_bytes() == self.read(path)
        return False

    def submodule(self, name: str) -> ModuleType:
        """As `import` would have given it when the snapshot was taken."""
        with _importing:
            full_name = f"{self._package}.{name}"
            if full_name not in sys.modules and not self.is_current(self._folder / f"{name}.py"):
                return self._execute(name, full_name)
        return import_module(full_name)

    @functools.cached_property
    def numpy_ops(self) -> ModuleType:
        """A copy of its own: the one that `import` gives outlives a reload of the package."""
        if "numpy_ops.py" not in self:  # as in a zip file
            return import_module(f"{self._package}.numpy_ops")
        return self._execute("numpy_ops", f"{self._package}._numpy_ops")

    def _execute(self, name: str, full_name: str) -> ModuleType:
        loader = _Loader(full_name, self._folder / f"{name}.py", self)
        spec = spec_from_file_location(full_name, loader.path, loader=loader)
        assert spec
        module = sys.modules[full_name] = module_from_spec(spec)
        try:
            loader.exec_module(module)
        except BaseException:
            del sys.modules[full_name]
            raise
        return module


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: Path, snapshot: Snapshot) -> None:
        super().__init__(name, str(path))
        self.snapshot = snapshot

    def get_code(self, fullname: str) -> CodeType | None:
        path = Path(self.path)
        with suppress(OSError, SyntaxError):
            code = super().get_code(fullname)  # which has the bytecode cache
            if self.snapshot.is_current(path):
                return code
        return self.source_to_code(self.snapshot.read(path), self.path)
