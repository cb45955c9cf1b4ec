"""Cancel a pole, as in `(p**a - q**a)/a` at `a = 0`, by divided differences.

For the distance `H` to the pole, each step is written as a power of `H` times a mantissa. One that
is 0 at the pole is `H` times its slope, `(m - m0)/H`, and the slope of each step follows from those
of its arguments with no division by `H`. So that of `exp(H*w)` is `w*g(H*w)`, for the atom
`g(x) = (exp(x) - 1)/x`.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import NamedTuple

from gen_ops.symbolic.balls import FUNCTIONS, Ball, ball, precision, smooth_value
from gen_ops.symbolic.calculus import ATOM_PREFIX, partial_by
from gen_ops.symbolic.expr import (
    ONE,
    ZERO,
    Expr,
    call,
    fold,
    number,
    postorder,
    rebuild,
    substitute,
    variable,
)
from gen_ops.symbolic.primitives import exp, log

from ..graph.inners import NOT_ANALYTIC, X
from .symbols import whole_power

H = variable("_h")
_MOST_SLOPES = 3  # of one step, which is the highest order of a pole
_BITS, _SAME = 400, 2.0**-300
_SIMPLE = 10_000  # the largest denominator of a number that is recognised
_ELSEWHERE = -1, 37  # multiples of a variable
_LOG = log(1 + X)


class NoLimit(Exception):
    """The pole is a true one, or a step beside it has no rule."""


class Term(NamedTuple):
    mantissa: Expr
    power: int = 0  # of `H`

    @property
    def value(self) -> Expr:
        if self.power < 0:
            raise NoLimit
        return _product(self.mantissa, H**self.power)


class Remainder(NamedTuple):
    """An atom: a function of `X`, less its first `terms` Taylor terms, over that power of `X`."""

    function: Expr
    terms: int

    def coefficient(self, k: int) -> Expr:
        slope = partial_by(self.function, [X.name] * k)
        return _recognised(substitute(slope, {X: ZERO}) / math.factorial(k), [{}])

    @property
    def formula(self) -> Expr:
        first = (_product(self.coefficient(k), X**k) for k in range(self.terms))
        return (self.function - sum(first, ZERO)) / X**self.terms

    def is_near(self, x: Expr) -> Expr:
        """Further out, the function has moved so far that subtracting loses little."""
        if self.function is _LOG:
            return call("and", call("lt", number(-7) / 8, x), call("lt", x, 7))
        return call("lt", abs(x), 2)


class Expansion:
    """About `moving = centre`. `points` are unremarkable values of every variable."""

    def __init__(self, moving: Expr, centre: Expr, points: Sequence[Mapping[str, float]]) -> None:
        self.atoms: dict[str, Remainder] = {}  # by the op that stands for each
        self.has_divided = False
        self.moving, self.centre, self._points = moving, centre, points
        self._terms: dict[Expr, Term] = {}
        self._centres = {moving: centre, H: ZERO}
        self._slopes = {moving: ONE, H: ONE}

    def term(self, root: Expr) -> Term:
        return fold(root, self._visit, self._terms)

    def at_centre(self, root: Expr) -> Expr:
        def visit(old: Expr, args: list[Expr]) -> Expr:
            if not self._moves(old):
                return old
            if atom := self.atoms.get(old.op):  # its argument is a multiple of `H`
                return atom.coefficient(atom.terms)
            if old.op == "mul" or (old.op == "div" and args[0] is ZERO):
                return _recognised(_product(*args), self._points)
            return _recognised(rebuild(old, args), self._points)

        return fold(root, visit, self._centres)

    def _moves(self, node: Expr) -> bool:
        return not node.variables.isdisjoint((self.moving.name, H.name))

    def _visit(self, node: Expr, args: list[Term]) -> Term:
        if not self._moves(node):
            return Term(node)
        term = self._step(node, args) if args else Term(node)
        with suppress(NoLimit):
            for _ in range(_MOST_SLOPES):
                if term.mantissa is ZERO or self.at_centre(term.mantissa) is not ZERO:
                    break
                term = Term(self._slope(term.mantissa), term.power + 1)
        return term

    def _step(self, node: Expr, args: list[Term]) -> Term:
        a, b = args[0], args[-1]
        match node.op:
            case "add" | "sub" | "neg":
                least = min(a.power, b.power)
                aligned = (Term(x.mantissa, x.power - least).value for x in args)
                return Term(call(node.op, *aligned), least)
            case "mul":
                return Term(_product(a.mantissa, b.mantissa), a.power + b.power)
            case "div":
                self.has_divided |= b.power > 0
                return Term(a.mantissa / b.mantissa, a.power - b.power)
            case "pow" if n := whole_power(node):
                self.has_divided |= n < 0 < a.power
                return Term(a.mantissa**n, a.power * n)
            case "pow" if b.power < 0:
                return self.term(exp(node.args[1] * log(node.args[0])))
        return Term(rebuild(node, [x.value for x in args]))

    def _slope(self, node: Expr) -> Expr:
        if node not in self._slopes:
            self._slopes[node] = self._new_slope(node) if self._moves(node) else ZERO
        return self._slopes[node]

    def _new_slope(self, node: Expr) -> Expr:
        slope, centre = self._slope, self.at_centre
        a, b = node.args[0], node.args[-1]
        match node.op:
            case "add" | "sub" | "neg":
                return call(node.op, *map(slope, node.args))
            case "mul":
                a, b = (b, a) if centre(b) is ZERO else (a, b)
                rest = ZERO if centre(a) is ZERO else _product(centre(a), slope(b))
                return _product(slope(a), b) + rest
            case "div":
                return (slope(a) - _product(centre(node), slope(b))) / b
            case "pow" if n := whole_power(node):
                return slope(a * a ** (n - 1) if n > 0 else 1 / a**-n)
            case "exp" | "expm1":
                return centre(exp(a)) * self._through(Remainder(exp(X), 1), slope(a))
            case "pow":
                return centre(node) * self._through(Remainder(exp(X), 1), slope(b * log(a)))
            case "log" | "log1p":
                return self._through(Remainder(_LOG, 1), slope(a) / centre(a + (node.op != "log")))
            case op if atom := self.atoms.get(op):
                return self._through(atom._replace(terms=atom.terms + 1), slope(a))
            case op if not node.args[1:] and op not in NOT_ANALYTIC and not centre(a).variables:
                return self._through(Remainder(call(op, centre(a) + X), 1), slope(a))
        raise NoLimit

    def _through(self, atom: Remainder, inner: Expr) -> Expr:
        ops = {known: op for op, known in self.atoms.items()}
        self.atoms[op := ops.get(atom, f"{ATOM_PREFIX}{len(ops)}")] = atom
        return ZERO if inner is ZERO else _product(inner, call(op, _product(H, inner)))


def _product(a: Expr, b: Expr) -> Expr:
    if -ONE in (a, b):
        return -(b if a is -ONE else a)
    return ZERO if ZERO in (a, b) else a * b


def _recognised(node: Expr, points: Sequence[Mapping[str, float]]) -> Expr:
    """A simple number if an analytic `node` equals it at the points, and so everywhere."""
    ops = {n.op for n in postorder([node]) if n.args and n.variables}
    steps = {n.op for n in postorder([node])} - {"variable", "number"}
    if ops & {"sqrt", *NOT_ANALYTIC} or not steps <= FUNCTIONS.keys():
        return node
    names = sorted(node.variables)

    def value(point: Mapping[str, float]) -> Ball:
        return smooth_value(node, {variable(name): ball(x) for name, x in point.items()})

    with precision(_BITS):
        values = list(map(value, points))
        if not all(x.is_finite() and abs(x) < _SIMPLE for x in values):
            return node
        # `(b*b)**0.5` and `acos(cos(b))` are `b` on one branch alone.
        others = ({**points[0], name: k * points[0][name]} for name in names for k in _ELSEWHERE)
        values += (x for x in map(value, others) if x.is_finite() and x.rad() < _SAME / _SIMPLE)
        simple = Fraction(float(values[0])).limit_denominator(_SIMPLE)
        gaps = (abs(x * simple.denominator - simple.numerator) for x in values)
        return number(simple) if all(gap.contains(0) and gap < _SAME for gap in gaps) else node
