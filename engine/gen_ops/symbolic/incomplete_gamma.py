"""The regularised incomplete gamma functions and their slopes by the shape, in any array library.

Up to x = 1 they come from a power series. Beyond it the smaller tail is integrated by the
double-exponential rule, whose cost is the same for every shape. `templates/c/incomplete_gamma.h.j2`
has the same steps. Standalone files hold a copy of this module.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

# From 0 up, the order of the derivative of `gammainc` by its shape.
_INCOMPLETE = {"gamma_pdf": -2, "gammaincc": -1, "gammainc": 0}
_INCOMPLETE |= {f"gammainc_a{order}": order for order in range(1, 5)}
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _bell(n: int, slopes: Sequence[Any]) -> Any:
    """The n-th derivative of exp(g) over exp(g), from the derivatives of g."""
    return (
        sum(math.comb(n - 1, j) * slopes[j] * _bell(n - 1 - j, slopes) for j in range(n))
        if n
        else 1
    )


def _incomplete_gamma(n: int, a: Any, x: Any, places: Any, step: Callable[[str], Any]) -> Any:
    """`places` are 0 to 63 in the dtype of the others, and `step` gives a primitive by name."""
    where, exp, log, log1p = map(step, ("select", "exp", "log", "log1p"))

    def less_linear(v: Any, logarithm: Any) -> Any:
        """log1p(v) - v, given the first."""
        s = v / (2 + v)
        series = functools.reduce(lambda total, k: total * s * s + 2 / k, range(23, 1, -2), 0 * s)
        return where(abs(s) < 0.18, s * (s * s * series - v), logarithm - v)

    is_real = (a >= 0) & (x >= 0) & ((a != x) | ((x > 0) & (x < math.inf)))
    largest = 3e38 if x.dtype.itemsize == 4 else 1.7e308
    a, x = where(a == math.inf, largest, a), where(x == math.inf, largest, x)
    gap, log_x, next_a, is_small = x - a, log(x), 1 + a, x <= 1
    # lgamma(1 + a), by way of 2, where every library's keeps its digits as it passes through 0.
    kept = abs(2 + a) - 2  # what rounding left of a
    near_two = where(kept > 0, step("lgamma")(2 + a) * (a / kept), 0.42278433509846713 * a)
    log_factorial = where(a < 0.5, near_two - log1p(a), step("lgamma")(next_a))
    # Stirling's series keeps the terms of size a*log(a) from cancelling.
    is_large, ratio = (a > 8) & ~is_small, gap / a
    log_ratio = where(abs(ratio) < 0.5, log1p(ratio), log(x / a))
    powers = [b / (2 * k) * (1 / a) ** (2 * k - 1) for k, b in enumerate(_BERNOULLI, 1)]
    stirling = sum(term / (2 * k + 1) for k, term in enumerate(powers))
    large = (
        exp(a * less_linear(ratio, log_ratio) - stirling) / step("sqrt")(a) / math.sqrt(math.tau)
    )
    exponent = a * log_x - log_factorial
    factor = where(is_large, large, exp(exponent - x))  # x**a * exp(-x) / gamma(1 + a)
    if n == -2:
        lowered = a * exp(where(a == 1, 0, (a - 1) * log_x) - log_factorial - x)
        density = where(is_small & (a >= 1), lowered, where(x == 0, math.inf, factor * a / x))
        return where(is_real, density, math.nan)

    order = max(n, 0)
    slopes = [-step("polygamma")(k, next_a) for k in range(1, order)]
    first: Any = 0
    if order:
        first = where(
            is_large, log_ratio + (sum(powers) - 0.5) / a, log_x - step("digamma")(next_a)
        )
    sums, term = [0] * (order + 1), 1
    for k in range(1, 20):
        term = term * -x / k
        shares = (
            -math.factorial(j) * k / (a + k) * (-1 / (a + k)) ** j for j in range(1, order + 1)
        )
        sums = [s + term * share for s, share in zip(sums, [a / (a + k), *shares], strict=True)]
    series = sum(
        math.comb(order, j) * _bell(order - j, [first, *slopes]) * (total + (j == 0))
        for j, total in enumerate(sums)
    )
    series = where(exp(exponent) == 0, 0, exp(exponent) * series)
    series = -step("expm1")(exponent + log1p(sums[0])) if n < 0 else series

    # The upper tail runs over x*(1 + s), and the lower one over x*exp(-s).
    is_upper, width, t = gap >= 0, 1 / (abs(gap) + step("sqrt")(a)), (places - 30) / 8
    nodes, up = exp(t - exp(-t)), is_upper[..., None]
    s = width[..., None] * nodes
    v, logarithm = where(up, s, step("expm1")(-s)), where(up, log1p(s), -s)
    shape, beyond = (a + 0 * gap)[..., None], gap[..., None]
    terms = exp(shape * less_linear(v, logarithm) - beyond * v) / where(up, 1 + s, 1)
    if order:
        moved = [first[..., None] + logarithm, *(slope[..., None] for slope in slopes)]
        shape = shape * _bell(order, moved) + order * _bell(order - 1, moved)
    total = (terms * shape * (nodes * (1 + exp(-t)) / 8)).sum(-1)
    tail = where(factor == 0, 0, factor * (width * total))
    tail = where(is_upper, -tail, tail) if order else where(is_upper == (n < 0), tail, 1 - tail)
    return where(is_real, where(is_small, series, tail), math.nan)
