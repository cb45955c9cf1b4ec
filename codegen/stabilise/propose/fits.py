"""For a partial of one variable: a polynomial fitted to it around the witness."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from fractions import Fraction

from gen_ops.symbolic.balls import Ball, ball, from_fraction, precision, smooth_value
from gen_ops.symbolic.expr import Expr, call, number, variable

from ..candidate import Candidate, candidate
from .chebyshev import fit, horner, sample
from .field import log2

_HIGHEST_ORDER = 12
_RADII = 4


def _value(source: Expr, at: Ball) -> Ball:
    for bits in (256, 2048, 8192):
        with precision(bits):
            value = smooth_value(source, dict.fromkeys(map(variable, source.variables), at))
        if value.rel_accuracy_bits() > 90:
            break
    return value


def asymptote(source: Expr, side: int) -> Candidate | None:
    """The straight line, often flat, that `source` settles to on one `side`, if there is one."""
    [x] = map(variable, source.variables)
    with precision(256):
        step = side * (ball((1, 70)) + 0.3125)  # not whole, or x - floor(x) would seem flat
        a, b, c = (_value(source, k * step) for k in (1, 2, 4))
        slope, offset = (b - a) / step, 2 * a - b
        if not abs(3 * b - 2 * a - c) < 2.0**-60:
            return None
    slope, offset = (0.0 if abs(v) < 2.0**-60 else float(v) for v in (slope, offset))
    line = number(offset) + (number(slope) * x if slope else 0)
    return candidate(line, [call("le", *(number(0), x)[::side])])


def fitted(source: Expr, x0: float, dtype: str) -> Iterator[Candidate]:
    """Fits of the smooth `source`: about 0, about infinity, then about the witness `x0`."""
    [x] = map(variable, source.variables)
    function = functools.partial(_value, source)

    def far(at: Ball) -> Ball:
        with precision(256):
            return function(1 / at)

    if abs(x0) < 2:
        yield from about(function, x, Fraction(0), Fraction(2), x0, dtype)
    else:
        yield from about(far, 1 / x, Fraction(0), Fraction(1, 2), 1 / x0, dtype)
    if 2.0**-30 < abs(x0) < 2.0**30:
        unit = Fraction(2) ** (math.frexp(x0)[1] - 2)
        for size in (unit, unit / 8):
            centre = round(Fraction(x0) / size) * size
            yield from about(function, x, centre, size, x0, dtype)


def about(
    function: Callable[[Ball], Ball],
    x: Expr,
    centre: Fraction,
    radius: Fraction,
    x0: float,
    dtype: str,
) -> Iterator[Candidate]:
    """Fits of (x - centre)**order * polynomial that reach `x0`, widest first."""

    def shifted(offset: Ball) -> Ball:
        with precision(512):
            return function(offset + from_fraction(centre))

    side = 1 if math.copysign(1, x0 - float(centre)) > 0 else -1
    order, parity = _behaviour(shifted, side)
    if order is None:
        return

    def tame(z: Ball) -> Ball:
        with precision(256):
            offset = side * z.sqrt() if parity else z
            return shifted(offset) / offset**order

    offset = x - number(centre)
    for _ in range(_RADII):
        if radius < abs(x0 - centre):
            return
        spans = [(Fraction(0), radius**2)] if parity else [(-radius, radius)]
        spans += [] if parity else [(min(0, side) * radius, max(0, side) * radius)]
        for low, high in spans:
            coefficients = fit(sample(tame, low, high), low, high, dtype)
            if coefficients is not None:
                # Exact at the centre, where the value is often a limit that people check.
                coefficients[0] = float(tame(ball((1 if parity else side, -140))))
                form = horner(coefficients, offset**2 if parity else offset) * offset**order
                guards = [call("le", abs(offset), radius)]
                if not parity and low != -high:
                    guards.append(call("le", *(number(0), offset)[::side]))
                yield candidate(form, guards, [offset])
                radius /= 2
                break
        radius /= 2


def _behaviour(function: Callable[[Ball], Ball], side: int) -> tuple[int | None, bool]:
    """The whole power that `function` starts with at 0, and whether it is odd or even there."""
    near, nearer = (function(ball((side, -k))) for k in (12, 24))
    if not all(value.is_finite() and not value.contains(0) for value in (near, nearer)):
        return None, False
    slope = (log2(near) - log2(nearer)) / 12
    order = round(slope)
    if abs(slope - order) > 0.03 or abs(order) > _HIGHEST_ORDER:
        return None, False
    with precision(256):
        points = [ball(0.3125), ball(0.046875)]
        gaps = [function(-at) / function(at) - (-1) ** (order % 2) for at in points]
        return order, all(abs(gap) < 2.0**-80 for gap in gaps)
