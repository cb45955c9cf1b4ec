"""Write a rational function out as steps, in an order that keeps its digits and its range."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from gen_ops.symbolic.expr import ONE, PI, ZERO, Expr, call, number, select, substitute

from .algebra import is_one_plus
from .arrange import (
    EXTREME_BITS,
    LONGEST_SUM,
    Factor,
    absorbed,
    added,
    balanced,
    fraction,
    fused,
    unsigned,
)
from .chebyshev import horner
from .cures import Curer
from .field import Factored, combined, log2
from .ratio import Polynomial, Powers, Ratio, Term, TooComplex, terms
from .series import remainder_polynomial, series

_LONGEST_SPREAD = 4


@dataclass(frozen=True)
class Style:
    scaled: bool = False  # see `Algebra`
    limits: bool = False  # see `Curer`
    balanced: bool = False  # divide each sum by its largest term; order products to stay near 1
    absorbing: bool = False  # a factor that has reached 0 beats one that has overflowed
    split: bool = False  # a large exp as two halves, for where only it overflows
    fused: bool = False  # x**y/x as x**(y - 1)
    spread: bool = False  # (a*x + b)/a as x + b/a
    apart: bool = False  # exp(x - y) as exp(x)*exp(-y), since x - y is rounded
    exact: bool = False  # no cures, whose polynomials are only good to the dtype


class Emitter:
    def __init__(self, curer: Curer, style: Style, dtype: str, inputs: Sequence[str]) -> None:
        self.algebra, self.style, self.dtype, self.inputs = (
            curer.algebra,
            style,
            dtype,
            frozenset(inputs),
        )
        self.curer = curer
        self.guards: list[Expr] = []  # where the polynomials hold
        self.sides: list[Ratio] = []  # all positive where no conjugate cancels
        self.features: list[Expr] = []  # quantities worth branching on
        self._forms: dict[str, Expr] = {}
        self._open: set[str] = set()

    def emit(self, ratio: Ratio) -> Expr:
        key = ratio.key
        if key not in self._forms:
            # A cure of this very ratio may mention it again, as the argument of a series.
            again = self.style.exact or key in self._open or len(self._open) > 8
            self._open.add(key)
            parts = self.algebra.factored(ratio) if again else self.curer.cured(ratio)
            self._forms[key] = self._product(parts)
            self._open.discard(key)
        return self._forms[key]

    def _product(self, parts: Factored) -> Expr:
        if not parts.coefficient:
            return ZERO
        self._use_roots(parts)
        coefficient, powers, factors = parts.coefficient, parts.powers, []
        if self.style.spread and [k for _, k in parts.sums] == [1]:
            spread = [
                Term(c * coefficient, combined(p, powers)) for c, p in terms(parts.sums[0][0])
            ]
            if len(spread) <= _LONGEST_SPREAD:
                return added(list(map(self._term, spread)))
        for polynomial, k in parts.sums:
            if side := self.curer.conjugates.get(str(polynomial)):
                self.sides.append(side)
            largest = self.algebra.dominant(polynomial)
            exact = self.algebra.bits_lost(polynomial) > 2 and polynomial.total_degree() == 1
            whole = self.style.balanced and not exact
            pulled = largest.powers if whole else self._largest_exponential(polynomial)
            scale = largest.coefficient if whole or _unwieldy(polynomial) else Fraction(1)
            scale *= 1 if largest.coefficient * scale > 0 else -1
            rest = [Term(c / scale, combined(p, pulled, -1)) for c, p in terms(polynomial)]
            size = self.algebra.sum_value(polynomial) / self.algebra.term_value(Term(scale, pulled))
            factors.append(Factor(self._sum(rest), k, log2(size)))
            coefficient, powers = coefficient * scale**k, combined(powers, pulled, k)
        return self._term(Term(coefficient, powers), factors)

    def _largest_exponential(self, polynomial: Polynomial) -> Powers:
        """Divided by this, no term of the sum has an exponential that can overflow."""
        parts = [self.algebra.powers_of("exp", term.powers) for term in terms(polynomial)]
        return max(parts, key=lambda exps: self.algebra.term_value(Term(Fraction(1), exps)).mid())

    def _use_roots(self, parts: Factored) -> None:
        """(1 + x**2)/sqrt(1 + x**2)**3 is one power of the root."""
        for g in list(parts.powers):
            root = self.algebra[g]
            if root.op == "root" and root.variables and g in parts.powers:
                radicand = self.algebra.factored(root.args[0])
                counts = [k * j for f, k in parts.sums for h, j in radicand.sums if f == h]
                if counts and len(counts) == len(radicand.sums) and len(set(counts)) == 1:
                    parts.include(radicand, -counts[0])
                    parts.powers = combined(parts.powers, {g: root.degree}, counts[0])

    def _term(self, term: Term, sums: Sequence[Factor] = ()) -> Expr:
        constant, moving = self._constant_part(term)
        factors = [*self._monomial(moving), *sums]
        size = log2(
            self.algebra.term_value(Term(term.coefficient, combined(term.powers, moving, -1)))
        )
        if self.style.balanced:
            product = balanced([Factor(constant, 1, size)] * (constant is not ONE) + factors)
        else:
            product = fraction(constant, factors)
        if self.style.absorbing and len(factors) > 1:
            product = absorbed(product, factors)
        return -product if term.coefficient < 0 else product

    def _constant_part(self, term: Term) -> tuple[Expr, dict[int, int]]:
        fixed = {g: k for g, k in term.powers.items() if not self.algebra[g].variables}
        factors = [Factor(self._generator(g), k, 0) for g, k in fixed.items()]
        return fraction(number(abs(term.coefficient)), factors), combined(term.powers, fixed, -1)

    def _monomial(self, powers: Powers) -> list[Factor]:
        exps = self.algebra.powers_of("exp", powers)
        others = [
            Factor(self._generator(g), k, log2(self.algebra[g].value))
            for g, k in powers.items()
            if g not in exps
        ]
        fuse = self.style.balanced or (len(exps) > 1 and self._opposed(exps))
        groups = [exps] if fuse else [{g: k} for g, k in exps.items()]
        factors = others + [self._exponential(group, self.style.split) for group in groups if group]
        return fused(factors) if self.style.fused else factors

    def _opposed(self, exps: Powers) -> bool:
        return len({self.algebra[g].value ** k < 1 for g, k in exps.items()}) > 1

    def _exponential(self, exps: Powers, split: bool = False) -> Factor:
        """A product of exponentials as a whole power of one."""
        power = math.gcd(*exps.values())
        exponent = sum(
            (self.algebra[g].args[0] * (k // power) for g, k in exps.items()), Ratio.of(0)
        )
        bits = log2(self.algebra.term_value(Term(Fraction(1), exps))) / power
        if split and abs(bits * power) > EXTREME_BITS:
            exponent, bits, power = exponent * power / 2, bits * power / 2, 2
        return Factor(self._exp(exponent), power, bits, exponential=True)

    def _exp(self, exponent: Ratio) -> Expr:
        for g in exponent.generators:
            log, rest = self.algebra[g], exponent / Ratio.generator(g)
            # pow keeps the digits that a large y*log(x) would lose.
            if log.op == "log" and g not in rest.generators and not self._is_log1p(g):
                power = self.emit(rest)
                self.features.append(power * self._generator(g))
                return self.emit(log.args[0]) ** power
        if self.style.apart and exponent.below.is_one() and len(exponent.above) == 2:
            parts = [Ratio.monomial(powers, c) for c, powers in terms(exponent.above)]
            return math.prod(map(self._exp, parts), start=ONE)
        argument = self.emit(exponent)
        self.features.append(argument)
        return call("exp", argument)

    def _sum(self, parts: Sequence[Term]) -> Expr:
        if len(parts) > LONGEST_SUM:
            raise TooComplex
        if self.style.balanced:
            ordered = sorted(parts, key=lambda term: abs(self.algebra.term_value(term)).mid())
            forms = [self._term(term) for term in ordered]
            self.features += [abs(form) for form in forms[-2:-1]]
            return added(forms)
        rows = []
        for term in parts:
            constant, moving = self._constant_part(term)
            exps = self.algebra.powers_of("exp", moving)
            bases = {self._generator(g): k for g, k in moving.items() if g not in exps}
            outer = self._exponential(exps) if exps else None
            bases |= {outer.form: outer.power} if outer else {}
            rows.append((constant if term.coefficient > 0 else -constant, bases))
        return self._horner(rows)

    def _horner(self, rows: Sequence[tuple[Expr, dict[Expr, int]]]) -> Expr:
        bases = list(dict.fromkeys(base for _, powers in rows for base in powers))
        if not bases:
            return sum((constant for constant, _ in rows), ZERO)

        def outermost(base: Expr) -> tuple[bool, bool, int]:
            count = sum(base in powers for _, powers in rows)
            return base.op == "exp", bool(base.variables & self.inputs), count

        base = max(bases, key=outermost)
        degrees = sorted({0, *(powers.get(base, 0) for _, powers in rows)}, reverse=True)
        total = ZERO
        for degree, lower in zip(degrees, [*degrees[1:], 0], strict=True):
            level = [(c, p) for c, p in rows if p.get(base, 0) == degree]
            inner = self._horner(
                [(c, {b: k for b, k in p.items() if b is not base}) for c, p in level]
            )
            total = added([inner, total])
            if degree > lower:
                total = self._times(base, degree - lower, total)
        return total

    def _times(self, base: Expr, power: int, other: Expr) -> Expr:
        other, negative = unsigned(other)
        product = base**power * other
        if self.style.absorbing and base.op == "exp" and substitute(other, {base: PI}).variables:
            product = select(call("eq", base, 0), 0, product)
        return -product if negative else product

    def _is_log1p(self, g: int) -> bool:
        argument = self.algebra[g].args[0]
        return len(argument.above) + len(argument.below) > 2 and (
            abs(self.algebra.value(argument) - 1) < 0.5 or self.algebra.sign(argument - 1) > 0
        )

    def _generator(self, g: int) -> Expr:
        generator = self.algebra[g]
        if generator.leaf is not None:
            return generator.leaf
        a = generator.args[0]
        match generator.op:
            case "exp":
                return self._exp(a)
            case "log" if self._is_log1p(g):
                return call("log1p", self._featured(a - 1))
            case "root" if (
                self.style.balanced and generator.degree == 2 and (legs := self._legs(a))
            ):
                return functools.reduce(functools.partial(call, "hypot"), legs)
            case "root":
                return call("sqrt" if generator.degree == 2 else "cbrt", self._featured(a))
            case "unit":
                return select(call("lt", self.emit(a), 0), -1, 1)
            case "remainder":
                return self._remainder(generator.series, generator.degree, a)
        return call(generator.op, *map(self._featured, generator.args))

    def _legs(self, radicand: Ratio) -> list[Expr]:
        """The square roots of the terms, if `radicand` is a sum of squares."""
        parts = terms(radicand.above) if radicand.below.is_one() else []
        if len(parts) < 2 or any(c < 0 or any(k % 2 for k in p.values()) for c, p in parts):
            return []
        halves = [Term(Fraction(1), {g: k // 2 for g, k in p.items()}) for _, p in parts]
        scales = [ONE if c == 1 else call("sqrt", c) for c, _ in parts]
        return [scale * self._term(half) for scale, half in zip(scales, halves, strict=True)]

    def _featured(self, ratio: Ratio) -> Expr:
        one_plus = (
            is_one_plus(ratio) and not ratio.below.is_one() and self.algebra.value(ratio) > 0.5
        )
        self.features.append(added([ONE, self.emit(ratio - 1)]) if one_plus else self.emit(ratio))
        return self.features[-1]

    def _remainder(self, name: str, count: int, argument: Ratio) -> Expr:
        entry, u = series(name), self._featured(argument)
        coefficients = remainder_polynomial(name, count, self.dtype)
        if coefficients is None:
            raise TooComplex
        self.guards.append(call("le", abs(u), entry.radius))
        if name.endswith("_far") or name.startswith("stirling"):
            self.guards.append(call("le", 0, u))
        return horner(coefficients, u**entry.step)


def _unwieldy(polynomial: Polynomial) -> bool:
    return any(abs(term.coefficient) > 2**20 for term in terms(polynomial))
