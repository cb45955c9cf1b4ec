"""The reference at the cost of one evaluation, for the many points where a formula is smooth.

It evaluates the plain partials in ball arithmetic, and so trusts them: `rules` checks them first.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from flint import ctx
from gen_ops.accuracy.differences import Differencer, Differences, Estimate, Place
from gen_ops.accuracy.reference import Reference, settled
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.balls import FUNCTIONS, Ball, from_fraction, magnitude, precision, whole_power
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import (
    COMPARISONS,
    Expr,
    call,
    fold,
    is_exact,
    number,
    postorder,
    rebuild,
    select,
    substitute,
    variable,
)
from gen_ops.symbolic.naming import Wrt

from ..graph.polynomial import Polynomial, expand

_FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **COMPARISONS,
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.not_,
    "select": lambda condition, chosen, otherwise: chosen if condition else otherwise,
}
_Step = tuple[Callable[..., Any], int, int, list[int] | None]
_KINKS = {*COMPARISONS, "min", "max", "abs", "sign", "floor", "ceil", "trunc", "rint", "mod"}
_KINKS |= {"i0e", "i1e"}
_TAILS = ("erf", "erfc")
_FIRST_BITS, _LIMB = 128, 64  # flint works in whole limbs, so a part of one saves nothing
_MORE_BITS = 1100  # reaches the bottom of float64, where a partial cancels to 0


class BallProgram:
    """Graphs as a list of steps on balls. Both sides of a select are computed."""

    def __init__(self, roots: Sequence[Expr], names: Sequence[str]) -> None:
        nodes = [node for node in postorder(roots) if not node.name]
        nodes.sort(key=lambda node: bool(node.variables))
        slots = {node: i for i, node in enumerate([*map(variable, names), *nodes])}
        steps = [_step(node, [slots[arg] for arg in node.args]) for node in nodes]
        count, self._blanks = sum(not node.variables for node in nodes), [None] * len(names)
        self._fixed, self._steps = steps[:count], steps[count:]
        self._constants: dict[int, list[Ball]] = {}  # at each precision
        self._results = [slots[root] for root in roots]

    def __call__(self, point: Sequence[Ball]) -> list[Ball]:
        if ctx.prec not in self._constants:
            self._constants[ctx.prec] = _run(self._fixed, self._blanks[:])[len(point) :]
        values = _run(self._steps, [*point, *self._constants[ctx.prec]])
        return [values[i] for i in self._results]


def _run(steps: Sequence[_Step], values: list[Ball]) -> list[Ball]:
    append = values.append
    for function, a, b, rest in steps:  # nearly every step has one or two arguments
        if rest is not None:
            append(function(*[values[i] for i in rest]))
        else:
            append(function(values[a]) if b < 0 else function(values[a], values[b]))
    return values


def _step(node: Expr, args: list[int]) -> _Step:
    if node.op == "number":
        return functools.partial(from_fraction, node.value), 0, 0, []
    if node.op == "pow" and node.args[1] is number(2):
        return operator.mul, args[0], args[0], None
    if node.op == "pow" and node.args[1].op == "number" and node.args[1].value in range(-64, 65):
        return functools.partial(whole_power, power=int(node.args[1].value)), args[0], -1, None
    if len(args) in (1, 2):
        return _FUNCTIONS[node.op], args[0], args[1] if len(args) == 2 else -1, None
    return _FUNCTIONS[node.op], 0, 0, args


class QuickReference(Reference):
    def __init__(self, subject: Subject, plain: Mapping[Wrt, Expr]) -> None:
        super().__init__(subject)
        self._has_kinks = any(node.op in _KINKS for node in postorder([subject.formula]))
        self._program = None
        self._in_tails = Differencer(replace(subject, formula=_with_tails([subject.formula])[0]))
        if is_exact(subject.formula):  # otherwise the partials are not the slopes of the values
            partials, inputs = dict(plain), list(enumerate(subject.inputs))
            after = {wrt: [tuple(sorted((*wrt, i))) for i, _ in inputs] for wrt in self.wrts}
            for wrt in self.wrts:
                for (_, name), higher in zip(inputs, after[wrt], strict=True):
                    if higher not in partials:
                        partials[higher] = differentiate(plain[wrt], name)
            slot = {wrt: i for i, wrt in enumerate(partials)}
            self._slots = [(wrt, slot[wrt], [slot[w] for w in after[wrt]]) for wrt in self.wrts]
            self._program = BallProgram(_with_tails(list(partials.values())), subject.names)

    def differences(self, point: Sequence[Ball], finer: int = 0) -> Differences:
        sizes = [magnitude(x) for x in point]
        first = _FIRST_BITS + finer + 2 * max(abs(size or 0) for size in sizes)
        first += -first % _LIMB
        found = Differences(Place.TIE, {}, math.inf)
        ladder = (first, 3 * first + _MORE_BITS, 4 * (first + _MORE_BITS))
        # An extreme argument needs its extra bits only if something cancels, or for a limit.
        is_hopeful = first > 4 * _FIRST_BITS and not finer
        for bits in (2 * _FIRST_BITS, *ladder) if is_hopeful else ladder:
            if not self._program:
                break
            with precision(bits):
                partials = self._partials(self._program(point), point)
                done = all(map(settled, partials.values()))
                found = Differences(Place.SMOOTH, partials, math.inf)
                if self._has_kinks or None in sizes or not partials[()].value.is_finite():
                    found = self.differencer.place(point)
                if found.place == Place.UNDECIDED and self.has_band:
                    found = max(found, self._in_tails.place(point), key=lambda each: each.place)
            # The formula as typed may cancel where the partials as evaluated here do not.
            if found.place == Place.SMOOTH or (
                done and found.place == Place.UNDECIDED and not self._has_kinks
            ):
                found = Differences(Place.SMOOTH, partials, found.nearest_branch)
            if found.place > Place.UNDECIDED or (done and found.place == Place.SMOOTH):
                return found
            if found.place == Place.TIE:
                break
        finite = all(estimate.value.is_finite() for estimate in found.partials.values())
        return found if finite and found.place != Place.TIE else super().differences(point, finer)

    def _partials(self, values: list[Ball], point: Sequence[Ball]) -> dict[Wrt, Estimate]:
        partials = {}
        for wrt, own, higher in self._slots:
            scale = abs(values[own])
            for x, slope in zip(point, higher, strict=False):
                scale += abs(x * values[slope])
            partials[wrt] = Estimate(values[own], scale)
        return partials


def _with_tails(roots: Sequence[Expr]) -> list[Expr]:
    """`1 + erf(x)` as `erfc(-x)`, and the like, since far out a sum would need millions of bits."""

    def is_linear(node: Expr) -> bool:
        return node.op in ("add", "sub") or any(arg.op == "number" for arg in node.args)

    def in_tails(line: Polynomial, atoms: Sequence[Expr]) -> Expr:
        if not atoms:
            return line.expr()
        atom, [x] = atoms[0], atoms[0].args
        tail = call("erfc", abs(x))
        tails = (1 - tail, tail - 1) if atom.op == "erf" else (tail, 2 - tail)
        sides = (line + line.slope(atom) * expand(t - atom, is_linear) for t in tails)
        return select(call("lt", 0, x), *(in_tails(side, atoms[1:]) for side in sides))

    def visit(node: Expr, args: list[Expr]) -> Expr:
        line = expand(node, is_linear) if node.op in ("add", "sub") else Polynomial()
        atoms = [a for a in line.atoms() if a.op in _TAILS and not line.slope(a).atoms()][:2]
        inner = (*line.atoms(), *(atom.args[0] for atom in atoms))
        if not atoms:
            return rebuild(node, args)
        return substitute(in_tails(line, atoms), {a: known[a] for a in inner if a in known})

    known: dict[Expr, Expr] = {}
    has_tails = any(node.op in _TAILS for node in postorder(roots))
    return [fold(root, visit, known) if has_tails else root for root in roots]
