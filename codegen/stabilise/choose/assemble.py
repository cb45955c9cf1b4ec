"""Turn a tree of candidates into one form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.symbolic.expr import TRUE, Expr, all_of, call, select

from ...graph.machine import RARELY, constant, usual_cost
from ...verify.evidence import Evidence
from ..candidate import Candidate
from .merge import merged_select
from .tree import Split, Tree

_FREE_STEPS = 8  # a branch this cheap is not worth leaving the vector path for


@dataclass(frozen=True)
class Leaf:
    path: tuple[Expr, ...]
    position: int
    reached: Array


def leaves(tree: Tree, evidence: Evidence) -> Iterator[Leaf]:
    stack = [(tree, tuple[Expr, ...](), np.ones(len(evidence.usual), bool))]
    while stack:
        node, path, reached = stack.pop()
        if isinstance(node, Split):
            holds = evidence.value(node.condition)
            stack.append((node.no, (*path, call("not", node.condition)), reached & ~holds))
            stack.append((node.yes, (*path, node.condition), reached & holds))
        else:
            yield Leaf(path, node, reached)


class Assembler:
    """The first candidate has no guards, and serves wherever another's guard fails."""

    def __init__(self, candidates: Sequence[Candidate], evidence: Evidence) -> None:
        self.candidates, self.evidence, self.usual = candidates, evidence, evidence.usual
        self._forms: dict[tuple[Tree, tuple[Expr, ...]], Expr] = {}

    def form(self, tree: Tree, path: tuple[Expr, ...] = ()) -> Expr:
        if (tree, path) not in self._forms:
            self._forms[tree, path] = self._build(tree, path)
        return self._forms[tree, path]

    def _build(self, tree: Tree, path: tuple[Expr, ...]) -> Expr:
        if isinstance(tree, Split):
            yes = self.form(tree.yes, (*path, tree.condition))
            no = self.form(tree.no, (*path, call("not", tree.condition)))
            return self._join(tree.condition, yes, no, path)
        chosen = self.candidates[tree]
        guard = all_of(guard for guard in chosen.guards if not _implied(guard, path))
        return (
            chosen.form
            if guard is TRUE
            else self._join(guard, chosen.form, self.candidates[0].form, path)
        )

    def _join(self, condition: Expr, yes: Expr, no: Expr, path: tuple[Expr, ...]) -> Expr:
        here = self.usual & self.evidence.value(all_of(path))
        if not here.any():
            return select(condition, yes, no)
        merged = merged_select(condition, yes, no, path)
        for when, rare, common in ((condition, yes, no), (call("not", condition), no, yes)):
            holds = self.evidence.value(when)
            if not (here & holds).any():
                base = usual_cost(common, condition, *path)
                if usual_cost(merged, *path) - base <= _FREE_STEPS + base // 8:
                    return merged
                flag = all_of([*path, when]) if (self.usual & holds).any() else when
                return select(call(RARELY, flag), rare, common)
        return merged


def _upper_bound(condition: Expr) -> tuple[Expr, float, bool] | None:
    """(x, c, strict) if `condition` says that x is below c; x is negated for a lower bound."""
    flipped = condition.op == "not"
    inner = condition.args[0] if flipped else condition
    if inner.op not in ("lt", "le"):
        return None
    (a, b), strict = inner.args[:: -1 if flipped else 1], (inner.op == "lt") != flipped
    low, high = constant(a), constant(b)
    return (a, high, strict) if high is not None else None if low is None else (-b, -low, strict)


def _implied(guard: Expr, path: Sequence[Expr]) -> bool:
    wanted = _upper_bound(guard)
    if guard in path or wanted is None:
        return guard in path
    x, limit, strict = wanted
    known = [bound for step in path if (bound := _upper_bound(step))]
    return any(
        (y is x or y is abs(x) or y is abs(-x)) and (c < limit or (c == limit and tight >= strict))
        for y, c, tight in known
    )
