"""Every primitive in ball arithmetic, which either bounds its error or says that it cannot."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, TypeAlias

from flint import acb, arb, arb_series, ctx, fmpq

from .expr import Expr, fold
from .incomplete_gamma import _INCOMPLETE
from .primitives import cot_derivative

Ball: TypeAlias = Any  # flint.arb, whose stubs leave out its mixed arithmetic
UNKNOWN: Ball = arb("nan")
_FAR = 2**10  # past this, flint's erfc has a radius far larger than its value
_SLOPE_BITS = 768  # enough to check a slope by the shape, which is slow at thousands
_SERIES_BITS = 1408  # reaches the bottom of float64; the time grows faster than their square
_QUICK_SERIES = 2**40  # past this argument, a few terms give any number of bits
_SERIES_ORDER = 3  # of a polygamma function
_MOST_TERMS = 2**14  # of a series, past which a value is unknown
ball: Callable[..., Ball] = arb
precision: Callable[[int], Any] = ctx.workprec


def from_fraction(value: Fraction) -> Ball:
    return ball(fmpq(value.numerator, value.denominator))


def to_fraction(value: Ball) -> Fraction:
    mantissa, exponent = value.mid().man_exp()
    return int(mantissa) * Fraction(2) ** int(exponent)


def magnitude(value: Ball) -> int | None:
    """The power of two just above the midpoint's size, or None for 0 and for what is unknown."""
    if not value.is_finite():
        return None
    mantissa, exponent = math.frexp(float(value))
    if abs(exponent) < 1000 and 0.5 < abs(mantissa) < 1:  # no rounding took it to the next binade
        return exponent
    whole, shift = value.mid().man_exp()
    return int(shift) + int(whole.bit_length()) if whole else None


def whole_power(base: Ball, power: int) -> Ball:
    if power > 0 and base.contains(0) and not base.is_zero():  # flint gives NaN here
        return ball(0, abs(base).upper() ** power)
    return base**power


def _power(base: Ball, exponent: Ball) -> Ball:
    if exponent.is_integer() and abs(exponent) < 2**30:
        return whole_power(base, int(exponent.unique_fmpz()))
    return base**exponent


def _sign(x: Ball) -> Ball:
    return ball(1) if x > 0 else ball(-1) if x < 0 else x if x.is_zero() else UNKNOWN


def _rint(x: Ball) -> Ball:
    up = (x + 0.5).floor()
    return 2 * (up / 2).floor() if up - x == 0.5 else up


def _erfcx(x: Ball) -> Ball:
    if x > _FAR:
        return (x * x).hypgeom_u(0.5, 0.5) / arb.pi().sqrt()
    return (x * x).exp() * x.erfc()


def _erfc(x: Ball) -> Ball:
    return (-x * x).exp() * _erfcx(x) if x > _FAR else x.erfc()


def _polygamma(n: Ball, x: Ball) -> Ball:
    if x < 0:  # the zeta function behind it would step through every integer up to x
        return _reflected_polygamma(int(n.unique_fmpz()), x)
    if not (x > 0 and x.is_finite()):
        return UNKNOWN
    if (order := int(n.unique_fmpz())) > _SERIES_ORDER:
        return acb(x).polygamma(acb(n)).real
    with precision(ctx.prec if x > _QUICK_SERIES else min(ctx.prec, _SERIES_BITS)):
        return _lgamma_series(x.mid(), x.rad(), ctx.prec)[order + 1] * math.factorial(order + 1)


@functools.lru_cache(16)
def _lgamma_series(middle: Ball, radius: Ball, bits: int) -> arb_series:
    """A formula's partials need several orders at one point, and all cost little more than one."""
    return arb_series([ball(middle, radius), 1], prec=_SERIES_ORDER + 2).lgamma()


def _reflected_polygamma(n: int, x: Ball) -> Ball:
    cot = x.cot_pi()
    pole = sum(c * whole_power(cot, k) for k, c in enumerate(cot_derivative(n))) * arb.pi() ** (
        n + 1
    )
    return (-1) ** n * _polygamma(ball(n), 1 - x) - pole


def _lgamma(x: Ball) -> Ball:
    return x.lgamma() if x > 0 else (arb.pi() / abs(x.sin_pi())).log() - (1 - x).lgamma()


def _bessel(n: int, scaled: bool, x: Ball) -> Ball:
    if x < 0:
        return (-1) ** n * _bessel(n, scaled, -x)
    if not x >= 0:  # around 0, where the scale has a kink
        return x.bessel_i(n) * (-abs(x) * scaled).exp()
    return x.bessel_i(n, scaled=scaled)


def _of_a_pair(function: Callable[[Ball, Ball], Ball], a: Ball, b: Ball) -> Ball:
    """With the bits that a difference of gamma functions loses where one argument is small."""
    spare = sum(abs(magnitude(x) or 0) for x in (a, b))
    with precision(ctx.prec + min(spare, _MOST_TERMS)):
        return function(a, b) if a >= 0 and b >= 0 else UNKNOWN


_OF_PAIRS: Mapping[str, Callable[[Ball, Ball], Ball]] = {
    "lbeta": lambda a, b: a.lgamma() + b.lgamma() - (a + b).lgamma(),
    "digamma_rise": lambda a, b: (a + b).digamma() - a.digamma(),
    "trigamma_rise": lambda a, b: _polygamma(ball(1), a + b) - _polygamma(ball(1), a),
}


def _lower_sum(a: Ball, x: Ball) -> Ball:
    """1 + x/(a + 1) + x**2/((a + 1)*(a + 2)) + ..."""
    bits = ctx.prec
    count = 2 * float(x) + math.sqrt(2 * bits * float(x)) + bits / 2  # flint bounds a tail past 2x
    if x < (a + 1) / 8 or (x < (a + 1) / 2 and count > _MOST_TERMS):
        terms = range(1 + int(bits / math.log2(min(float((a + 1) / x), 1e300))), 0, -1)
        return functools.reduce(lambda rest, k: 1 + rest * x / (a + k), terms, ball(1, 1))
    return UNKNOWN if count > _MOST_TERMS else acb(x).hypgeom([1], [a + 1], n=int(count)).real


def _upper_sum(a: Ball, x: Ball, bits: int) -> Ball:
    """1 + (a - 1)/x + (a - 1)*(a - 2)/x**2 + ..., which is asymptotic."""
    total, term, least = ball(0), ball(1), ball(2) ** -bits
    for k in range(1, _MOST_TERMS // 8):
        total, term = total + term, term * (a - k) / x
        if abs(term) < least:
            return total + ball(0, (term * x / (x - a)).abs_upper())
    return UNKNOWN


def _incomplete(n: int, a: Ball, x: Ball) -> Ball:
    """See `incomplete_gamma`. Flint's own can take minutes, or give no digit."""
    if not (a > 0 and x >= 0 and a.is_finite() and x.is_finite()):
        return ball(n == 0) if a.is_zero() and x > 0 and n < 1 else UNKNOWN
    if x.is_zero():
        return UNKNOWN if n == -2 and not a >= 1 else ball(n == -1 or (n == -2 and a == 1))
    order, radius = max(n, 0), a.rad() / a.mid() + x.rad() / x.mid()
    a, x, bits = a.mid(), x.mid(), min(ctx.prec, _SLOPE_BITS) if order else ctx.prec
    spare = sum(abs(magnitude(size) or 0) for size in (a + order, 1 + x))
    if spare > _MOST_TERMS // 4:
        return UNKNOWN
    # The slopes are central differences, at the midpoints.
    step, working = ball(2) ** -(half := bits // 2 + 8), (order + 2) * half + spare + 16
    with precision(64 + spare):
        spread = 1 + abs(x - a) + a.sqrt() + a * abs((x / a).log())  # bounds the conditioning
        depth = float(x - a - a * (x / a).log()) / math.log(2) if x > a else 0  # of the upper tail
    is_upper = depth > working

    def tail(a: Ball) -> Ball:
        factor = (a * x.log() - x - (1 + a).lgamma()).exp()
        if n == -2 or is_upper:
            return factor * a / x * (1 if n == -2 else _upper_sum(a, x, working - spare))
        return factor * _lower_sum(a, x)

    with precision(working + int(0 if is_upper else depth)):
        shares = ((-1) ** (order - k) * math.comb(order, k) for k in range(order + 1))
        total = (
            sum(c * tail(a + (k - order / 2) * step) for k, c in enumerate(shares)) / step**order
        )
        if n > -2 and is_upper != (n < 0):
            total = -total if order else 1 - total
    return total * (1 + ball(0, (4 * spread * radius + 2**10 * step**2).upper()))


_METHODS = """floor ceil sqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh asinh
acosh atanh erf erfinv gamma digamma min max"""

FUNCTIONS: Mapping[str, Callable[..., Ball]] = {
    **{name: getattr(arb, name) for name in _METHODS.split()},
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    "div": operator.truediv,
    "pow": _power,
    "sign": _sign,
    "trunc": lambda x: x.floor() if x > 0 else x.ceil(),
    "rint": _rint,
    "mod": lambda a, b: a - b * (a / b).floor(),
    "cbrt": lambda x: x if x.is_zero() else _sign(x) * abs(x).root(3),
    "hypot": lambda a, b: (a * a + b * b).sqrt(),
    "exp2": lambda x: _power(ball(2), x),
    "log2": lambda x: x.log_base(2),
    "log10": lambda x: x.log_base(10),
    "atan2": arb.atan2,
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "softplus": lambda x: x + (-x).exp().log1p() if x > 0 else x.exp().log1p(),
    "erfc": _erfc,
    "erfcx": _erfcx,
    "lgamma": _lgamma,
    "polygamma": _polygamma,
    **{name: functools.partial(_incomplete, n) for name, n in _INCOMPLETE.items()},
    **{f"i{n}{e}": functools.partial(_bessel, n, bool(e)) for n in (0, 1) for e in ("", "e")},
    **{name: functools.partial(_of_a_pair, rule) for name, rule in _OF_PAIRS.items()},
    "pi": arb.pi,
    "inf": arb.pos_inf,
    "nan": lambda: UNKNOWN,
}


def smooth_value(root: Expr, known: dict[Expr, Ball]) -> Ball:
    """`root`, which holds no condition, at the working precision. `known` has its variables."""

    def visit(node: Expr, args: list[Ball]) -> Ball:
        return from_fraction(node.value) if node.op == "number" else FUNCTIONS[node.op](*args)

    return fold(root, visit, known)


@functools.lru_cache(maxsize=4096)
def constant_value(root: Expr) -> float:
    """The float nearest to a `root` that holds no variable and no condition."""
    with precision(512):
        value = smooth_value(root, {})
        if not value.contains(0):
            return float(value)
        # An exact 0 such as sin(pi) is a tight ball. A wide one has no digit to offer.
        return 0.0 if value.rad() < 2.0**-400 else math.nan
