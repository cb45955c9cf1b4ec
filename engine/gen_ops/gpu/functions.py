"""The steps of a kernel that call a function of one element.

Each has that function's results first, in terms of its `parameters`, and its arguments last.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..symbolic.expr import Expr, call, fold, postorder, rebuild, substitute, variable

# With a condition and the usual results between those. Only an element at which it holds pays.
BRANCH = "branch"
OUT_OF_LINE, INLINE = "out_of_line", "inline"
CALLS = (BRANCH, OUT_OF_LINE, INLINE)
_MOST_INLINE = 1000  # steps; Triton's time to lay out a tile grows as their square


def parameters(count: int) -> list[Expr]:
    return [variable(f"a{k}") for k in range(count)]


def results(node: Expr) -> list[Expr]:
    count = len(node.args[0].args)
    return [call(f"{{}}[{k}]", node) for k in range(count)] if count > 1 else [node]


def read(node: Expr) -> Sequence[Expr]:
    """The values that any step takes."""
    return node.args[node.op in CALLS :]


def by_element(steps: Sequence[Expr], is_rare: bool) -> list[Expr]:
    """The same steps in a function. Triton can map only an inline one over a tile."""
    is_apart = is_rare or len(postorder(steps, read)) > _MOST_INLINE
    return _called(INLINE, _called(OUT_OF_LINE, steps) if is_apart else steps)


def _called(kind: str, steps: Sequence[Expr]) -> list[Expr]:
    operands = [node for node in postorder(steps, read) if node.name]
    names = dict(zip(operands, parameters(len(operands)), strict=True))
    body = substitute(call("", *steps), names)
    return results(call(kind, body, *operands)) if operands else list(steps)


def usual_steps(steps: Sequence[Expr]) -> list[Expr]:
    """What `steps` are where no branch is taken. If they have any, whether one is comes last."""
    branches = [node for node in postorder(steps, read) if node.op == BRANCH]
    known = {node.args[0]: node.args[0] for node in branches}
    for node in branches:
        _, *usual = (fold(arg, rebuild, known) for arg in read(node))
        known |= zip(results(node), usual, strict=False)
    conditions = dict.fromkeys(known[node.args[1]] for node in branches)
    is_rare = [functools.reduce(functools.partial(call, "{} | {}"), conditions)] if branches else []
    return [fold(step, rebuild, known) for step in steps] + is_rare
