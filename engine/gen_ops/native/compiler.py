"""The C compiler, and the cache of the shared libraries that it builds."""

from __future__ import annotations

import ctypes
import functools
import hashlib
import itertools
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from ..cache import cache_dir

_FLAGS = (
    "-std=gnu11",
    "-fPIC",
    "-ftree-vectorize",
    "-fopenmp-simd",
    "-fno-math-errno",
    "-fno-trapping-math",
    # The source says where to fuse; a compiler's own choice could differ between two loops.
    "-ffp-contract=off",
)
# At -O2, gcc copies the code after each select into both arms and then computes both. It also
# takes twice as long.
_GCC_LEVEL = ("-O1", "-fno-thread-jumps", "-fschedule-insns2")
_CLANG_LEVEL = ("-O2", "-Wno-pass-failed")
_WIDEST = "-mprefer-vector-width=512"
_HOST_FLAGS = {"x86_64": ("-march=native", _WIDEST), "aarch64": ("-mcpu=native",)}
# These undo the stable forms. With some, loading a library changes the whole process's arithmetic.
_HARMFUL = re.compile(
    r"crtfastmath|crtprec|(?<![\w-])-(?:Ofast|mdaz-ftz|mpc32|mpc64|mrecip(?!=none)|mfpmath=\S*387"
    r"|f(?:fast|unsafe|associative|reciprocal|finite)-math[\w-]*|fno-signed-zeros|fno-honor-\w+"
    r"|fapprox-func|ffp-model=(?:fast|aggressive)|ffp-contract=(?:fast|on)"
    r"|fsingle-precision-constant|fdenormal-fp-math=(?:preserve-sign|positive-zero))"
)
_LOCAL_INCLUDE = re.compile(rb'^#include "(.+)"', re.MULTILINE)
_CPU_FIELDS = ("vendor_id", "cpu family", "model", "flags", "Features", "CPU part", "isa", "cpu")


class Unavailable(Exception):
    """Native kernels cannot be used here. The message says why."""


@dataclass(frozen=True)
class Sources:
    """C files and the headers that they include, read once so that every build sees one text."""

    paths: Sequence[Path]
    texts: Mapping[Path, bytes]

    @classmethod
    def read(cls, *paths: Path, read: Callable[[Path], bytes] = Path.read_bytes) -> Sources:
        files, texts = [Path(os.path.abspath(path)) for path in paths], {}
        for file in files:
            try:
                texts[file] = read(file)
            except OSError as error:
                raise Unavailable(f"cannot build or load {paths[0].name}: {error}") from error
            for name in _LOCAL_INCLUDE.findall(texts[file]):
                if (header := Path(os.path.abspath(file.parent / name.decode()))) not in files:
                    files.append(header)
        return cls(files[: len(paths)], texts)

    @property
    def name(self) -> str:
        return self.paths[0].name

    def copy(self, root: Path) -> list[Path]:
        """Write the files under `root`, each at its full path. Gives the C files' new paths."""
        copies = {path: root / path.relative_to(path.anchor) for path in self.texts}
        for path, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(self.texts[path])
        return [copies[path] for path in self.paths]


@dataclass(frozen=True)
class Compiler:
    program: tuple[str, ...]
    flags: tuple[str, ...]

    @classmethod
    def find(cls) -> Compiler:
        """`CC`, or the first of cc, gcc, clang and zig, with `GEN_OPS_CFLAGS` after our flags."""
        chosen, host = _words("CC"), _HOST_FLAGS.get(machine(), ())
        paths = filter(None, map(shutil.which, chosen[:1] or ("cc", "gcc", "clang")))
        programs = [(path, *chosen[1:]) for path in itertools.islice(paths, 1)]
        if chosen and not programs:
            raise Unavailable(f"the C compiler {chosen[0]!r}, named by CC, was not found")
        # macOS has a `cc` even with no compiler behind it.
        if not chosen and (sys.platform != "linux" or not programs):
            programs[:0] = filter(None, [zig()])
        if not programs:
            raise Unavailable(
                "no C compiler was found: install gcc or clang, or `pip install ziglang`, or set CC"
            )
        return cls._checked(programs[0], host)

    @classmethod
    def at(cls, program: tuple[str, ...], level: str) -> Compiler:
        """For any processor of that level, as `-march` names it."""
        if not level.startswith("x86"):
            return cls._checked(program, ["-mcpu=baseline"] * _is_zig(program))
        name = level.replace("-", "_") if _is_zig(program) else level
        return cls._checked(program, [f"-march={name}", _WIDEST])

    @classmethod
    def _checked(cls, program: tuple[str, ...], host: Sequence[str]) -> Compiler:
        chosen = _words("GEN_OPS_CFLAGS")
        _refuse_harm(" ".join([*program[1:], *chosen]))
        return cls(program, (*_FLAGS, *host, *chosen))

    def load(self, sources: Sources, flags: Sequence[str] = ()) -> ctypes.CDLL:
        """The shared library of `sources`, compiled only if the cache lacks it."""
        try:
            target = cache_dir() / "native" / f"{self._key(sources, flags)}.so"
            # Loading a truncated library, as a crash can leave, would kill the process.
            seal = target.with_suffix(".sha256")
            if not (target.exists() and seal.exists() and seal.read_bytes() == _checksum(target)):
                self.compile(sources, flags, target)
                seal.write_bytes(_checksum(target))
            return ctypes.CDLL(str(target))
        except OSError as error:
            raise Unavailable(f"cannot build or load {sources.name}: {error}") from error

    def command(self) -> list[str]:
        """The program and all its flags. Finding them starts a process."""
        return [
            *self.program,
            *(_CLANG_LEVEL if _is_clang(self.program) else _GCC_LEVEL),
            *self.flags,
        ]

    def _key(self, sources: Sources, flags: Sequence[str]) -> str:
        # An upgrade changes the compiler's file, and asking for its version would cost a process.
        binary = os.stat(self.program[0])
        host = (platform.system(), platform.machine(), platform.libc_ver(), _cpu())
        setting = (self, flags, binary.st_size, binary.st_mtime_ns, host)
        digest = hashlib.sha256(
            repr((setting, _GCC_LEVEL, _CLANG_LEVEL, _HARMFUL.pattern)).encode()
        )
        for text in sources.texts.values():
            digest.update(hashlib.sha256(text).digest())
        return digest.hexdigest()[:32]

    def compile(self, sources: Sources, flags: Sequence[str], target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        # Built aside and renamed, so that no process ever sees half a library.
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            built = Path(folder, target.name)
            files = sources.copy(Path(folder))
            # Nobody sees a warning, so none may fail the build under -Werror.
            arguments = [*flags, "-w", "-shared", *map(str, files), "-o", str(built), "-lm"]
            if not _is_zig(self.program):  # a wrapper or a file of options may add flags
                _refuse_harm(_run(*self.command(), *arguments, "-###").stderr)
            run = _run(*self.command(), *arguments)
            if run.returncode:
                errors = run.stderr.replace(folder, "").strip()  # leaves the originals' paths
                reason = errors[:2000] or f"exit status {run.returncode}"
                raise Unavailable(f"{self.program[0]} failed on {sources.name}: {reason}")
            built.replace(target)


def machine() -> str:
    name = platform.machine().lower()
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(name, name)


def zig() -> tuple[str, ...] | None:
    """The compiler of the package `ziglang`, if that is installed."""
    spec = find_spec("ziglang")
    path = spec and spec.origin and shutil.which("zig", path=Path(spec.origin).parent)
    return (path, "cc") if path else None


def _is_zig(program: tuple[str, ...]) -> bool:
    return Path(program[0]).stem.lower() == "zig"


def _run(*command: str) -> subprocess.CompletedProcess[str]:
    # zig builds its own libraries once, and the home folder may be read-only.
    caches = dict.fromkeys(
        ("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), str(cache_dir() / "zig")
    )
    environment = caches | dict(os.environ)
    return subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=environment
    )


def _refuse_harm(flags: str) -> None:
    if found := _HARMFUL.search(flags):
        name = found[0] if found[0].startswith("-") else "-ffast-math"
        raise Unavailable(
            f"{name} is refused, since it would undo the stable forms: take it out of CC and "
            "GEN_OPS_CFLAGS"
        )


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


@functools.cache
def _is_clang(program: tuple[str, ...]) -> bool:
    return _is_zig(program) or "__clang__" in _run(*program, "-dM", "-E", "-xc", os.devnull).stdout


def _words(variable: str) -> list[str]:
    try:
        text = os.environ.get(variable, "")
        return shlex.split(text.replace("\\", "/") if os.name == "nt" else text)
    except ValueError as error:
        raise Unavailable(f"cannot read {variable}: {error}") from error


def cpu_features() -> Mapping[str, bool]:
    features: dict[str, bool] = import_module("numpy._core._multiarray_umath").__cpu_features__
    return features


@functools.cache
def _cpu() -> object:
    """What tells this processor from another that shares the cache, as over a network."""
    info = Path("/proc/cpuinfo")
    if not info.exists():
        return cpu_features()
    with info.open() as lines:
        first_core = itertools.takewhile(str.strip, lines)
        return [line for line in first_core if line.partition(":")[0].strip() in _CPU_FIELDS]
