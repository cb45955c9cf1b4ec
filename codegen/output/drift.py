"""What `--check` says about a package that is out of date."""

from __future__ import annotations

import difflib
import io
from collections.abc import Iterator

from .manifest import MANIFEST
from .plan import Change, Plan


def diff(change: Change) -> Iterator[str]:
    """The lines of a unified diff that mends the file."""
    path = change.path.as_posix().lstrip("/")
    old_name = "/dev/null" if change.old is None else f"a/{path}"
    new_name = "/dev/null" if change.new is None else f"b/{path}"
    for line in difflib.unified_diff(_lines(change.old), _lines(change.new), old_name, new_name):
        yield line.removesuffix("\n")
        if not line.endswith("\n"):
            yield "\\ No newline at end of file"


def summary(plan: Plan, command: str) -> Iterator[str]:
    """Each file's trouble, the cause if it is known, and the `command` that mends it."""
    for change in plan.changes:
        note = " (not written by gen-ops; move it away)" if change.kind == "foreign" else ""
        yield f"{change.kind}: {change.path}{note}"
    if _only_the_generator_changed(plan):
        yield f"The ops and the generated files are as they were; {_new_versions(plan)}."
    yield f"{plan.package} is out of date. Run `{command}` to regenerate it."


def _lines(content: bytes | None) -> list[str]:
    return io.StringIO((content or b"").decode(errors="replace"), newline="\n").readlines()


def _only_the_generator_changed(plan: Plan) -> bool:
    def is_untouched(change: Change) -> bool:
        name = change.path.relative_to(plan.package).as_posix()
        if change.kind == "missing":
            return name not in plan.before.files
        return change.kind in ("stale", "orphaned")

    before, after = plan.before, plan.after
    paths = {change.path for change in plan.changes}
    differs = before.versions != after.versions or paths != {plan.package / MANIFEST}
    return before.source == after.source and differs and all(map(is_untouched, plan.changes))


def _new_versions(plan: Plan) -> str:
    moves = [
        f"{name} ({old} then, {new} now)"
        for name, new in plan.after.versions.items()
        if (old := plan.before.versions.get(name, new)) != new
    ]
    return f"the only cause is another version of {' and '.join(moves) or 'gen-ops or SymPy'}"
