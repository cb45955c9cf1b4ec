"""Choose among the candidates: first the quickest for usual inputs, then exceptions."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.expr import (
    CONDITIONS,
    PI,
    Expr,
    call,
    postorder,
    substitute,
    variable,
)

from ...graph.machine import cost, step_cost, steps, to_machine, usual_cost
from ...verify.evidence import Evidence
from ..candidate import Candidate
from ..witness import label_tests
from .assemble import Assembler, leaves
from .cuts import Feature
from .losses import FAILS, NEEDS_WORK, STEP
from .tree import Learner, Split, Tree

_MOST_NUMBERS = 36
_MOST_SWAPPED_LEAVES = 8


class Chooser:
    def __init__(
        self,
        subject: Subject,
        candidates: Sequence[Candidate],
        evidence: Evidence,
        losses: Callable[[Candidate], Array],
        beside: Sequence[Expr] = (),
    ) -> None:
        """A kernel often computes the forms `beside` as well, so their steps count half."""
        self.subject, self.candidates, self.evidence = subject, candidates, evidence
        self.beside = beside
        self.losses = np.array(list(map(losses, candidates)))
        self.usual, self.assembler = evidence.usual, Assembler(candidates, evidence)
        self.costs = [STEP * usual_cost(c.form) for c in candidates]

    def tree(self, keep_typed: bool, joined: int = 0) -> Tree:
        """A `joined` candidate stays wherever it is accurate, as the first does if `keep_typed`."""
        if joined or (keep_typed and not self.losses[0, self.usual].any()):
            self.costs[joined] = 0
        points = np.arange(len(self.usual))
        tests = (
            label_tests(self.subject) if self.losses[0].any() or self.costs[0] > 30 * STEP else []
        )
        return self._cheapened(self._by_label(tests, points))

    def _by_label(self, tests: Sequence[Sequence[Expr]], points: Array) -> Tree:
        """A tree of its own for each label, since candidates are made for one label each."""
        if not tests or not points.size:
            return self._learn(points)
        if not tests[0]:
            return self._by_label(tests[1:], points)
        holds = self.evidence.value(tests[0][0])
        yes = self._by_label(tests[1:], points[holds[points]])
        no = self._by_label([tests[0][1:], *tests[1:]], points[~holds[points]])
        return yes if yes == no else Split(tests[0][0], yes, no, holds)

    def _learn(self, points: Array, is_a_side: bool = False) -> Tree:
        costs = self._costs_on(points) if is_a_side else self.costs
        losses = self.losses[:, points]
        if not points.size or losses.min(axis=0).sum() == losses.sum(axis=1).min():
            return Learner(self.losses, costs, [], self.usual).learn(points)
        present = [c for c, row in zip(self.candidates, losses, strict=True) if (row < FAILS).any()]
        features = self._features(present, [])
        first = Learner(self.losses, costs, features, self.usual)
        main = first.learn(points[self.usual[points]])
        forms = [self.candidates[leaf.position].form for leaf in leaves(main, self.evidence)]
        features = self._features(present, forms)
        # `main` joins the candidates, and is the only one that usual inputs may take.
        along = first.along(main)
        others = np.where(self.usual, np.maximum(self.losses, along) + NEEDS_WORK, self.losses)
        second = Learner(np.vstack([others, along]), [*costs, 0], features, self.usual & False)
        grafted = _grafted(second.learn(points), len(costs), main)
        last = Learner(self.losses, costs, features, self.usual)
        options = [last.polish(grafted, points), last.refit(grafted, points)]
        if not is_a_side and (sign := self._exponent_sign(forms)) and isinstance(options[0], Split):
            holds = self.evidence.value(sign)
            sides = (points[holds[points]], points[~holds[points]])
            yes, no = (self._learn(side, is_a_side=True) for side in sides)
            options.insert(0, Split(sign, yes, no, holds))  # first, to win a tie

        def true_price(tree: Tree) -> int:
            form = self.assembler.form(tree)
            both = usual_cost(form) + usual_cost(form, *self.beside)
            run_time = STEP * both // 2 + cost(form) // 8
            return int(last.along(tree)[points].sum()) + run_time

        return min(options, key=true_price)

    def _costs_on(self, side: Array) -> list[int]:
        """An exponential that grows on one side of a sign shares nothing, so it counts twice."""

        def surcharge(form: Expr) -> int:
            exps = (node for node in steps([form]) if node.op == "exp")
            grown = (e for e in exps if (self.evidence.value(e.args[0])[side] > 0).any())
            return STEP * sum(map(step_cost, grown))

        if all(node.op != "exp" for node in steps(self.beside)):
            return self.costs
        return [own + surcharge(c.form) for own, c in zip(self.costs, self.candidates, strict=True)]

    def _exponent_sign(self, forms: Sequence[Expr]) -> Expr | None:
        """The cut that lets both sides share one exp(-abs(u)), which the greedy choice can miss."""
        for node in steps(forms):
            if node.op == "exp":
                u = node.args[0]
                while u.op == "neg" or (u.op == "mul" and not u.args[0].variables):
                    u = u.args[-1]
                return call("lt", u, 0)
        return None

    def _cheapened(self, tree: Tree) -> Tree:
        """Swap a leaf for an equally good candidate that shares more with the other leaves."""
        found = [leaf for leaf in leaves(tree, self.evidence) if (leaf.reached & self.usual).any()]
        for leaf in found[:_MOST_SWAPPED_LEAVES] if len(found) > 1 else []:
            totals = self.losses[:, leaf.reached].sum(axis=1)
            equals = np.flatnonzero(totals <= totals[leaf.position]).tolist()
            swaps = [_with_leaf(tree, leaf.path, c) for c in equals[:5] if c != leaf.position]
            if swaps and (self.costs[leaf.position] or not leaf.position):  # a joined form stays
                tree = min(
                    [tree, *swaps], key=lambda option: usual_cost(self.assembler.form(option))
                )
        return tree

    def _features(self, candidates: Iterable[Candidate], chosen: Sequence[Expr]) -> list[Feature]:
        """What to branch on. A `chosen` form's divisors and result show when it overflows."""
        names = [name for name in self.subject.names if name in self.subject.formula.variables]
        numbers = _quantities(self.subject.formula, names)
        arrays = [x for x in numbers if x.variables - self.subject.params.keys()]
        conditions = [call("lt", abs(a), abs(b)) for a, b in itertools.combinations(arrays[:4], 2)]
        divisions = [node for node in steps(chosen) if node.op == "div"]
        limits = [*chosen, *(arg for node in divisions[:3] for arg in node.args)]
        limits *= len(names) > 1 and not self.subject.has_slow_path
        for option in candidates:
            for node in (*option.guards, *option.features):
                node = node.args[0] if node.op in ("not", "neg") else node
                if node.op == "le" and node.args[0].op == "abs" and not node.args[1].variables:
                    numbers.insert(0, node.args[0].args[0])  # a series need not be used to its edge
                elif node.op in CONDITIONS:
                    conditions.append(node)
                elif len(names) > 1:
                    numbers.append(node)
        sizes = [form for x in numbers for form in (x, x if x.op == "abs" else abs(x))]
        forms = [*dict.fromkeys(conditions), *list(dict.fromkeys(sizes))[:_MOST_NUMBERS]]
        plain = [self._feature(form, False) for form in forms if form.variables]
        return plain + [self._feature(abs(form), True) for form in limits if form.variables]

    def _feature(self, form: Expr, extreme: bool) -> Feature:
        form = to_machine(form)
        # A threshold on x may hold for the sampled params alone, when it belongs on beta*x.
        blind = bool(self.subject.params) and not form.variables & self.subject.params.keys()
        price = 2 if extreme else min(cost(form), 60)
        values, tiny = self.evidence.value(form), np.finfo(self.evidence.dtype).tiny
        if values.dtype != bool:  # no threshold among the subnormals, which some targets flush
            values = np.where(np.abs(values) < tiny, np.sign(values) * tiny, values)
        return Feature(form, values, price, 3 + 8 * blind, extreme)


def _quantities(formula: Expr, names: Sequence[str]) -> list[Expr]:
    """The variables, but f - y in place of f and y if the formula sees only that."""
    found = list(map(variable, names))
    for node in postorder([formula]):
        pair = node.op in ("add", "sub") and all(arg in found for arg in node.args)
        if pair and not node.variables & substitute(formula, {node: PI}).variables:
            found = [node, *(x for x in found if x not in node.args)]
    return found


def _grafted(tree: Tree, position: int, branch: Tree) -> Tree:
    if isinstance(tree, Split):
        yes, no = (_grafted(side, position, branch) for side in (tree.yes, tree.no))
        return replace(tree, yes=yes, no=no)
    return branch if tree == position else tree


def _with_leaf(tree: Tree, path: Sequence[Expr], position: int) -> Tree:
    if not isinstance(tree, Split):
        return position
    if path[0] is tree.condition:
        return replace(tree, yes=_with_leaf(tree.yes, path[1:], position))
    return replace(tree, no=_with_leaf(tree.no, path[1:], position))
