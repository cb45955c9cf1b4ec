"""The package's `__init__.py`, which declares each op to the engine."""

from __future__ import annotations

from collections.abc import Sequence

from gen_ops.runtime.package import FORMAT

from ..program import Op
from . import declare, describe
from .environment import render_template
from .layout import excuse_users_text


def render(ops: Sequence[Op]) -> dict[str, str]:
    source = render_template(
        "engine/__init__.py.j2",
        ops=ops,
        format=FORMAT,
        declare=declare,
        describe=describe,
        arguments=_arguments,
    )
    return {"__init__.py": excuse_users_text(source)}


def _arguments(op: Op) -> list[str]:
    return [variable.name for variable in op.spec.variables] + ["axis"] * bool(op.rows)
