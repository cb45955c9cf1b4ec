"""Keep an atom's digits where it crosses 0, if its argument comes mostly from data.

The measure forgives the error near a zero as far as moving an input would move that zero. Data are
exact, so with small inputs the distance to the zero is needed to more digits than the dtype has.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from gen_ops.symbolic.balls import FUNCTIONS, Ball, ball, precision, smooth_value, to_fraction
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.expr import ZERO, Expr, call, postorder, select, substitute, variable

from ..graph.machine import EXACT, RARELY, to_machine, unmarked
from ..stabilise.propose.fits import about
from .compensate import residual

_X = variable("x")
_GRID = [2.0**k * step for k in range(-3, 4) for step in (1.03125, 1.28125, 1.65625)]
_MOST_ROOTS = 4  # with more, the atom is a wave
_BITS = 220  # of a root; the fit divides by the distance to it, from 2**-140 up
_REACH = 4  # a fit covers this fraction of its root, and the inputs' share must be as small


def near_roots(form: Expr, atom: Expr, argument: Expr, inputs: Sequence[str], dtype: str) -> Expr:
    """`form`, which is `atom` at `argument`, with a rare branch beside each zero of `atom`."""
    plain = unmarked(argument)
    shares = (abs(variable(x) * differentiate(plain, x)) for x in inputs if x in plain.variables)
    from_data = call("lt", to_machine(_REACH * sum(shares, ZERO)), abs(plain))
    for root in _roots(atom):
        radius = Fraction(2) ** int(np.frexp(float(root))[1]) / _REACH
        fits = about(functools.partial(_value, atom), _X, root, radius, float(root), dtype)
        if fit := next((fit for fit in fits if len(fit.guards) == 1), None):
            high = Fraction(float(np.array(float(root), dtype)))
            rough = plain - high
            exact = call(EXACT, rough + (residual(plain, dtype) - (root - high)))
            is_near = call("and", substitute(fit.guards[0], {_X - root: rough}), from_data)
            form = select(call(RARELY, is_near), substitute(fit.form, {_X - root: exact}), form)
    return form


def _value(atom: Expr, at: Ball) -> Ball:
    with precision(4 * _BITS):
        return smooth_value(atom, {_X: at})


@functools.cache
def _roots(atom: Expr) -> list[Fraction]:
    smooth = all(n.op in (*FUNCTIONS, "variable", "number") for n in postorder([atom]))
    if not smooth or atom.variables != {_X.name}:
        return []
    brackets = [
        (a, b)
        for side in (1, -1)
        for a, b in itertools.pairwise(ball(side * x) for x in _GRID)
        if _value(atom, a) * _value(atom, b) < 0
    ]
    roots = []
    for a, b in brackets if len(brackets) <= _MOST_ROOTS else ():
        with precision(2 * _BITS):
            rises = _value(atom, a) < 0
            for _ in range(_BITS):
                middle = (a + b) / 2
                a, b = (middle, b) if (_value(atom, middle) < 0) == rises else (a, middle)
        if abs(_value(atom, a)) < 2.0**-100:  # not a pole or a jump
            roots.append(to_fraction(a))
    return roots
