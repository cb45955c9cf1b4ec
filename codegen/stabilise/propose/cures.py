"""Exact rewrites for a sum that cancels at the witness."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from functools import partial

from gen_ops.symbolic.balls import to_fraction
from gen_ops.symbolic.expr import PI, Expr, call

from ...verify.meter import Meter
from .algebra import Algebra
from .arrange import LONGEST_SUM
from .field import Factored, Generator
from .ratio import Polynomial, Ratio, generators, terms
from .series import series

_HARMLESS_BITS = 1.7
_DEEPEST = 8
_WORK_FOR_A_SUM = 12_000
_ONE = Ratio.of(1)
_NEAR_ZERO = ("sin", "cos", "atan", "atanh", "asin", "asinh", "erf", "i0", "i1")


class Curer:
    """`limits` expands every small function, so that a 0/0 at the witness divides out."""

    def __init__(self, algebra: Algebra, limits: bool) -> None:
        self.algebra, self.limits = algebra, limits
        self.shifts: dict[Expr, Expr] = {}  # each x - c in a power, and where that keeps its digits
        self.conjugates: dict[str, Ratio] = {}  # each, and what is positive where it cannot cancel
        self._cures: dict[str, Factored] = {}
        self._expansions: dict[tuple[int, int], Ratio | None] = {}

    def cured(self, ratio: Ratio) -> Factored:
        if ratio.key not in self._cures:
            self._cures[ratio.key] = self._cure(ratio)
        return replace(self._cures[ratio.key])

    def _cure(self, ratio: Ratio) -> Factored:
        parts = self.algebra.factored(self._logs_of_products(ratio) if self.limits else ratio)
        result = Factored(parts.coefficient, parts.powers)
        for factor, k in parts.sums:
            result.include(self._cured_sum(factor, rounds=2), k)
        if self.limits:
            self._divide_out_zeros(result)
        return result

    def _logs_of_products(self, ratio: Ratio) -> Ratio:
        """log(1 - exp(-t)) as log(t) + log(series), which survives the underflow of t."""
        for g in ratio.generators:
            log = self.algebra[g]
            if log.op == "log" and log.value < -14 and len(log.args[0].above) > 1:
                ratio = ratio.replace(g, self.algebra.log(self.cured(log.args[0]).ratio()))
        return ratio

    def _divide_out_zeros(self, result: Factored) -> None:
        for g in range(len(self.algebra.generators) - 1, -1, -1):
            if g in result.powers and abs(self.algebra[g].value) < 2.0**-20:
                expansion = self._expansion(g, 0)
                if expansion is not None:
                    result.include(self.cured(expansion), result.powers.pop(g))

    def _cured_sum(self, factor: Polynomial, rounds: int) -> Factored:
        best = Factored(sums=[(factor, 1)])
        least = self._bits_lost(best)
        vanishes = self.limits and self._vanishes(best)
        if (least <= _HARMLESS_BITS and not vanishes) or not rounds:
            return best
        least = math.inf if vanishes else least - 0.7
        deadline = Meter.reading + _WORK_FOR_A_SUM
        for attempt, repeat in self._attempts(factor):
            if Meter.reading > deadline:
                break
            with suppress(ArithmeticError):
                rewritten = attempt()
                if rewritten is None or rewritten.above.is_zero():
                    continue
                option = self.algebra.factored(rewritten)
                if repeat:
                    sums, option.sums = option.sums, []
                    for part, k in sums:
                        option.include(self._cured_sum(part, rounds - 1), k)
                if any(len(part) > LONGEST_SUM for part, _ in option.sums):
                    continue  # it could not be written out, and a later cure may be
                lost = self._bits_lost(option)
                if (
                    lost < least
                    and option.coefficient
                    and not (vanishes and self._vanishes(option))
                ):
                    best, least = option, lost - 0.7
                    if lost <= _HARMLESS_BITS:
                        break
        return best

    def _vanishes(self, parts: Factored) -> bool:
        """Whether every term of some sum is tiny, and a series could pull that out in front."""
        tiny = [f for f, _ in parts.sums if abs(self.algebra.sum_value(f)) < 2.0**-20]
        small = (g for f in tiny for g in generators(f) if abs(self.algebra[g].value) < 2.0**-20)
        return any(self._expansion(g, 0) is not None for g in small)

    def _bits_lost(self, parts: Factored) -> float:
        return max((self.algebra.bits_lost(factor) for factor, _ in parts.sums), default=0)

    def _attempts(self, factor: Polynomial) -> Iterator[tuple[Callable[[], Ratio | None], bool]]:
        """Rewrites, cheapest first, each with whether its own sums may be cured in turn."""
        used, ratio = generators(factor), Ratio(factor)
        for g in used:
            if self.algebra[g].op == "root" and self.algebra[g].variables:
                yield partial(self._conjugate, ratio, g), True
        waves = {
            self.algebra[g].args[0].key: g for g in used if self.algebra[g].op in ("sin", "cos")
        }
        for g, halved in itertools.product(waves.values(), (False, True)):
            yield partial(self._homogeneous, ratio, self.algebra[g].args[0], halved), False
        for g, h in itertools.combinations(used, 2):
            if self.algebra[g].op == self.algebra[h].op in ("exp", "log", "atan"):
                yield partial(self._relative, ratio, g, h), True
            elif self.algebra[g].leaf and self.algebra[h].leaf and factor.total_degree() > 1:
                yield partial(self._beside, ratio, g, h), True
        shifts = any(self._centre(g) for g in range(len(self.algebra.generators)))
        for depth in range(_DEEPEST + 1):
            for shift in (False, True)[not depth : 1 + shifts]:
                yield partial(self._expanded, ratio, depth, shift), False

    def _conjugate(self, ratio: Ratio, g: int) -> Ratio:
        """a + b*s = (a**2 - b**2*s**2)/(a - b*s), and likewise for a cube root."""
        root, (degree, radicand) = Ratio.generator(g), self.algebra.relations[g]
        a = ratio.replace(g, Ratio.of(0))
        other = (
            ratio.replace(g, -root) if degree == 2 else a * a - a * (ratio - a) + (ratio - a) ** 2
        )
        if degree == 2 and not self.algebra.sign(side := a * (a - ratio) / root):
            sums = (total for total, _ in self.algebra.factored(other).sums)
            self.conjugates |= {str(total): side for total in sums if g in generators(total)}
        return (ratio * other).replace(g, radicand, degree) / other

    def _homogeneous(self, ratio: Ratio, angle: Ratio, halved: bool) -> Ratio | None:
        """Use sin**2 + cos**2 = 1 to expose squares: 1 + 2*sin*cos is (sin + cos)**2."""
        sin, cos = (self.algebra.function(op, angle) for op in ("sin", "cos"))
        if halved:
            s, c = (self.algebra.function(op, angle / 2) for op in ("sin", "cos"))
            ratio = ratio.replace(sin.generators[0], s * c * 2)
            ratio, sin, cos = ratio.replace(cos.generators[0], c * c - s * s), s, c
        parts, pair, one = terms(ratio.above), sin.generators + cos.generators, sin**2 + cos**2
        degrees = [sum(term.powers.get(g, 0) for g in pair) for term in parts]
        total = Ratio.of(0)
        for term, degree in zip(parts, degrees, strict=True):
            total += Ratio.monomial(term.powers, term.coefficient) * one ** (
                (max(degrees) - degree) // 2
            )
        while total.number is None and (total / one).below.is_one():
            total /= one
        return total

    def _relative(self, ratio: Ratio, g: int, h: int) -> Ratio | None:
        """Write one exponential, log or angle through another that is nearly the same."""
        algebra = self.algebra
        (a,), (b,) = algebra[g].args, algebra[h].args
        if algebra[g].op == "atan":
            turn = algebra.function("atan2", b - a, a * b + 1)
            return ratio.replace(h, Ratio.generator(g) + turn)
        if algebra[g].op == "log":
            near = a.number is None and b.number is None and abs(algebra.value(b / a) - 1) < 0.5
            return (
                ratio.replace(h, Ratio.generator(g) + algebra.function("log", b / a))
                if near
                else None
            )
        for sign in (1, -1):
            if abs(algebra.value(b - a * sign)) < min(1, abs(algebra.value(a))):
                rest = algebra.function("exp", b - a * sign, positive=True)
                return ratio.replace(h, Ratio.generator(g) ** sign * rest)
        return None

    def _beside(self, ratio: Ratio, g: int, h: int) -> Ratio | None:
        """y as x + (y - x), where the two are close, as in a discriminant."""
        first, second = self.algebra[g], self.algebra[h]
        x, y = first.leaf, second.leaf
        is_close = abs(second.value - first.value) < abs(first.value) / 2
        if not (x and y and x.op == y.op == "variable" and is_close):
            return None
        calls = (self.algebra[k] for k in ratio.generators)
        if any(f.args and f.op != "root" and y.name in f.variables for f in calls):
            return None  # the series of such a call would bring y back, and cancel against y - x
        self.shifts[y - x] = call("lt", abs(x) / 4, abs(y))
        return ratio.replace(h, Ratio.generator(g) + self.algebra.leaf(y - x))

    def _expanded(self, ratio: Ratio, depth: int, shift: bool) -> Ratio | None:
        """Each function as a series to `depth`, outermost first, then each variable shifted."""
        original, done = ratio, set()
        while pending := [g for g in ratio.generators if g not in done]:
            done.add(pending[-1])
            expansion = self._expansion(pending[-1], depth) if depth else None
            if expansion is not None:
                ratio = ratio.replace(pending[-1], expansion)
        if shift:
            original = ratio
            for g in ratio.generators:
                ratio = self._shifted(ratio, g)
        return None if ratio is original else ratio

    def _centre(self, g: int) -> Fraction:
        """The small whole number or half that a variable is near, or else 0."""
        leaf, value = self.algebra[g].leaf, self.algebra[g].value
        if leaf is None or leaf.op != "variable" or not 0.3 < abs(value) < 16:
            return Fraction(0)
        unit = Fraction(1, 2 if abs(value) < 0.7 else 1)
        centre = round(to_fraction(value) / unit) * unit
        return centre if abs(to_fraction(value) - centre) < unit * 0.3 else Fraction(0)

    def _shifted(self, ratio: Ratio, g: int) -> Ratio:
        """x as c + (x - c), where the subtraction is exact."""
        leaf, centre = self.algebra[g].leaf, self._centre(g)
        if not (leaf and centre):
            return ratio
        has_series = any(self.algebra[h].op == "remainder" for h in ratio.generators)
        if not has_series and any(term.powers.get(g, 0) > 1 for term in terms(ratio.above)):
            self.shifts[leaf - centre] = call("lt", abs(centre) / 4, abs(leaf))
        return ratio.replace(g, self.algebra.leaf(leaf - centre) + centre)

    def _expansion(self, g: int, depth: int) -> Ratio | None:
        if (g, depth) not in self._expansions:
            generator = self.algebra[g]
            found = (
                self._expand(generator, depth) if generator.variables and generator.args else None
            )
            self._expansions[g, depth] = found
        return self._expansions[g, depth]

    def _expand(self, generator: Generator, depth: int) -> Ratio | None:
        algebra, op, u = self.algebra, generator.op, generator.args[-1]
        value = algebra.value(u)
        if op == "exp" and depth == 1:
            return algebra.function("expm1", u) + 1 if abs(value) < 2 else None
        if op in ("exp", "expm1") and depth != 1:
            expansion = self._series("exp", u, max(depth, 1))
            return expansion and expansion - int(op == "expm1")
        if op == "log":
            return self._expand_log(u, depth)
        if op == "root" and abs(value - 1) < 0.5 and depth:
            power = algebra.function("log", u) / generator.degree
            return algebra.function("exp", power, positive=True)
        if op == "atan" and abs(value) > 1:
            right = algebra.unit(u) * algebra.leaf(PI) / 2
            return right - algebra.function("atan", _ONE / u)
        if depth == 1:
            return None
        if op in _NEAR_ZERO:
            expansion = self._series(op, u, depth)
            return expansion and (expansion / self._root_pi() if op == "erf" else expansion)
        if op in ("i0e", "i1e") and value > 3 and depth:
            expansion = self._series(f"{op}_far", _ONE / u, depth)
            return expansion and expansion / algebra.root(u * algebra.leaf(PI) * 2, 2)
        if op in ("erfcx", "lgamma", "digamma", "polygamma") and value > 3 and depth:
            return self._expand_far(generator, u, depth)
        return None

    def _expand_log(self, u: Ratio, depth: int) -> Ratio | None:
        algebra, value = self.algebra, self.algebra.value(u)
        if abs(value - 1) < 0.5:
            return None if depth == 1 else self._series("log1p", self._less_one(u), depth)
        if not 1 / 16 < value < 16 or not depth:
            return None
        centre = to_fraction(value).limit_denominator(4 if value > 0.25 else 16)
        if centre == 1 or not abs(algebra.value(u / centre) - 1) < 0.06:
            return None
        return algebra.log(Ratio.of(centre)) + algebra.function("log", u / centre)

    def _less_one(self, u: Ratio) -> Ratio:
        return self.algebra.simplified(u - 1)

    def _expand_far(self, generator: Generator, x: Ratio, depth: int) -> Ratio | None:
        algebra = self.algebra
        if generator.op == "erfcx":
            expansion = self._series("erfcx_far", _ONE / x, depth)
            return expansion and expansion / self._root_pi()
        n = {"lgamma": -1, "digamma": 0}.get(generator.op, int(generator.args[0].number or 0))
        rest = self._series(f"stirling{n}", _ONE / x, depth + n)
        if rest is None:
            return None
        if n < 0:
            return (
                (x - Fraction(1, 2)) * algebra.log(x)
                - x
                + algebra.log(algebra.leaf(PI) * 2) / 2
                + rest
            )
        if n == 0:
            return algebra.log(x) - _ONE / x / 2 - rest
        leading = x**-n * math.factorial(n - 1) + x ** (-n - 1) * Fraction(math.factorial(n), 2)
        return (leading + rest) * (1 if n % 2 else -1)

    def _root_pi(self) -> Ratio:
        return self.algebra.root(self.algebra.leaf(PI), 2)

    def _series(self, name: str, u: Ratio, depth: int) -> Ratio | None:
        """The terms below `u**depth`, and the remainder."""
        entry, value = series(name), self.algebra.value(u)
        if not abs(value) < float(entry.radius):
            return None
        count, z = entry.terms_below(depth), u**entry.step
        rest = entry.remainder(count, value**entry.step)
        variables = self.algebra.variables(u)
        total = self.algebra.add(
            Generator("remainder", (u,), rest, variables, degree=count, series=name)
        )
        for j in reversed(range(count)):
            total = total * z + entry.coefficient(j)
        return total * u**entry.shift
