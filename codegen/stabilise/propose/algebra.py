"""Write a smooth expression as a rational function of exponentials, logarithms and roots.

In that form large terms cancel exactly, before anything is rounded.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction

from gen_ops.symbolic.balls import FUNCTIONS, Ball, ball, smooth_value
from gen_ops.symbolic.domain import Domain
from gen_ops.symbolic.expr import PI, ZERO, Expr, call, fold, postorder
from gen_ops.symbolic.ranges import value_range

from .field import Factored, Field, Generator
from .ratio import Ratio, TooComplex, terms

_HALF = Fraction(1, 2)
_ONE = Ratio.of(1)
_AT_A_POLE = 0.25
_AT_AN_END = 0.125
_LARGEST_MULTIPLE = 12
_ODD = ("sin", "atan", "asin", "asinh", "atanh", "erf", "erfinv")


class Algebra(Field):
    """`scaled` also pulls the largest term out of roots and logs, and `exp` out of `erfc`."""

    def __init__(self, witness: Mapping[Expr, Ball], domains: Mapping[str, Domain], scaled: bool):
        super().__init__()
        self.witness, self.domains, self.scaled = dict(witness), domains, scaled
        self.guards: list[Expr] = []  # what the rewriting assumed
        self.converted: dict[Expr, Ratio] = {}

    def convert(self, root: Expr) -> Ratio:
        return fold(root, self._visit, self.converted)

    def deflated(self, ratio: Ratio) -> Ratio:
        """With exp(2*u) for exp(u)**2 if no odd power occurs, so that it stays in one factor."""
        ratio = self.simplified(ratio)
        for g in ratio.generators:
            parts = terms(ratio.above) + terms(ratio.below)
            power = math.gcd(*(term.powers.get(g, 0) for term in parts))
            if self[g].op == "exp" and power > 1:
                coarser = self.function("exp", self[g].args[0] * power, positive=True)
                ratio = ratio.replace(g, coarser, power)
        return ratio

    def leaf(self, node: Expr) -> Ratio:
        value, positive = smooth_value(node, self.witness), self._never_negative(node)
        return self.add(Generator("leaf", (), value, node.variables, positive, node))

    def add(self, generator: Generator) -> Ratio:
        return Ratio.generator(self.index(generator))

    def function(self, op: str, *args: Ratio, positive: bool = False) -> Ratio:
        args = tuple(map(self.simplified, args))
        if op in (*_ODD, "cos"):
            if args[0].number == 0:
                return Ratio.of(int(op == "cos"))
            if args[0].leading < 0:
                return self.function(op, -args[0]) * (1 if op == "cos" else -1)
        value = FUNCTIONS[op](*map(self.value, args))
        if op == "log" and abs(value) < 2.0**-20:
            value = self.value(args[0] - 1).log1p()
        return self.add(Generator(op, args, value, self.variables(*args), positive))

    def _never_negative(self, node: Expr) -> bool:
        return value_range(node, self.domains)[0] >= 0

    def _visit(self, node: Expr, args: list[Ratio]) -> Ratio:
        if node.op == "number":
            return Ratio.of(node.value)
        if not args:
            return self.leaf(node)
        a, b = args[0], args[-1]
        match node.op:
            case "add" | "sub":
                return a + b if node.op == "add" else a - b
            case "mul" | "div":
                return a * b if node.op == "mul" else a / b
            case "neg":
                return -a
            case "pow":
                return self._power(node.args[0], a, b)
            case "sqrt" | "cbrt":
                return self.root(a, 2 if node.op == "sqrt" else 3)
            case "hypot":
                return self.root(a * a + b * b, 2)
            case "exp" | "expm1":
                return self.exp(a) - int(node.op == "expm1")
            case "exp2":
                return self.exp(a * self.log(Ratio.of(2)))
            case "sinh" | "cosh":
                return (self.exp(a) + self.exp(-a) * (1 if node.op == "cosh" else -1)) / 2
            case "tanh":
                return (self.exp(a * 2) - 1) / (self.exp(a * 2) + 1)
            case "sigmoid":
                return _ONE / (self.exp(-a) + 1)
            case "softplus":
                return self.log(self.exp(a) + 1)
            case "log" | "log1p":
                return self.log(a + int(node.op == "log1p"))
            case "log2" | "log10":
                return self.log(a) / self.log(Ratio.of(int(node.op[3:])))
            case "sin" | "cos" | "tan":
                sin, cos = self._waves(node.args[0], a)
                return sin / cos if node.op == "tan" else sin if node.op == "sin" else cos
            case "asinh" | "acosh" if (
                self.scaled and node.args[0].op == "exp" and self.value(a) > 8
            ):
                rest = self.root(a**-2 * (1 if node.op == "asinh" else -1) + 1, 2)
                return self.log(a) + self.log(rest + 1)
            case "acos" | "asin" | "acosh" | "atanh" if abs(abs(self.value(a)) - 1) < _AT_AN_END:
                return self._from_the_end(node.op, a)
            case "atan" if abs(self.value(a)) > 1 / _AT_AN_END:
                side = 1 if self.value(a) > 0 else -1
                self.guards.append(call("lt", *(ZERO, node.args[0])[::side]))
                return self.leaf(PI) * Fraction(side, 2) - self.function("atan", _ONE / a)
            case "erf" | "erfc":
                return self._error_function(node.op, a)
            case "gammainc" | "gammaincc":
                tails = [self.function(op, a, b, positive=True) for op in ("gammainc", "gammaincc")]
                own, other = tails if node.op == "gammainc" else tails[::-1]
                return own if self.value(own) < 0.5 else _ONE - other
            case "i0" | "i1" | "i0e" | "i1e" if abs(self.value(a)) > 2:
                return self._bessel(node, a)
            case "lgamma" | "digamma" | "polygamma" if self._is_near_the_pole(node.args[-1], b):
                return self._past_the_pole(node.op, *args)
            case "gamma" if self.scaled and self.value(a) > 0:
                self.guards.append(call("lt", 0, node.args[0]))
                return self.exp(self.function("lgamma", a))
        return self.function(node.op, *args)

    def _is_near_the_pole(self, node: Expr, a: Ratio) -> bool:
        return bool(node.args and self._never_negative(node) and 0 < self.value(a) < _AT_A_POLE)

    def _past_the_pole(self, op: str, *args: Ratio) -> Ratio:
        """A gamma function at `1 + a`, and the term that it lacks, which may cancel exactly."""
        *order, a = args
        n = int(order[0].number or 0) if order else 0
        pole = self.log(a) if op == "lgamma" else a ** -(n + 1) * ((-1) ** n * math.factorial(n))
        return self.function(op, *order, a + 1) - pole

    def _waves(self, angle: Expr, a: Ratio) -> tuple[Ratio, Ratio]:
        """The sine and cosine, less the quarter turns that a function of the angle settles to."""
        quarters = 0
        if PI in postorder([angle]) and any(self[g].args for g in a.generators):
            exact = self.value(a) / self.value(self.leaf(PI) / 2)
            nearest = (k for k in range(-4, 5) if abs(exact - k) < _AT_AN_END)
            a -= self.leaf(PI) * Fraction(quarters := next(nearest, 0), 2)
        sin, cos = self.function("sin", a), self.function("cos", a)
        for _ in range(quarters % 4):
            sin, cos = cos, -sin
        return sin, cos

    def _from_the_end(self, op: str, a: Ratio) -> Ratio:
        """An inverse function in the distance to 1 or -1, which rounding `a` would lose."""
        if op == "atanh":
            return self.log((a + 1) / (_ONE - a)) / 2
        if op == "acosh":
            return self.function("asinh", self.root((a - 1) / 2, 2)) * 2
        side, quarter = 1 if self.value(a) > 0 else -1, self.leaf(PI) / 2
        asin = (quarter - self.function("asin", self.root((_ONE - a * side) / 2, 2)) * 2) * side
        return asin if op == "asin" else quarter - asin

    def _error_function(self, op: str, a: Ratio) -> Ratio:
        value = self.value(a)
        if abs(value) < 0.25:
            erf = self.function("erf", a)
        else:
            side = 1 if value > 0 else -1
            erf = (_ONE - self._erfc(a * side)) * side
        return erf if op == "erf" else _ONE - erf

    def _bessel(self, node: Expr, a: Ratio) -> Ratio:
        side = 1 if self.value(a) > 0 else -1
        value = self.function(f"{node.op[:2]}e", a * side, positive=True)
        value = value * side if node.op.startswith("i1") else value
        if node.op.endswith("e"):
            return value
        self.guards.append(call("le", *(ZERO, node.args[0])[::side]))
        return value * self.exp(a * side)

    def _erfc(self, a: Ratio) -> Ratio:
        if self.scaled:
            return self.exp(-(a * a)) * self.function("erfcx", a, positive=True)
        return self.function("erfc", a, positive=True)

    def _power(self, node: Expr, base: Ratio, exponent: Ratio) -> Ratio:
        fixed = exponent.number
        if fixed is not None and fixed.denominator <= 3 and abs(fixed) <= 24:
            return self._rational_power(base, fixed)
        if not self.value(base) > 0:
            raise TooComplex
        if not self._never_negative(node):
            self.guards.append(call("le", 0, node))
        # x**(y - 1) is x**y/x, so that the two share a generator.
        parts = terms(exponent.above) if exponent.below.is_one() else []
        whole = sum(math.floor(term.coefficient) for term in parts if not term.powers)
        whole = whole if abs(whole) <= _LARGEST_MULTIPLE else 0
        return base**whole * self.exp((exponent - whole) * self.log(base))

    def _rational_power(self, base: Ratio, power: Fraction) -> Ratio:
        root = base if power.denominator == 1 else self.root(base, power.denominator)
        return root**power.numerator

    def exp(self, a: Ratio) -> Ratio:
        a, outside = self._rootless(a), _ONE
        for term in terms(a.above) if a.below.is_one() else []:
            if list(term.powers.values()) == [1] and self.powers_of("log", term.powers):
                c, [g] = term.coefficient, term.powers
                if c.denominator <= 2 and abs(c) <= 24:
                    outside *= self._rational_power(self[g].args[0], c)
                    a -= Ratio.monomial(term.powers, c)
        return outside if a.number == 0 else outside * self._exponential(a)

    def _rootless(self, a: Ratio) -> Ratio:
        """With t for sqrt(t)**2, so that an exponent shows the logs in it."""
        for g in reversed(a.generators):
            if self[g].op == "root":
                a = a.replace(g, self[g].args[0], self[g].degree)
        return self.simplified(a)

    def _exponential(self, a: Ratio) -> Ratio:
        """exp(a) as a power of a generator that every rational multiple of `a` shares."""
        for g, known in enumerate(self.generators):
            unrelated = known.op != "exp" or g in self.relations
            multiple = None if unrelated else (a / known.args[0]).number
            if multiple and max(abs(multiple.numerator), multiple.denominator) <= _LARGEST_MULTIPLE:
                base = Ratio.generator(g)
                if multiple.denominator > 1:
                    base = self.function("exp", known.args[0] / multiple.denominator, positive=True)
                    self.relations[g] = (1, base**multiple.denominator)
                return base**multiple.numerator
        for g, known in enumerate(self.generators):
            # Two Gaussians whose centres differ share a factor, and the rest is a plain exp.
            if known.op == "exp" and g not in self.relations and not a.below.is_constant():
                for sign in (1, -1):
                    rest = self._rootless(a - known.args[0] * sign)
                    if rest.below.is_constant():
                        return Ratio.generator(g) ** sign * self.exp(rest)
        return self.function("exp", a, positive=True)

    def absolute(self, a: Ratio) -> Ratio:
        return a * self.unit(a)

    def unit(self, a: Ratio) -> Ratio:
        """1 or -1, whichever is the sign of `a`."""
        if self.sign(a):
            return Ratio.of(self.sign(a))
        parts = self.factored(a)
        result = Ratio.of(1 if parts.coefficient > 0 else -1)
        factors = [(Ratio.generator(g), k) for g, k in parts.powers.items()]
        for factor, k in factors + [(Ratio(f), k) for f, k in parts.sums]:
            if k % 2 and self.sign(factor):
                result *= self.sign(factor)
            elif k % 2 and self[factor.generators[0]].op == "unit" and len(factor.above) == 1:
                result *= factor
            elif k % 2:
                value = ball(1 if self.value(factor) > 0 else -1)
                g = self.index(Generator("unit", (factor,), value, self.variables(factor)))
                self.relations[g] = (2, _ONE)
                result *= Ratio.generator(g)
        return result

    def _pulled(self, a: Ratio) -> tuple[Factored, list[tuple[Ratio, int]]]:
        """`a` as a monomial times sums, each divided by its largest term or that term's `exp`s."""
        parts = self.factored(a)
        monomial, sums = Factored(parts.coefficient, parts.powers), []
        for factor, k in parts.sums:
            largest = self.dominant(factor)
            powers = largest.powers if self.scaled else self.powers_of("exp", largest.powers)
            coefficient = largest.coefficient if powers == largest.powers else Fraction(1)
            rest = Ratio(factor) / Ratio.monomial(powers, coefficient)
            if self.bits_lost(factor) > 1.5 and not self.powers_of("exp", powers):
                sums.append((Ratio(factor), k))  # as in x - 1, which is exact until it is divided
            else:
                monomial.include(Factored(coefficient, dict(powers)), k)
                sums.append((rest, k))
        return monomial, sums

    def root(self, a: Ratio, degree: int) -> Ratio:
        if a.number == 0:
            return a
        monomial, sums = self._pulled(a)
        outside, inside = _ONE, Ratio.of(1 if monomial.coefficient > 0 else -1)
        for prime, k in _primes(abs(monomial.coefficient)):
            outside *= self._plain_root(Ratio.of(prime), degree) ** (k % degree)
            outside *= Fraction(prime) ** (k // degree)
        for g, k in monomial.powers.items():
            if self[g].op == "exp":
                outside *= self.exp(self[g].args[0] * Fraction(k, degree))
            else:
                sums.append((Ratio.generator(g), k))
        for factor, k in sums:
            if self.sign(factor) > 0 and (self.scaled or not self.variables(factor)):
                divides = k % degree == 0
                outside *= (
                    factor ** (k // degree) if divides else self._plain_root(factor, degree) ** k
                )
            else:
                whole = int(Fraction(k, degree))
                outside *= (self.absolute(factor) if degree == 2 else factor) ** whole
                if self.scaled and k % degree and degree == 2:
                    outside *= self._plain_root(self.absolute(factor), 2) ** (k - 2 * whole)
                else:
                    inside *= factor ** (k - whole * degree)
        if self.scaled and degree == 2:
            return outside
        return outside if inside.number == 1 else outside * self._plain_root(inside, degree)

    def _plain_root(self, a: Ratio, degree: int) -> Ratio:
        value = FUNCTIONS["sqrt" if degree == 2 else "cbrt"](self.value(a))
        positive = degree == 2 or self.sign(a) > 0
        g = self.index(Generator("root", (a,), value, self.variables(a), positive, degree=degree))
        self.relations[g] = (degree, a)
        return Ratio.generator(g)

    def log(self, a: Ratio) -> Ratio:
        """A sum of simpler logs, unless those would cancel at the witness."""
        if not self.value(a) > 0:
            raise TooComplex
        monomial, sums = self._pulled(a)
        pieces: list[tuple[Ratio, Fraction]] = []
        exponent, rest = Ratio.of(0), _ONE
        for g, k in monomial.powers.items():
            if self[g].op == "exp":
                exponent += self[g].args[0] * k
            elif self[g].op == "root" and (self.scaled or not self[g].variables):
                pieces.append((self.absolute(self[g].args[0]), Fraction(k, self[g].degree)))
            elif self[g].op != "unit":
                sums.append((Ratio.generator(g), k))
        for factor, k in sums:
            constant = not self.variables(factor)
            if self.scaled or constant or len(sums) == 1 or is_one_plus(factor):
                near = is_one_plus(factor) and self.value(factor) > 0
                pieces.append((factor if near else self.absolute(factor), Fraction(k)))
            else:
                rest *= factor**k
        pieces += [(Ratio.of(p), Fraction(k)) for p, k in _primes(abs(monomial.coefficient))]
        if rest.number is None:
            pieces.append((self.absolute(rest), Fraction(1)))
        values = [self.value(exponent), *(self.value(p).log() * float(k) for p, k in pieces)]
        if len(values) > 1 and not sum(map(abs, values)) < 3 * abs(self.value(a).log()):
            several = len(pieces) + (exponent.number != 0) > 1
            if several and self.variables(a):
                return self.function("log", a)
        return sum((self._plain_log(piece) * k for piece, k in pieces), exponent)

    def _plain_log(self, a: Ratio) -> Ratio:
        a = self.simplified(a)
        if a.number == 1:
            return Ratio.of(0)
        return self.function("log", a, positive=self.sign(a - 1) > 0)


def is_one_plus(a: Ratio) -> bool:
    """Whether `a` is a sum over a monomial, with 1 among the resulting terms."""
    return len(a.below) == 1 and len(a.above) > 1 and len((a - 1).above) < len(a.above)


def _primes(value: Fraction) -> list[tuple[int, int]]:
    """Small prime factors with their powers; a large cofactor counts as one."""
    found = []
    for whole, sign in ((value.numerator, 1), (value.denominator, -1)):
        for prime in (2, 3, 5, 7):
            count = 0
            while whole % prime == 0:
                whole, count = whole // prime, count + 1
            found += [(prime, sign * count)] * bool(count)
        found += [(whole, sign)] * (whole > 1)
    return found
