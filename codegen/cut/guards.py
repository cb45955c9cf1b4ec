"""Find a guard against 0/0 that has a width, and so leaves a flat spot in a smooth formula.

`v if t < 1e-8 else ...` has no slope by `t` at 0, which is where training starts. That is the
formula as typed, so the op keeps it, and its author is told.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    Expr,
    call,
    fold,
    is_exact,
    postorder,
    rebuild,
    select,
)
from gen_ops.symbolic.ranges import value_range

from ..graph.words import quoted
from ..verify.ball_program import BallProgram
from .ties import Scalars, Tie, alone, differences, smooth_ties

_NARROW = 1e-3  # a wider one is a part of the model, as the threshold of a Huber loss is
_FAR_OFF = 1e-3  # of a derivative from its limit; a floor alone moves it less


def flat_spots(roots: Sequence[Expr], subject: Subject, scalars: Scalars) -> tuple[str, ...]:
    if not all(map(is_exact, roots)) or not (guards := dict(_guards(roots, subject, scalars))):
        return ()

    def unguarded(old: Expr, args: list[Expr]) -> Expr:
        if old not in guards:
            return rebuild(old, args)
        side = old.args.index(guards[old])
        return (FALSE, TRUE)[side] if old.op in COMPARISONS else args[side]

    typed = [entry for root in roots for entry in scalars(root)]
    bare = [entry for root in roots for entry in scalars(fold(root, unguarded))]
    program, found = BallProgram(typed, subject.names), []
    for size in dict.fromkeys(guards.values()):
        is_zero = call("eq", scalars(size)[0], 0)
        meant = [select(is_zero, *pair) for pair in zip(typed, bare, strict=True)]
        ties = smooth_ties(meant, subject, alone, [is_zero])
        if order := min((k for tie in ties for k in _missed(program, tie, subject)), default=0):
            lost = "the gradient is" if order == 1 else f"the partials of order {order} are"
            found.append(
                f"where {quoted(size)} is near 0, {lost} the guard's and not the formula's; leave "
                "the guard or floor out, since gen-ops finds the limit there"
            )
    return tuple(found)


def _guards(
    roots: Sequence[Expr], subject: Subject, scalars: Scalars
) -> Iterator[tuple[Expr, Expr]]:
    """Each step that compares a size with a tiny number, or keeps it above one, and that size."""
    for node in postorder(roots):
        for size, floor in (node.args, node.args[::-1]) * (node.op in ("lt", "le", "max", "add")):
            is_tiny = 0 < subject.params.get(floor.name, floor.value) <= _NARROW
            if is_tiny and 0 <= value_range(scalars(size)[0], subject.domains)[0] <= _NARROW:
                yield node, size


def _missed(typed: BallProgram, tie: Tie, subject: Subject) -> Iterator[int]:
    """The orders at which the derivatives as typed are not the limits."""
    for point, limits in tie.limits.items():
        found = differences(typed, point, subject, range(1, len(limits) + 1))
        for order in range(1, len(limits)):
            if not np.allclose(found[order].astype(float), limits[order], _FAR_OFF, _FAR_OFF):
                yield order
