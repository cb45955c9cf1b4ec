"""Graphs in ball arithmetic, at many points.

They run as straight-line Python, since a loop over the steps would cost half as much again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from flint import ctx
from gen_ops.symbolic.balls import FUNCTIONS, Ball, from_fraction, whole_power
from gen_ops.symbolic.expr import Expr, number, postorder, variable

_SPELLINGS = {
    **{"add": "{} + {}", "sub": "{} - {}", "mul": "{} * {}", "div": "{} / {}", "neg": "-{}"},
    **{"lt": "{} < {}", "le": "{} <= {}", "eq": "{} == {}", "ne": "{} != {}"},
    **{"and": "{} and {}", "or": "{} or {}", "not": "not {}", "select": "{1} if {0} else {2}"},
}
_WHOLE_POWERS = range(-64, 65)


class BallProgram:
    """Both sides of a select are computed."""

    def __init__(self, roots: Sequence[Expr], names: Sequence[str]) -> None:
        fixed = [node for node in postorder(roots) if not node.variables]
        self._fixed = _compiled(fixed, [])
        self._steps = _compiled(roots, [*map(variable, names), *fixed])
        self._constants: dict[int, list[Ball]] = {}  # at each precision

    def __call__(self, point: Sequence[Ball]) -> list[Ball]:
        if ctx.prec not in self._constants:
            self._constants[ctx.prec] = self._fixed()
        return self._steps(*point, *self._constants[ctx.prec])


def _compiled(roots: Sequence[Expr], arguments: Sequence[Expr]) -> Callable[..., list[Ball]]:
    """Every name in the source is ours, so no text of a formula becomes code."""
    names = {node: f"v{i}" for i, node in enumerate(arguments)}
    lines = [f"def run({', '.join(names.values())}):"]
    scope: dict[str, Any] = {"whole_power": whole_power}
    for node in postorder(roots):
        if node not in names:
            text = _spelling(node, scope).format(*(names[arg] for arg in node.args))
            names[node] = f"v{len(names)}"
            lines.append(f"{names[node]} = {text}")
    lines.append(f"return [{', '.join(names[root] for root in roots)}]")
    exec("\n ".join(lines), scope)
    run: Callable[..., list[Ball]] = scope["run"]
    return run


def _spelling(node: Expr, scope: dict[str, Any]) -> str:
    """With a field for each argument. A function that it calls is added to `scope`."""
    if node.op in _SPELLINGS:
        return _SPELLINGS[node.op]
    if node.op == "pow" and (power := node.args[1]).op == "number" and power.value in _WHOLE_POWERS:
        return "{0} * {0}" if power is number(2) else f"whole_power({{}}, {power.value})"
    name = f"f{len(scope)}"
    is_number = node.op == "number"
    scope[name] = functools.partial(from_fraction, node.value) if is_number else FUNCTIONS[node.op]
    return f"{name}({', '.join(['{}'] * len(node.args))})"
