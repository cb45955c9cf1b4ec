"""A package as a wheel that needs nothing of the generator: kernels and run time are inside."""

from __future__ import annotations

import base64
import hashlib
import io
import re
import sysconfig
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import gen_ops
from gen_ops.native import compiler, library, prebuilt, runtime
from gen_ops.snapshot import BUILT

from ..atomic import write_all
from ..errors import BadInput, Problem

_NEEDED = ("numpy>", "pycparser>", "scipy>")  # of gen-ops's own requirements
_LEFT_OUT = {"__pycache__", "codegen", "ops", "templates"}
_DOCSTRING = re.compile(r'.*?""".*?"""\n', re.DOTALL)
# Op names never start with an underscore.
_PREAMBLE = """
import importlib.util as _util
import os as _os
import sys as _sys

if not _util.find_spec("gen_ops"):  # an installed one comes first, so that Tensors are shared
    _sys.path.append(_os.path.join(_os.path.dirname(__file__), "_run_time"))
"""


class Toolchain(NamedTuple):
    program: tuple[str, ...]
    machine: str
    tag: str

    @classmethod
    def here(cls) -> Toolchain:
        try:
            program = compiler.Compiler.find().program
        except compiler.Unavailable as reason:
            raise BadInput(Problem(str(reason))) from None
        if compiler.machine() not in prebuilt.LEVELS:
            raise BadInput(Problem(f"no wheel can be built for {compiler.machine()}"))
        return cls(program, compiler.machine(), re.sub(r"\W", "_", sysconfig.get_platform()))

    @classmethod
    def of_zig(cls, target: str, tag: str) -> Toolchain:
        if not (program := compiler.zig()):
            raise BadInput(Problem("--platform needs zig's compiler: pip install ziglang"))
        return cls((*program, "-target", target), target.partition("-")[0], tag)


def write_wheel(
    folder: Path, package: str, name: str, version: str, files: Mapping[str, str], tools: Toolchain
) -> Path:
    texts = {path: text.encode() for path, text in files.items()}
    init = _DOCSTRING.sub(lambda head: head[0] + _PREAMBLE, files["__init__.py"], count=1)
    inside = texts | {"__init__.py": init.encode()} | dict(_run_time()) | _libraries(texts, tools)
    stem, tag = f"{re.sub(r'[-_.]+', '_', name).lower()}-{version}", f"py3-none-{tools.tag}"
    needs = [each for each in metadata.requires("gen-ops") or () if each.startswith(_NEEDED)]
    about = {
        "METADATA": [
            *("Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"),
            f"Requires-Python: {metadata.metadata('gen-ops')['Requires-Python']}",
            *(f"Requires-Dist: {each}" for each in needs),
        ],
        "WHEEL": [
            "Wheel-Version: 1.0",
            "Generator: gen-ops",
            "Root-Is-Purelib: false",
            f"Tag: {tag}",
        ],
    }
    contents = {f"{package}/{path}": content for path, content in sorted(inside.items())}
    for path, lines in about.items():
        contents[f"{stem}.dist-info/{path}"] = "".join(f"{line}\n" for line in lines).encode()
    target = folder / f"{stem}-{tag}.whl"
    write_all({target: _archive(contents, f"{stem}.dist-info/RECORD")})
    return target


def _run_time() -> Iterator[tuple[str, bytes]]:
    root = Path(gen_ops.__file__).parent
    for path in root.rglob("*"):
        parts = path.relative_to(root).parts
        if path.is_file() and _LEFT_OUT.isdisjoint(parts):
            yield "/".join(["_run_time", "gen_ops", *parts]), path.read_bytes()
    licence = metadata.distribution("gen-ops").read_text("licenses/LICENSE")
    yield from [("_run_time/LICENSE", licence.encode())] if licence else ()


def _libraries(texts: Mapping[str, bytes], tools: Toolchain) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as scratch:
        write_all({Path(scratch, path): text for path, text in texts.items() if path[:2] == "c/"})
        builds = [(runtime.sources(), runtime.FLAGS)]
        for path in sorted(Path(scratch, "c").glob("*.c")):
            builds += [(compiler.Sources.read(path), flags) for flags in library.PARTS]

        def build(
            level: str, sources: compiler.Sources, flags: tuple[str, ...]
        ) -> tuple[str, bytes]:
            target = Path(scratch, name := prebuilt.file_name(level, sources, flags))
            compiler.Compiler.at(tools.program, level).compile(sources, [*flags, "-s"], target)
            return f"{BUILT}/{name}", target.read_bytes()

        jobs = [(level, *each) for level in prebuilt.LEVELS[tools.machine] for each in builds]
        with ThreadPoolExecutor(runtime.usable_cpus()) as pool:
            try:
                return dict(pool.map(lambda job: build(*job), jobs))
            except compiler.Unavailable as reason:
                raise BadInput(Problem(str(reason))) from None


def _archive(contents: Mapping[str, bytes], record: str) -> bytes:
    def entry(path: str, content: bytes) -> str:
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        quoted = path.replace('"', '""')
        return f'"{quoted}",sha256={digest},{len(content)}\n'

    listing = "".join(entry(*each) for each in contents.items()) + f"{record},,\n"
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for path, content in {**contents, record: listing.encode()}.items():
            info = zipfile.ZipInfo(path)  # which has no date, so that a build repeats
            info.external_attr = 0o100644 << 16
            archive.writestr(info, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
