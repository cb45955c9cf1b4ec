"""Bring the package on disk up to date, in steps after any of which gen-ops may be killed."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from ..atomic import TEMPORARY, apply_in_order
from ..errors import BadInput, Problem
from ..stamp import BANNER
from .manifest import MANIFEST
from .plan import Plan

_IN_THE_WAY = (
    "gen-ops did not write what is here, so it will not replace it; "
    "move it away, or choose another `package` under [library]"
)
_INIT = "__init__.py"
_UNFINISHED = f"""# {BANNER}
raise ImportError(f"gen-ops has not finished writing the package {{__name__!r}}: run gen-ops")
""".encode()


@contextmanager
def one_writer(project: Path) -> Iterator[None]:
    """Wait for any other run that writes in this folder, where the system can lock it."""
    with ExitStack() as stack:
        with suppress(ImportError, OSError):
            import fcntl

            stack.callback(os.close, folder := os.open(project, os.O_RDONLY))
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def write(plan: Plan) -> None:
    if foreign := [change.path for change in plan.changes if change.kind == "foreign"]:
        raise BadInput(*(Problem(_IN_THE_WAY, str(path)) for path in foreign))
    plan.package.mkdir(parents=True, exist_ok=True)
    for leftover in list(plan.package.rglob(TEMPORARY)):  # of a run that was killed
        leftover.unlink()
    apply_in_order(_steps(plan))


def _steps(plan: Plan) -> list[tuple[Path, bytes | None]]:
    lock, init = plan.package / MANIFEST, plan.package / _INIT
    # Removals come first: where names ignore case, a renamed op's old file is also its new one.
    steps = [(change.path, change.new) for change in plan.changes if change.path != lock]
    if len(steps) > 1 and _INIT in plan.files:
        # While some files are old and some are new, the package refuses to be imported.
        others = [step for step in steps if step[0] != init]
        steps = [(init, _UNFINISHED), *others, (init, plan.files[_INIT])]
    if steps:
        # Whatever this run gets to write, the next one must know for its own.
        both = replace(plan.before, files={**plan.after.files, **plan.before.files})
        steps.insert(0, (lock, str(both).encode()))
    # A killed run may have made a folder and not got to write in it.
    absent = (plan.package / name for name in plan.before.names() if name not in plan.files)
    steps += [(path, None) for path in absent if not os.path.lexists(path)]
    return [*steps, (lock, str(plan.after).encode())] if plan.changes else []
