"""Learn which candidate to use where: a small decision tree over the judged points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.symbolic.expr import Expr

from .cuts import Cut, Feature, best_cut
from .losses import FAILS, UNGUARDED

_DEEPEST = 10
_MOST_SPLITS = 30
_RARE_DISCOUNT = 10  # a step that usual inputs never reach costs this many times less


@dataclass(frozen=True)
class Split:
    condition: Expr
    yes: Tree
    no: Tree
    holds: Array = field(compare=False)  # at every point
    price: int = 0


Tree: TypeAlias = "Split | int"  # a leaf is a candidate's position


class Learner:
    """Minimises the points' losses plus the cost of the leaves and splits.

    `losses` has a row of whole numbers for each candidate, so ties break alike on every machine.
    """

    def __init__(
        self, losses: Array, costs: Sequence[int], features: Sequence[Feature], usual: Array
    ) -> None:
        self.losses, self.features, self.usual = losses, features, usual
        # Between equals, the candidate that also holds elsewhere is the safer one.
        failing = (losses >= FAILS) & (losses < UNGUARDED)
        risks = (24 * failing.mean(axis=1)).astype(np.int32)
        self.costs = np.array(costs, np.int32) + risks // 2
        self.rare_costs = np.array(costs, np.int32) // _RARE_DISCOUNT + risks
        self.splits_left = _MOST_SPLITS

    def learn(self, points: Array) -> Tree:
        return self.polish(self._grow(points, 0), points)

    def _grow(self, points: Array, depth: int) -> Tree:
        """Greedily, with each cut chosen as if one candidate were to serve each side."""
        leaf, losses = self._leaf(points), self.losses[:, points]
        if self._room(points) < 15 or depth == _DEEPEST or self.splits_left <= 0:
            return leaf
        useful = _undominated(losses, self.costs)
        cut = best_cut(self.features, points, self.losses[useful], self.rare_costs[useful])
        if cut is None:
            return leaf
        self.splits_left -= 1
        sides = {True: points[cut.holds[points]], False: points[~cut.holds[points]]}
        # The side with more to gain goes first, in case the splits run out.
        order = sorted(sides, key=lambda side: -self._room(sides[side]))
        grown = {side: self._grow(sides[side], depth + 1) for side in order}
        return self._better(points, leaf, _split(cut, grown[True], grown[False]))

    def polish(self, tree: Tree, points: Array) -> Tree:
        """Choose each cut again now that its subtrees are known, and drop what is not needed."""
        if not isinstance(tree, Split):
            return self._better(points, tree, self._leaf(points))
        holds = tree.holds[points]
        yes, no = self.polish(tree.yes, points[holds]), self.polish(tree.no, points[~holds])
        options = [self.refit(yes, points), self.refit(no, points)]
        both = np.array([self.along(yes), self.along(no)])
        cut = best_cut(self.features, points, both, np.zeros(2, np.int32))
        if cut is not None:
            options.append(self.refit(_split(cut, (yes, no)[cut.yes], (yes, no)[cut.no]), points))
        return self._better(
            points, *options, Split(tree.condition, yes, no, tree.holds, tree.price)
        )

    def refit(self, tree: Tree, points: Array) -> Tree:
        """The same cuts with the best leaves, less any cut that has nothing on one side."""
        if not isinstance(tree, Split):
            return self._better(points, tree, self._leaf(points))
        holds = tree.holds[points]
        if holds.all() or not holds.any():
            return self.refit(tree.yes if holds.any() else tree.no, points)
        yes, no = self.refit(tree.yes, points[holds]), self.refit(tree.no, points[~holds])
        return Split(tree.condition, yes, no, tree.holds, tree.price)

    def _better(self, points: Array, *trees: Tree) -> Tree:
        return min(trees, key=lambda tree: self._total(tree, points))

    def _total(self, tree: Tree, points: Array) -> int:
        if not isinstance(tree, Split):
            return int(self.losses[tree, points].sum() + self._costs(points)[tree])
        holds = tree.holds[points]
        return (
            tree.price + self._total(tree.yes, points[holds]) + self._total(tree.no, points[~holds])
        )

    def along(self, tree: Tree) -> Array:
        """The loss at every point."""
        if not isinstance(tree, Split):
            losses: Array = self.losses[tree]
            return losses
        return np.where(tree.holds, self.along(tree.yes), self.along(tree.no))

    def _costs(self, points: Array) -> Array:
        costs: Array = self.costs if self.usual[points].any() else self.rare_costs
        return costs

    def _leaf(self, points: Array) -> int:
        return int((self.losses[:, points].sum(axis=1) + self._costs(points)).argmin())

    def _room(self, points: Array) -> int:
        """How much loss further cuts could still remove."""
        losses = self.losses[:, points]
        return int(losses.sum(axis=1).min() - losses.min(axis=0).sum())


def _split(cut: Cut, yes: Tree, no: Tree) -> Split:
    return Split(cut.condition, yes, no, cut.holds, cut.price)


def _undominated(losses: Array, costs: Array) -> list[int]:
    """The candidates that no other matches at every point."""
    kept: list[int] = []
    for c in np.lexsort((costs, losses.sum(axis=1))).tolist():
        if not (losses[kept] <= losses[c]).all(axis=1).any():
            kept.append(c)
    return kept
