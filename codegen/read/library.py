"""A whole `ops.toml`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import Problem, did_you_mean
from ..spec import OpSpec
from .document import Document
from .limits import MAX_OPS
from .link import link
from .names import normal, package_folder
from .standard import is_standard
from .tables import Draft, Table, read_op
from .templates import Templates, read_templates

_FILE_KEYS = {"library": "{ order = 2 }", "ops": '{ square = { expr = "x**2" } }'}
_LIBRARY_KEYS = {
    "package": '"generated"',
    "order": "2",
    "targets": '["engine", "torch"]',
    "templates": '"templates"',
}


@dataclass(frozen=True)
class Library:
    package: Path  # the output folder
    targets: tuple[str, ...]
    ops: tuple[OpSpec, ...]  # in the order of the file
    document: Document = field(compare=False, repr=False)
    templates: Templates | None = None  # the user's own

    def problem(self, op: str, cause: str) -> Problem:
        """A fault that a later stage found in `op`, with its place in the file."""
        return Problem(cause, self.document.name, self.document.line(("ops", op)), op)


def read_library(path: Path, known_targets: Sequence[str]) -> Library:
    """Read and check the file, or raise `BadInput` with every fault in it."""
    document = Document.open(path)
    top = Table(document, (), document.parse(), _FILE_KEYS)
    _check_top(top)
    settings = Table(document, ("library",), top.get("library", dict[str, Any]()), _LIBRARY_KEYS)
    settings.check_keys()
    package = path.parent
    with settings.reading("package"):
        package = package_folder(path.parent, settings.get("package", "generated"))
    templates = None
    with settings.reading("templates"):
        if name := settings.get("templates", ""):
            templates = read_templates(path.parent, name, package)
    targets = _targets(settings, known_targets)
    drafts = _drafts(document, top.get("ops", dict[str, Any]()), settings.order(2))
    # What the standard library becomes must not depend on what it was.
    specs = link(drafts, standard=not is_standard(package))
    document.raise_problems()
    return Library(package, targets, tuple(filter(None, specs.values())), document, templates)


def _check_top(top: Table) -> None:
    for key, value in top.values.items():
        if key in _LIBRARY_KEYS:
            top.report(key, f"`{key}` belongs under a [library] heading")
        elif key not in _FILE_KEYS:
            is_op = isinstance(value, dict) and "expr" in value
            shape = f"an op's heading is [ops.{key if is_op else 'NAME'}]"
            hint = did_you_mean(key, [] if is_op else _FILE_KEYS, shape)
            top.report(key, f"unknown key {key!r}{hint}")
    if top.values.get("ops", {}) == {} and not top.document.problems:
        top.report("ops", 'the file has no ops; add one, as in [ops.square] with expr = "x**2"')


def _targets(settings: Table, known: Sequence[str]) -> tuple[str, ...]:
    names = settings.strings("targets", known)
    listing = f"the targets are {', '.join(known)}"
    if not names and not settings.values.get("templates"):
        settings.report("targets", f"`targets` is empty; {listing}")
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known, listing)
            settings.report("targets", f"unknown target {name!r}{hint}")
    return tuple(name for name in known if name in names)


def _drafts(document: Document, tables: Mapping[str, Any], order: int) -> dict[str, Draft | None]:
    if len(tables) > MAX_OPS:
        document.report(("ops",), f"too many ops: {len(tables):,}, and the limit is {MAX_OPS:,}")
        return {}
    drafts: dict[str, Draft | None] = {}
    by_folded_name: dict[str, str] = {}
    for key, values in tables.items():
        twin = by_folded_name.setdefault(normal(key).casefold(), key)
        if twin != key:
            cause = (
                f"differs from {twin!r} only by case, so on some systems their files would clash"
            )
            document.report(("ops", key), f"the name {cause}")
        if isinstance(values, dict):
            drafts[normal(key)] = read_op(document, key, values, order)
        else:
            document.report(("ops", key), f'an op is a table: [ops.{key}], then expr = "..."')
            drafts[normal(key)] = None
    return drafts
