"""Every primitive in ball arithmetic, which either bounds its error or says that it cannot."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, TypeAlias

from flint import acb, arb, ctx, fmpq

from .expr import Expr, fold
from .primitives import cot_derivative

Ball: TypeAlias = Any  # flint.arb, whose stubs leave out its mixed arithmetic
UNKNOWN: Ball = arb("nan")
_FAR = 2**10  # past this, flint's erfc has a radius far larger than its value
ball: Callable[..., Ball] = arb
precision: Callable[[int], Any] = ctx.workprec


def from_fraction(value: Fraction) -> Ball:
    return ball(fmpq(value.numerator, value.denominator))


def to_fraction(value: Ball) -> Fraction:
    mantissa, exponent = value.mid().man_exp()
    return int(mantissa) * Fraction(2) ** int(exponent)


def magnitude(value: Ball) -> int | None:
    """The power of two just above the midpoint's size, or None for 0 and for what is unknown."""
    if not value.is_finite() or value.mid().is_zero():
        return None
    mantissa, exponent = value.mid().man_exp()
    return int(exponent) + int(mantissa.bit_length())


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
    result: Ball = acb(x).polygamma(acb(n)).real
    return result


def _reflected_polygamma(n: int, x: Ball) -> Ball:
    cot = x.cot_pi()
    pole = sum(c * whole_power(cot, k) for k, c in enumerate(cot_derivative(n))) * arb.pi() ** (
        n + 1
    )
    return (-1) ** n * _polygamma(ball(n), 1 - x) - pole


def _lgamma(x: Ball) -> Ball:
    return x.lgamma() if x > 0 else (arb.pi() / abs(x.sin_pi())).log() - (1 - x).lgamma()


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
