"""Gather terms that differ in one variable alone, so that they cancel inside one atom."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction

from gen_ops.symbolic.balls import ball, magnitude, precision
from gen_ops.symbolic.expr import ONE, ZERO, Expr, fold, number, variable

from ..graph.polynomial import RULES, Monomial, Polynomial, expand
from ..verify.ball_program import BallProgram
from .symbols import Symbols, whole_power

# What a way to write a term costs, beside the squares of its plain factors' powers.
_DIVISOR, _ZERO_DIVISOR, _POLE = 3, 1000, 1500
_LARGEST_WEIGHT = 2**12  # of a sum's whole coefficients
_MOST_PRODUCTS = 256  # of terms, when an atom is multiplied out
_NEAR_ZERO = (40, 80)  # an atom's order at 0 is read off at these negative powers of two


class Collector:
    def __init__(self, symbols: Symbols, cuts: Mapping[Expr, Polynomial]) -> None:
        self._symbols, self._cuts = symbols, cuts

    def __call__(self, value: Polynomial) -> Polynomial:
        """`value` with at most one atom for each variable in each term."""
        value = self._with_cuts(value)
        if (opened := self._multiplied_out(value)) != value:
            value = self._with_cuts(opened)
        symbols = self._symbols
        rank = {
            home: max(2 - symbols.is_plain(a) - symbols.is_polynomial(a) for a in atoms)
            for home in symbols.homes(value)
            if (atoms := [a for a in value.atoms() if home in a.variables])
        }
        names = symbols.subject.names
        newest = [*(cut for cut in reversed(symbols.domains) if cut not in names), *names]
        # What cancels in one variable can leave terms that differ in another alone.
        for home in sorted(newest, key=lambda name: -rank.get(name, 0)) * 2:
            if home in symbols.homes(value):
                value = self._merged(value, home)
        return value

    def atoms_in(self, cut: Expr) -> list[Expr]:
        return list(itertools.filterfalse(self._symbols.is_plain, self._cuts[cut].atoms()))

    def _with_cuts(self, value: Polynomial) -> Polynomial:
        for cut, definition in self._cuts.items():
            if len(definition.terms) == 1:
                value = self._absorbed(value, cut, definition)
            else:
                value = self._recognised(value, cut, definition)
        return value

    def _recognised(self, value: Polynomial, cut: Expr, definition: Polynomial) -> Polynomial:
        """With `d = a - b`, the terms of `exp(d) - a + b` meet in one atom."""
        moving = Polynomial(tuple(t for t in definition.terms if t[0]))
        for rest, inner in _grouped(value, lambda symbol: cut.name not in symbol.variables):
            share = value.share_of(rest * moving)
            if share and cut.name in self._symbols.homes(inner):
                value += Polynomial.of(number(share)) * rest * (Polynomial.of(cut) - definition)
        return value

    def _absorbed(self, value: Polynomial, cut: Expr, definition: Polynomial) -> Polynomial:
        """With `z = d/sigma`, the terms `g(z)*d/sigma**2` and `1/sigma` both have 1/sigma."""
        unit = Polynomial.of(cut) * definition**-1
        pivot, step = definition.terms[0][0][0]
        reduced = Polynomial()
        for term in value.terms:
            reduced += Polynomial((term,)) * unit ** (dict(term[0]).get(pivot, 0) // step)
        total, holds_an_atom = Polynomial(), self.atoms_in(cut)
        # Terms that differ in a constant, such as sqrt(2*pi), must take one shift to meet.
        for rest, inner in _grouped(reduced, lambda x: cut.name not in (x.variables or [cut.name])):
            powers = dict(rest.terms[0][0])
            shifts = [powers.get(symbol, 0) / k for symbol, k in definition.terms[0][0]]
            order = self._order_at_zero(inner.expr(), cut)
            shifts += [-max(order, 0)] * any(map(self._meets_a_log(definition), _divisors(rest)))
            options = [
                (self._price(rest * definition**-k) + _POLE * (order + k < 0), abs(order + k), k)
                for k in range(math.floor(min(shifts)), math.ceil(max(shifts)) + 1)
            ]
            shift = min(options)[-1]
            if holds_an_atom and inner.atoms() == [cut] and len(inner.terms) == 1:
                shift = -inner.terms[0][0][0][1]  # written out, it may cancel inside that atom
            total += rest * inner * unit**shift
        return total

    def _price(self, term: Polynomial) -> int:
        poles = itertools.filterfalse(self._meets_a_log(term), _divisors(term))
        steps = sum(1 + k * k if k > 0 else _DIVISOR - k for _, k in term.terms[0][0])
        return steps + _ZERO_DIVISOR * sum(map(self._symbols.may_vanish, poles))

    def _meets_a_log(self, term: Polynomial) -> Callable[[Expr], bool]:
        """Whether a plain divisor may be 0 with a factor of `term`, as in `log(1 + r)/r`."""
        symbols = self._symbols
        logs = [s for s, k in term.terms[0][0] if k > 0 and s.op in ("log", "log1p")]
        homes = {symbols.homes(s) for s in logs if symbols.may_vanish(s)}
        return lambda x: (
            symbols.homes(x) in homes and symbols.is_polynomial(x) and symbols.may_vanish(x)
        )

    def _without_atoms(self, value: Polynomial) -> Polynomial:
        """A sum of atoms may be one plain term: `g + x*g'` is `1/(1 + x)`, for `log(1 + x)/x`."""
        if len(value.terms) < 2 or self._symbols.is_polynomial(value.expr()):
            return value
        short = _multiplied_through(value.expr())
        for form in (short, *(_in_powers_of(x, short) for x in short.atoms() if x.op == "add")):
            if len(form.terms) < 2 and all(map(self._symbols.is_plain, form.atoms())):
                return form
        return value

    def _is_regular(self, term: Polynomial, home: str) -> bool:
        """Whether `term` divides by no atom, and none of its factors has a pole at 0."""
        return all(
            k * self._order_at_zero(symbol, variable(home)) >= 0
            and (k > 0 or self._symbols.is_polynomial(symbol))
            for symbol, k in term.terms[0][0]
            if home in symbol.variables
        )

    def _order_at_zero(self, function: Expr, cut: Expr) -> int:
        names = sorted(function.variables - {cut.name})
        program, params = BallProgram([function], [cut.name, *names]), self._symbols.subject.params
        others = [ball(params.get(name, 1.0)) for name in names]
        side = -1 if 0.5 not in self._symbols.domains[cut.name] else 1
        with precision(1024):
            near, nearer = (magnitude(program([ball((side, -k)), *others])[0]) for k in _NEAR_ZERO)
        if near is None or nearer is None:
            return 0
        return round(max(-999, min(near - nearer, 999)) / (_NEAR_ZERO[1] - _NEAR_ZERO[0]))

    def _multiplied_out(self, value: Polynomial) -> Polynomial:
        """The parts of a factor such as `nu + 1` may each cancel against another term.

        Data are exact, so `1 - y` has digits that its parts would lose.
        """
        symbols, total = self._symbols, Polynomial()
        exact = {*symbols.subject.data, *symbols.subject.params}
        for monomial, weight in value.terms:
            term = Polynomial((((), weight),))
            for symbol, k in monomial:
                opens = k == 1 and symbol.variables.isdisjoint(exact) and len(value.terms) > 1
                term *= self.opened(symbol) if opens else Polynomial.of(symbol, k)
            total += term
        return total

    def opened(self, symbol: Expr) -> Polynomial:
        """`symbol` multiplied out, if it is a polynomial, apart from a step that is too long."""

        def visit(node: Expr, args: list[Polynomial]) -> Polynomial:
            products = math.prod(len(arg.terms) for arg in args)
            if not self._symbols.homes(node) or products > _MOST_PRODUCTS:
                return Polynomial.of(node)
            if power := whole_power(node):
                return math.prod(args[:1] * power, start=Polynomial.of(ONE))
            if node.op == "neg":
                return -args[0]
            return RULES[node.op](*args) if args else Polynomial.of(node)

        opens = self._symbols.is_polynomial(symbol)
        return fold(symbol, visit) if opens else Polynomial.of(symbol)

    def _merged(self, value: Polynomial, home: str) -> Polynomial:
        symbols, total = self._symbols, Polynomial()
        is_inner = any(home in atom.variables for cut in self._cuts for atom in self.atoms_in(cut))
        for rest, inner in _grouped(value, lambda symbol: bool(symbols.homes(symbol) - {home})):
            if not (inner := self._without_atoms(inner)):
                continue
            own = [atom for atom in inner.atoms() if home in atom.variables]
            # Two exponentials that overflow together need a search, and one alone does not.
            has_atom = not all(
                map(symbols.is_polynomial if inner.terms[1:] else symbols.is_plain, own)
            )
            # So does a 0/0, as in (x - 1)/log(x).
            zeros = [(s, k) for s, k in inner.terms[0][0] if s in own and symbols.may_vanish(s)]
            has_atom |= any(s.op == "log" for s, _ in zeros) and len({k > 0 for _, k in zeros}) > 1
            outside = _common(
                inner, [a for a in inner.atoms() if not (has_atom and a in own)], home
            )
            if is_inner and self._is_regular(shared := _common(inner, inner.atoms(), home), home):
                outside = shared
            inner *= outside**-1
            if not has_atom and not inner.expr().variables & symbols.fixed:
                inner = self.opened(inner.expr())
            if inner:
                weight = _common(inner, [] if has_atom else [variable(home)], home)
                total += rest * outside * weight * Polynomial.of((inner * weight**-1).expr())
        return total


def _multiplied_through(root: Expr) -> Polynomial:
    """With its divisors as products, in which terms can cancel."""

    def factors(node: Expr) -> Polynomial:
        if power := whole_power(node):
            return factors(node.args[0]) ** power
        if node.op == "mul":
            return factors(node.args[0]) * factors(node.args[1])
        return Polynomial.product([(node, 1)]) if node is ZERO else Polynomial.of(node)

    def visit(node: Expr, args: list[Polynomial]) -> Polynomial:
        if node.op == "div":
            return args[0] * factors(node.args[1]) ** -1
        if node.op in RULES and math.prod(len(arg.terms) for arg in args) <= _MOST_PRODUCTS:
            return RULES[node.op](*args)
        return -args[0] if node.op == "neg" else factors(node)

    return fold(root, visit)


def _in_powers_of(line: Expr, value: Polynomial) -> Polynomial:
    """For the line `1 + x`, the sum `1 - x/(1 + x)` is one term."""
    opened, total = expand(line), Polynomial()
    x = opened.atoms()[0] if len(opened.atoms()) == 1 else ZERO
    if not x.name or (rate := opened.slope(x)).atoms():
        return value
    same = (Polynomial.of(line) - opened) * rate**-1 + Polynomial.of(x)
    for term in value.terms:
        power = max(dict(term[0]).get(x, 0), 0)
        total += math.prod([same * Polynomial.of(x, -1)] * power, start=Polynomial((term,)))
    return total


def _divisors(term: Polynomial) -> list[Expr]:
    return [symbol for symbol, k in term.terms[0][0] if k < 0]


def _grouped(
    value: Polynomial, is_outside: Callable[[Expr], bool]
) -> list[tuple[Polynomial, Polynomial]]:
    """Each product of the symbols that stay outside, with what it multiplies."""
    groups: dict[Monomial, Polynomial] = {}
    for monomial, weight in value.terms:
        outer = tuple(pair for pair in monomial if is_outside(pair[0]))
        inner = tuple(pair for pair in monomial if not is_outside(pair[0]))
        groups[outer] = groups.get(outer, Polynomial()) + Polynomial(((inner, weight),))
    return [(Polynomial.product(outer), inner) for outer, inner in groups.items() if inner]


def _common(value: Polynomial, symbols: Sequence[Expr], home: str) -> Polynomial:
    """What the terms share of `symbols`, with a weight that makes multiples look alike."""
    powers = [dict(monomial) for monomial, _ in value.terms]
    least = [(s, min(p.get(s, 0) for p in powers)) for s in symbols]
    shared = [(s, k) for s, k in least if all(s in p for p in powers) or s.name == home]
    weights = [weight for _, weight in value.terms]
    unit = Fraction(
        math.gcd(*(w.numerator for w in weights)), math.lcm(*(w.denominator for w in weights))
    )
    whole = max(map(abs, weights)) <= _LARGEST_WEIGHT * unit
    weight = (unit if weights[0] > 0 else -unit) if whole else weights[0]
    return Polynomial.product(shared) * Polynomial.of(number(weight))
