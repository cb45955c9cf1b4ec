"""The chain rule on expression graphs, with no algebra beyond dropping zeros."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence

from .expr import CONDITIONS, ZERO, Expr, call, fold, select
from .primitives import PRIMITIVES

ATOM_PREFIX = "_atom_"  # of a step that has kernels of its own


def atom_step(step: str, wrt: Iterable[int]) -> str:
    """A partial of an atom's `step`. Each derivative adds a prime, then its position unless 0."""
    name, *marks = step.split("'")
    return "'".join([name, *sorted([*marks, *(str(i or "") for i in wrt)])])


def local_slopes(node: Expr) -> list[tuple[int, Expr]]:
    """(position, slope) for each argument that a primitive's or a declared result moves with."""
    if node.op == "declared":
        slopes = [(i, node.args[i + 1]) for i in range(1, len(node.args), 2)]
    elif node.op.startswith(ATOM_PREFIX):
        slopes = [(i, call(atom_step(node.op, [i]), *node.args)) for i in range(len(node.args))]
    else:
        rules = enumerate(PRIMITIVES[node.op].slopes)
        slopes = [(i, rule(*node.args)) for i, rule in rules if node.args[i].variables]
    return [(i, slope) for i, slope in slopes if slope is not ZERO]


def chain(node: Expr, tangents: Sequence[Expr]) -> Expr:
    """The derivative of `node`, given the derivatives of its arguments."""
    if node.op in CONDITIONS or node.op == "stop_grad" or all(t is ZERO for t in tangents):
        return ZERO
    # A select, not a product with 0 or 1, so that the losing side cannot leak a NaN.
    if node.op == "select":
        return select(node.args[0], tangents[1], tangents[2])
    if node.op in ("min", "max"):
        a, b = node.args if node.op == "min" else reversed(node.args)
        tie = (tangents[0] + tangents[1]) / 2
        return select(call("lt", a, b), tangents[0], select(call("lt", b, a), tangents[1], tie))
    return sum((_times(slope, tangents[i]) for i, slope in local_slopes(node)), ZERO)


def _times(slope: Expr, tangent: Expr, depth: int = 4) -> Expr:
    """The product, which is 0 on a flat branch even if the slope there is infinite."""
    if tangent.op == "select" and depth:
        condition, *sides = tangent.args
        products = [_times(slope, side, depth - 1) for side in sides]
        if any(p is ZERO or (p.op == "select" and ZERO in p.args[1:]) for p in products):
            return select(condition, *products)
    return ZERO if tangent is ZERO else slope * tangent


def differentiate(root: Expr, name: str) -> Expr:
    """The partial derivative of `root` by the variable `name`, as the formula declares it."""

    def visit(node: Expr, tangents: list[Expr]) -> Expr:
        return ZERO + int(node.name == name) if node.op == "variable" else chain(node, tangents)

    return fold(root, visit)


def partial_by(root: Expr, names: Iterable[str]) -> Expr:
    return functools.reduce(differentiate, names, root)
