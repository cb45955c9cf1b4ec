"""The reference at the cost of one evaluation, for the many points where a formula is smooth.

It evaluates the plain partials in ball arithmetic, and so trusts them: `rules` checks them first.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gen_ops.accuracy.differences import Differences, Estimate, Place
from gen_ops.accuracy.reference import Reference, settled
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.balls import FUNCTIONS, Ball, from_fraction, magnitude, precision
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import COMPARISONS, Expr, is_exact, postorder
from gen_ops.symbolic.naming import Wrt

_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **COMPARISONS,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "select": lambda condition, chosen, otherwise: chosen if condition else otherwise,
}
_KINKS = {*COMPARISONS, "min", "max", "abs", "sign", "floor", "ceil", "trunc", "rint", "mod"}
_FIRST_BITS = 128
_LAST_BITS = 1100  # reaches the bottom of float64, where a partial cancels to 0


class BallProgram:
    """Graphs as a list of steps on balls. Both sides of a select are computed."""

    def __init__(self, roots: Sequence[Expr], names: Sequence[str]) -> None:
        nodes = [node for node in postorder(roots) if node.op != "variable"]
        slots = {node: names.index(node.name) for node in postorder(roots) if node.name}
        slots |= {node: len(names) + i for i, node in enumerate(nodes)}
        self._steps = [_step(node, [slots[arg] for arg in node.args]) for node in nodes]
        self._results = [slots[root] for root in roots]

    def __call__(self, point: Sequence[Ball]) -> list[Ball]:
        values = list(point)
        for function, a, b, rest in self._steps:  # nearly every step has one or two arguments
            if rest is not None:
                values.append(function(*[values[i] for i in rest]))
            else:
                values.append(function(values[a]) if b < 0 else function(values[a], values[b]))
        return [values[i] for i in self._results]


def _step(node: Expr, args: list[int]) -> tuple[Callable[..., Any], int, int, list[int] | None]:
    if node.op == "number":
        exact = functools.cache(lambda: from_fraction(node.value))
        whole = node.value.denominator == 1 and abs(node.value) < 2**60
        return exact if whole else exact.__wrapped__, 0, 0, []
    if len(args) in (1, 2):
        return _FUNCTIONS[node.op], args[0], args[1] if len(args) == 2 else -1, None
    return _FUNCTIONS[node.op], 0, 0, args


class QuickReference(Reference):
    def __init__(self, subject: Subject, plain: Mapping[Wrt, Expr]) -> None:
        super().__init__(subject)
        self._has_kinks = any(node.op in _KINKS for node in postorder([subject.formula]))
        self._program = None
        if is_exact(subject.formula):  # otherwise the partials are not the slopes of the values
            partials, inputs = dict(plain), list(enumerate(subject.inputs))
            after = {wrt: [tuple(sorted((*wrt, i))) for i, _ in inputs] for wrt in self.wrts}
            for wrt in self.wrts:
                for (_, name), higher in zip(inputs, after[wrt], strict=True):
                    if higher not in partials:
                        partials[higher] = differentiate(plain[wrt], name)
            slot = {wrt: i for i, wrt in enumerate(partials)}
            self._slots = [(wrt, slot[wrt], [slot[w] for w in after[wrt]]) for wrt in self.wrts]
            self._program = BallProgram(list(partials.values()), subject.names)

    def differences(self, point: Sequence[Ball], finer: int = 0) -> Differences:
        sizes = [magnitude(x) for x in point]
        first = _FIRST_BITS + finer + 2 * max(abs(size or 0) for size in sizes)
        for bits in (first, 3 * first + _LAST_BITS) if self._program else ():
            with precision(bits):
                found = Differences(Place.SMOOTH, {}, float("inf"))
                if self._has_kinks or None in sizes:
                    found = self.differencer.place(point)
                if found.place == Place.SMOOTH and self._fill(found.partials, point):
                    return found
            if found.place not in (Place.SMOOTH, Place.UNDECIDED):
                break
        return super().differences(point, finer)

    def _fill(self, partials: dict[Wrt, Estimate], point: Sequence[Ball]) -> bool:
        assert self._program
        values = self._program(point)
        for wrt, own, higher in self._slots:
            scale = abs(values[own])
            for x, slope in zip(point, higher, strict=False):
                scale += abs(x * values[slope])
            partials[wrt] = Estimate(values[own], scale)
            if not settled(partials[wrt]):
                return False
        return True
