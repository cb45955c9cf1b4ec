"""Build a row-wise or shaped op without its patches, or warn that their slopes are wrong."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.expr import Expr, postorder, spine

from ..graph.radicals import NOT_ANALYTIC
from ..graph.words import quoted
from ..program import Op
from ..spec import OpSpec
from ..verify.simulate import Simulator
from .patches import Patch, Scalars, patches_of, without

# Given more caveats, it makes an op, and the forms of its values in a subject's variables.
Build: TypeAlias = Callable[[OpSpec, tuple[str, ...]], tuple[Op, Sequence[Expr]]]


def past_patches(spec: OpSpec, subject: Subject, scalars: Scalars, build: Build) -> Op:
    """No search judges these forms, so a patch goes only if every limit is found without it."""
    found = list(patches_of(spec.results, subject, scalars))
    needless = [patch for patch in found if patch.holes]
    if needless and _is_analytic(needless, spec.results):
        bare = replace(spec, results=tuple(without(needless, root) for root in spec.results))
        op, values = build(bare, _caveats(patch for patch in found if not patch.holes))
        there = Simulator(subject.names, [row for p in needless for row in p.holes], "float64")
        if all(math.isfinite(x) for value in values for x in there.value(value)):
            return replace(op, spec=spec)
    return build(spec, _caveats(found))[0]


def _caveats(patches: Iterable[Patch]) -> tuple[str, ...]:
    return tuple(
        f"partials: wrong where {quoted(patch.gap)} is 0, as the branch for that place has the "
        "formula's value but not its slopes; write its series there"
        for patch in patches
    )


def _is_analytic(patches: Sequence[Patch], roots: Sequence[Expr]) -> bool:
    """Whether the branches, which agree at a few points of each patch, must agree on all of it."""
    tests = {patch.test for patch in patches}
    choices = (n for n in postorder(roots) if n.op == "select")
    sides = (x for n in choices if tests & {*spine(n.args[:1], "not")} for x in n.args[1:])
    steps = postorder(without(patches, side) for side in sides)
    return not any(node.op in ("select", *NOT_ANALYTIC) for node in steps)
