"""Bring the package on disk up to date."""

from __future__ import annotations

import os
from contextlib import suppress

from ..atomic import write_all
from ..errors import BadInput, Problem
from .plan import Plan

_IN_THE_WAY = (
    "gen-ops did not write what is here, so it will not replace it; "
    "move it away, or choose another `package` under [library]"
)


def write(plan: Plan) -> None:
    if foreign := [change.path for change in plan.changes if change.kind == "foreign"]:
        raise BadInput(*(Problem(_IN_THE_WAY, str(path)) for path in foreign))
    contents = {change.path: change.new for change in plan.changes if change.new is not None}
    seconds = {path: int(path.stat().st_mtime) for path in contents if path.exists()}
    write_all(contents)
    for path, second in seconds.items():
        # Python would go on using its bytecode for a file of the same size and second.
        if int(path.stat().st_mtime) <= second:
            os.utime(path, (second + 1, second + 1))
    for change in plan.changes:
        if change.kind == "orphaned":
            # Where names ignore case, the old file of a renamed op is also its new one.
            if change.path.exists() and not any(map(change.path.samefile, contents)):
                change.path.unlink(missing_ok=True)
            with suppress(OSError):
                change.path.parent.rmdir()  # only if that left it empty
