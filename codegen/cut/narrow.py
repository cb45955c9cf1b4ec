"""Write a formula, and then each partial, as a sum of products of functions of one variable.

Wherever a function is applied to several variables, its argument is named: that is a cut, and a
new variable. `log(sigma * g((y - mu)/sigma))` is `log(sigma) + log(g(z))`, with the cuts
`d = y - mu` and `z = d/sigma`. The chain rule runs through the cuts. A choice between functions of
different variables is named too, and its slope is the same choice between their slopes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from gen_ops.accuracy.subject import Subject
from gen_ops.symbolic.calculus import chain
from gen_ops.symbolic.domain import Interval
from gen_ops.symbolic.expr import (
    CONDITIONS,
    ONE,
    Expr,
    call,
    fold,
    postorder,
    rebuild,
    substitute,
    variable,
)
from gen_ops.symbolic.ranges import value_range

from ..derive import derive
from ..graph.polynomial import Polynomial
from .collect import Collector
from .symbols import Symbols, whole_power

_MOST_TERMS = 60
_ARITHMETIC = ("variable", "number", "pi", "add", "sub", "neg", "mul", "div")
_KINKS = ("min", "max", "select")


class TooWide(Exception):
    """The formula has a step that no cut makes a function of one variable."""


class Kink(NamedTuple):
    """A `min`, `max` or conditional, or one of its derivatives."""

    typed: Expr
    sides: tuple[Polynomial, ...]
    is_slope: bool = False

    def between(self, *sides: Expr) -> Expr:
        args = [*self.typed.args[:-2], *sides]
        return chain(self.typed, args) if self.is_slope else rebuild(self.typed, args)


class Narrower:
    def __init__(self, subject: Subject, with_kinks: bool = False) -> None:
        self.symbols, self._with_kinks = Symbols(subject), with_kinks
        self.kinks: dict[Expr, Kink] = {}
        self.cuts: dict[Expr, Polynomial] = {}  # each new variable, with its definition
        self.typed: dict[Expr, Expr] = {}  # the same as it was typed, which keeps its brackets
        self.slopes: dict[Expr, Expr] = {}  # of each symbol that was differentiated
        self.collected = Collector(self.symbols, self.cuts)
        self._known: dict[Expr, Polynomial] = {}

    def convert(self, root: Expr) -> Polynomial:
        return fold(root, self._visit, self._known)

    def derivative(self, value: Polynomial, name: str) -> Polynomial:
        total = Polynomial()
        for symbol in value.atoms():
            for home in self.symbols.homes(symbol):
                inner = Polynomial.of(ONE) if home == name else Polynomial()
                if variable(home) in self.cuts:
                    inner = self.derivative(self.cuts[variable(home)], name)
                    if self.collected.atoms_in(variable(home)):
                        inner = self.collected(inner)
                    if len(inner.terms) > 1 and self._has_a_kink(inner):  # which cancel exactly
                        inner = self.convert(self._cut(inner, None))
                elif kink := self.kinks.get(variable(home)):
                    sides = tuple(self.derivative(side, name) for side in kink.sides)
                    inner = self._kink(Kink(kink.typed, sides, is_slope=True))
                if inner:
                    total += value.slope(symbol) * self._slope(symbol, home) * inner
        return _bounded(total)

    def named(self, value: Polynomial) -> Polynomial:
        """A term that is a multiple of a cut, as that cut, whose slope is gathered by itself."""
        for cut, definition in self.cuts.items():
            if self.collected.atoms_in(cut) and len(definition.terms) == 1:
                for term in (t for t in value.terms if t[0] == definition.terms[0][0]):
                    own = Polynomial((term,))
                    value += own * definition**-1 * Polynomial.of(cut) - own
        return value

    def _slope(self, symbol: Expr, home: str) -> Polynomial:
        if symbol not in self.slopes:
            self.slopes[symbol] = derive(symbol, [home], 1)[(0,)]
        return self.convert(self.slopes[symbol])

    def _visit(self, node: Expr, args: list[Polynomial]) -> Polynomial:
        power = whole_power(node)
        if len(self.symbols.homes(node)) < 2:
            peels = node.op in ("mul", "div", "neg") or power
            if not (peels and all(self._is_plain(arg) for arg in args)):
                divisors = (n.args[1] for n in postorder([node]) if n.op == "div")
                opens = any(map(self.symbols.homes, divisors))  # 1 + 1/x, to show its pole
                opens = opens and self.symbols.is_polynomial(node)
                return self.collected(self.collected.opened(node)) if opens else Polynomial.of(node)
        if of_a_ratio := self._of_a_ratio(node):
            return self.convert(of_a_ratio)
        a, b = args[0], args[-1]
        match node.op:
            case "add" | "sub" | "neg":
                return _bounded(a + b if node.op == "add" else a - b if node.op == "sub" else -a)
            case "mul":
                return _bounded(self._factor(a, node.args[0]) * self._factor(b, node.args[1]))
            case "div" if self._with_kinks and (parts := self._whole_part(node)):
                return self.convert(parts)
            case "div":
                return self._factor(a, node.args[0]) * self._term(b, node.args[1]) ** -1
            case "pow" if power and self.symbols.homes(a) and len(a.expr().variables) > 1:
                return self.convert(self._single(a, node.args[0])) ** power
            case "pow" if power:
                return self._term(a, node.args[0]) ** power
            case "log":
                return self._log(a, node.args[0])
        return self._call(node, args)

    def _of_a_ratio(self, node: Expr) -> Expr | None:
        """The shares `a/(a + b)` and `b/(a + b)` of positive inputs are functions of one cut."""
        match node.op, node.args:
            case "div", (part, total) if total.op == "add" and part in total.args:
                a, b = sorted(total.args, key=lambda x: x.name)
                inputs = {a.name, b.name} <= {*self.symbols.subject.inputs}
                if inputs and a is not b and all(map(self.symbols.is_positive, total.args)):
                    return substitute(node, {a: a / b, b: ONE})
        return None

    def _whole_part(self, ratio: Expr) -> Expr | None:
        """The slope of `(a - b)/a` cancels, and that of `1 - b/a` does not."""
        above, below = ratio.args
        moves = not below.variables.isdisjoint(self.symbols.subject.inputs)
        if moves and above.op in ("add", "sub") and below in above.args:
            return rebuild(above, [ONE if x is below else x / below for x in above.args])
        return None

    def _call(self, node: Expr, args: Sequence[Polynomial]) -> Polynomial:
        if node.op in _KINKS and any(map(self._has_a_kink, args)):
            return self._kink(Kink(node, tuple(args[-2:])))
        result = rebuild(node, list(map(self._single, args, node.args)))
        if len(self.symbols.homes(result)) < 2:
            return Polynomial.of(result)
        if self._with_kinks and node.op in CONDITIONS:
            return Polynomial.of(node)
        if self._with_kinks and node.op in _KINKS:
            return self._kink(Kink(node, tuple(args[-2:])))
        base, exponent = node.args[0], node.args[-1]
        # A negative base has whole powers, unless the formula needs its logarithm anyway.
        is_real = call("log", base) in postorder([self.symbols.subject.formula])
        if node.op != "pow" or not (is_real or value_range(base, self.symbols.domains)[0] >= 0):
            raise TooWide
        return self.convert(call("exp", exponent * call("log", base)))

    def _log(self, value: Polynomial, typed: Expr) -> Polynomial:
        """Positive factors come out, where that leaves an atom or undoes an exponential."""
        value, outside = self.collected(value), Polynomial()
        for symbol, power in value.terms[0][0] if len(value.terms) == 1 else ():
            apart = symbol.op == "exp" or not self._is_plain(value)
            if apart and self.symbols.is_plain(symbol) and self.symbols.is_positive(symbol):
                log = symbol.args[0] if symbol.op == "exp" else call("log", symbol)
                outside += self.convert(power * log)
                value *= Polynomial.of(symbol, -power)
        rest = self._single(value, None if outside else typed)
        return outside + (Polynomial() if rest is ONE else Polynomial.of(call("log", rest)))

    def _is_plain(self, value: Polynomial) -> bool:
        return all(map(self.symbols.is_plain, value.atoms()))

    def _factor(self, value: Polynomial, typed: Expr) -> Polynomial:
        """A sum of plain terms is cut, since multiplying it out would lose digits."""
        value = self.collected(value) if len(value.terms) > 1 else value
        return self._term(value, typed) if self._is_plain(value) else value

    def _term(self, value: Polynomial, typed: Expr) -> Polynomial:
        value = self.collected(value) if len(value.terms) > 1 else value
        if not value:
            raise TooWide
        return value if len(value.terms) == 1 else self.convert(self._single(value, typed))

    def _single(self, value: Polynomial, typed: Expr | None) -> Expr:
        """`value` as an expression in one variable, which may be a new cut."""
        if typed and len(self.symbols.homes(typed)) < 2:
            return typed
        if typed and typed.op in CONDITIONS:
            return value.expr()
        value = self.collected(value)
        moving = [term for term in value.terms if self.symbols.homes(Polynomial((term,)))]
        if len(moving) > 1:
            return self._cut(value, typed)
        factors = [pair for monomial, _ in moving for pair in monomial if pair[0].variables]
        if len({symbol.variables for symbol, _ in factors}) < 2:
            return value.expr()
        degree = math.gcd(*(power for _, power in factors))
        core = Polynomial.product((symbol, power // degree) for symbol, power in factors)
        if core**-1 in self.cuts.values():
            core, degree = core**-1, -degree
        term = Polynomial(tuple(moving))
        named = term * core**-degree * Polynomial.of(self._cut(core, None), degree)
        return (value - term + named).expr()

    def _cut(self, value: Polynomial, typed: Expr | None) -> Expr:
        for name, known in self.cuts.items():
            for term in known.terms:
                scale = Polynomial(value.terms[:1]) * Polynomial((term,)) ** -1
                if not any(a.variables for a in scale.atoms()) and scale * known == value:
                    return (scale * Polynomial.of(name)).expr()
        name = self._name(value)
        self.cuts[name] = value
        if typed and all(node.op in _ARITHMETIC for node in postorder([typed])):
            self.typed[name] = typed
        return name

    def _has_a_kink(self, value: Polynomial) -> bool:
        return any(variable(home) in self.kinks for home in self.symbols.homes(value))

    def _kink(self, kink: Kink) -> Polynomial:
        kink = kink._replace(sides=tuple(map(self.collected, kink.sides)))
        if kink.sides[0] == kink.sides[1]:
            return kink.sides[0]
        name = next((name for name, known in self.kinks.items() if known == kink), None)
        name = name or self._name(Polynomial.of(kink.between(*(x.expr() for x in kink.sides))))
        self.kinks[name] = kink
        return Polynomial.of(name)

    def _name(self, value: Polynomial) -> Expr:
        name = variable(f"_u{len(self.cuts) + len(self.kinks) + 1}")
        low, high = value_range(value.expr(), self.symbols.domains)
        zero = any(
            map(self.symbols.may_vanish, value.atoms() if len(value.terms) == 1 else [value.expr()])
        )
        # Only the sign is kept, so that ops with other domains share the atom.
        ends = (0 if low >= 0 else -math.inf, 0 if high <= 0 else math.inf)
        self.symbols.domains[name.name] = Interval(*ends, zero and low >= 0, zero and high <= 0)
        return name


def _bounded(value: Polynomial) -> Polynomial:
    if len(value.terms) > _MOST_TERMS:
        raise TooWide
    return value
