"""The primitives where their `_near` forms do not hold. C leaves these to its library, or loops.

All are computed in float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping
from fractions import Fraction

from ..symbolic.expr import INF, NAN, ONE, PI, ZERO, Expr, call, number, select

_LAST_EXACT_FACTORIAL = 22
_BERNOULLI = "1/6 -1/30 1/42 -1/30 5/66 -691/2730 7/6 -3617/510"


def _is_whole(x: Expr) -> Expr:
    return call("eq", call("rint", x), x)


def _turned(name: str, x: Expr) -> Expr:
    """That function of pi x, less the whole multiples of pi."""
    return call(f"{name}_near", PI * (x - call("rint", x)))


def _mod(a: Expr, b: Expr) -> Expr:
    rest = call("fmod", a, b)
    overshot = call("lt", rest * call("copysign", 1, b), 0)
    return call("copysign", select(overshot, rest + b, rest), b)


def _gamma(x: Expr) -> Expr:
    z, factorial = abs(x), ONE
    for k in range(2, _LAST_EXACT_FACTORIAL + 1):
        factorial *= select(call("lt", k, z), k, 1)
    is_listed = call("and", _is_whole(z), call("le", z, _LAST_EXACT_FACTORIAL + 1))
    right = select(call("lt", 172, z), INF, select(is_listed, factorial, call("gamma_near", z)))
    sine = select(_is_whole(call("rint", x) / 2), 1, -1) * _turned("sin", x)
    left = select(_is_whole(x), NAN, PI / sine / select(call("lt", z, ONE / 2**60), 1, z * right))
    return select(call("lt", x, 0), left, select(call("eq", x, 0), 1 / x, right))


def _lgamma(x: Expr) -> Expr:
    left = -call("log", abs(_turned("sin", x)) / PI) - call("lgamma_near", 1 - x)
    return select(call("lt", abs(x), INF), left, x)


def _digamma(x: Expr) -> Expr:
    left = call("digamma_near", 1 - x) - PI / _turned("tan", x)
    return select(call("lt", 0, x), x, select(call("eq", x, 0), -1 / x, _unless_pole(x, left, NAN)))


def _unless_pole(x: Expr, value: Expr, at_pole: Expr) -> Expr:
    return select(call("and", call("le", x, 0), _is_whole(x)), at_pole, value)


def _polygamma(order: Expr, x: Expr) -> Expr:
    n = int(order.value)

    def term(scale: int, inverse: Expr, power: int) -> Expr:
        return functools.reduce(Expr.__mul__, [inverse] * power, number(scale))

    def tail(z: Expr) -> Expr:
        """The sum of n! / (z + k)^(n + 1), with the far terms by Euler-Maclaurin."""
        shift, series = 12 + n, ZERO
        far = 1 / (z + shift)
        for j, bernoulli in reversed(list(enumerate(map(Fraction, _BERNOULLI.split()), 1))):
            ratio = Fraction(math.factorial(n + 2 * j - 1), math.factorial(n - 1))
            series = (series + bernoulli * ratio / math.factorial(2 * j)) * (far * far)
        total = term(math.factorial(n - 1), far, n) * (1 + (far * Fraction(n, 2) + series))
        for k in reversed(range(shift)):
            total += term(math.factorial(n), 1 / (z + k), n + 1)
        return total

    # Left of 0: the terms right of 0, and the others as the difference of two infinite sums.
    rest, sign = x - call("floor", x), (-1) ** (n + 1)
    right = sign * tail(select(call("lt", 0, x), x, rest))
    left = right + tail(call("ceil", x) - x) - tail(1 - x)
    return _unless_pole(x, select(call("lt", 0, x), right, left), sign * INF)


# For each primitive: the header's test of its arguments, and its value where that holds.
FAR: Mapping[str, tuple[str, Callable[..., Expr]]] = {
    "sin": ("is_far", functools.partial(call, "library_sin")),
    "cos": ("is_far", functools.partial(call, "library_cos")),
    "tan": ("is_far", lambda x: call("library_sin", x) / call("library_cos", x)),
    "mod": ("is_far_for_mod", _mod),
    "gamma": ("is_far_for_gamma", _gamma),
    "lgamma": ("is_far_for_lgamma", _lgamma),
    "digamma": ("is_far_for_digamma", _digamma),
    "polygamma": ("is_far_for_polygamma", _polygamma),
}
