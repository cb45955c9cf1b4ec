"""Finished ops and atoms, kept under a hash of all that decides them, so a hit hides no drift.

Rendering is never cached, so templates and targets are no part of the key.
"""

from __future__ import annotations

import hashlib
import pickle
import sys
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gen_ops
from gen_ops.cache import cache_dir

from ..atomic import write_all
from ..spec import OpSpec
from ..versions import GENERATORS, installed

if TYPE_CHECKING:
    from gen_ops.accuracy.subject import Subject

# What `build_op` never runs. A module that is not named here is part of the key.
OUTSIDE_THE_PIPELINE = frozenset(
    {"atomic.py", "cli.py", "commands", "driver", "output", "read", "stamp.py", "targets"}
    | {"api", "audit", "custom", "explain", "holes", "notation", "report"}
)
RUN_TIME_IN_THE_PIPELINE = (
    "symbolic/*.py",
    "accuracy/*.py",
    "standalone/__init__.py",
    "standalone/entries.py",
)


def load(spec: OpSpec | Subject | str) -> Any:
    try:
        # zlib's checksum turns any damage into a miss before pickle sees it.
        return pickle.loads(zlib.decompress(_path(spec).read_bytes()))
    except (OSError, zlib.error):
        return None


def store(spec: OpSpec | Subject | str, op: object) -> None:
    with suppress(OSError):
        write_all({_path(spec): zlib.compress(pickle.dumps(op))})


def pipeline_sources() -> list[Path]:
    generator, run_time = Path(__file__).parents[1], Path(gen_ops.__file__).parent
    return [
        *(
            path
            for path in sorted(generator.rglob("*.py"))
            if path.relative_to(generator).parts[0] not in OUTSIDE_THE_PIPELINE
        ),
        *(p for name in RUN_TIME_IN_THE_PIPELINE for p in sorted(run_time.glob(name))),
    ]


def _path(key: OpSpec | Subject | str) -> Path:
    if isinstance(key, str):  # a digest of the kernels that were verified
        return cache_dir() / "verified" / key
    name = hashlib.sha256(generator_digest() + ascii(key).encode()).hexdigest()
    return cache_dir() / ("ops" if isinstance(key, OpSpec) else "atoms") / name


@cache
def generator_digest() -> bytes:
    versions = (sys.version_info[:2], installed(*GENERATORS, "mpmath", "numpy", "scipy"))
    sources = [(path.name, path.read_bytes()) for path in pipeline_sources()]
    return hashlib.sha256(repr((versions, sources)).encode()).digest()
