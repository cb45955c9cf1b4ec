"""The reference at the cost of one evaluation, for the many points where a formula is smooth.

It evaluates the plain partials in ball arithmetic, and so trusts them: `rules` checks them first.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gen_ops.accuracy.differences import Differencer, Differences, Estimate, Place
from gen_ops.accuracy.reference import Reference, settled
from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.balls import Ball, magnitude, precision
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import (
    COMPARISONS,
    FALSE,
    ZERO,
    Expr,
    all_of,
    call,
    fold,
    is_exact,
    postorder,
    rebuild,
    select,
    substitute,
    variable,
)
from gen_ops.symbolic.naming import Wrt

from ..graph.polynomial import Polynomial, expand
from .ball_program import BallProgram

_STEPS = {"floor", "ceil", "trunc", "rint", "mod"}
_KINKS = {*COMPARISONS, *_STEPS, "min", "max", "abs", "sign", "i0e", "i1e"}
_CLEARANCE = 2**18  # a size over the gap between a kink's sides: a few dozen roundings of float32
_TAILS = ("erf", "erfc")
_FIRST_BITS, _LIMB = 128, 64  # flint works in whole limbs, so a part of one saves nothing
_MORE_BITS = 1100  # reaches the bottom of float64, where a partial cancels to 0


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
            roots = [_clear_of_kinks(subject.formula)]
            for wrt in self.wrts:
                moves = zip(subject.inputs, after[wrt], strict=True)
                changes = (abs(variable(name) * partials[higher]) for name, higher in moves)
                roots += [partials[wrt], sum(changes, abs(partials[wrt]))]
            self._program = BallProgram(_with_tails(roots), subject.names)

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
                is_clear, *values = self._program(point)
                estimates = map(Estimate, values[::2], values[1::2])
                partials = dict(zip(self.wrts, estimates, strict=True))
                done = all(map(settled, partials.values()))
                found = Differences(Place.SMOOTH, partials, math.inf)
                if not is_clear or None in sizes or not values[0].is_finite():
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


def _clear_of_kinks(formula: Expr) -> Expr:
    """Where no rounding could decide a branch, so that the point needs no closer look."""
    sides: list[Sequence[Expr]] = []
    for node in postorder([formula]):
        if node.op in _STEPS:
            return FALSE
        if node.op in _KINKS:
            [a, *others] = node.args
            sides.append((a, others[0] if others else ZERO))
            if not others and a.op in ("add", "sub"):
                sides.append((a.args[0], a.args[1] if a.op == "sub" else -a.args[1]))
    return all_of(call("lt", abs(a), _CLEARANCE * abs(a - b)) for a, b in sides)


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
