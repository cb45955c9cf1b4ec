"""Fit the approximations of the C maths header, and write templates/c/fits.toml.

Usage: python scripts/fit_coefficients.py

Each fit minimises the largest weighted error on Chebyshev nodes, by least squares with Lawson's
reweighting. A rational fit divides each round's weights by the previous denominator.
"""

from __future__ import annotations

import math
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flint import arb, arb_mat, arb_poly, ctx

OUTPUT = Path(__file__).parents[1] / "templates" / "c" / "fits.toml"
NODES, ROUNDS = 240, 30
Function = Callable[[arb], arb]
ctx.prec = 600


@dataclass(frozen=True)
class Fit:
    name: str
    formula: str
    function: Function
    low: float
    high: float
    degrees: tuple[int, int]  # for float32 and float64; 0 where that dtype has no use for it
    weight: Function  # turns an error of the fit into a relative error of what it serves
    # A rational fit has a denominator of one degree more. It starts at 0 and may reach infinity.
    rational: bool = False


def of_root(function: Function) -> Function:
    return lambda z: function(z.sqrt())


def odd_series(name: str, text: str, function: Function, high: float, *degrees: int) -> Fit:
    """`function(x) = x + x^3 fit(x^2)`."""
    formula = f"({text}(x) - x) / x^3, of z = x^2"
    rest, weight = (lambda x: (function(x) - x) / x**3), (lambda x: x**3 / function(x))
    return Fit(name, formula, of_root(rest), 0, high**2, (degrees[0], degrees[1]), of_root(weight))


def erfcx(x: arb) -> arb:
    return (x * x).exp() * x.erfc()


def beside_line(
    name: str, text: str, function: Function, line: tuple[float, float], high: float, *degrees: int
) -> Fit:
    """`function(z) = line[0] + line[1] z + fit(z)`. The fit's share, and its rounding, is small."""
    formula = f"{text}, less {line[0]} + {line[1]} z"
    rest, weight = (lambda z: function(z) - line[0] - line[1] * z), (lambda z: 1 / function(z))
    return Fit(name, formula, rest, 0, high, (degrees[0], degrees[1]), weight, rational=True)


def polygamma(n: int, *degrees: int) -> Fit:
    def scaled(z: arb) -> arb:
        return n * z ** (n + 1) * arb(n + 1).zeta(z)

    text = f"z^{n + 1} |polygamma({n}, z)| / {n - 1}!"
    return beside_line(f"polygamma{n}", text, scaled, (n / 2, 1), math.inf, *degrees)


def bessel(n: int) -> Iterator[Fit]:
    near = of_root(lambda x: x.bessel_i(n) / x**n)
    far = lambda z: (1 / z).bessel_i(n, scaled=True) / z.sqrt()  # noqa: E731
    text = f"i{n}(x){' / x' * n}, of z = x^2"
    yield Fit(f"i{n}", text, near, 0, 64, (9, 15), lambda z: 1 / near(z))
    yield Fit(
        f"i{n}e_tail",
        f"sqrt(x) i{n}e(x), of z = 1 / x",
        far,
        0,
        1 / 8,
        (5, 22),
        lambda z: 1 / far(z),
    )


def past_stirling(x: arb) -> arb:
    return x.lgamma() - (x - 0.5) * x.log() + x - ROOT_TWO_PI.log()


def erfinv_ratio(w: arb) -> arb:
    x = (-(-w).expm1()).sqrt()
    return (x.erfinv() / x) ** 2


ROOT_PI, ROOT_TWO_PI = arb.pi().sqrt(), (2 * arb.pi()).sqrt()
ALMOST_ZERO = arb(2) ** -100  # where a function is 0/0, this gives its limit
DIGAMMA_ROOT = arb("1.46163214496836234126265954232572132846819620400644635129598840859878644")
HALF_LN2, QUARTER_PI, LOG_S = 0.3467, 0.8, 0.1716  # with room for a rounded argument reduction

# fmt: off
FITS = (
    Fit("exp", "(exp(z) - 1 - z) / z^2", lambda z: (z.expm1() - z) / z**2,
        -HALF_LN2, HALF_LN2, (4, 9), lambda z: z**2 / z.expm1()),
    Fit("log", "(log(1 + z) - z) / z^2", lambda z: (z.log1p() - z) / z**2,
        -0.293, 0.4143, (7, 0), lambda z: z**2 / z.log1p()),
    odd_series("atanh", "atanh", arb.atanh, LOG_S, 0, 6),
    odd_series("atanh_wide", "atanh", arb.atanh, 0.3334, 3, 9),
    Fit("atanh_tail", "(atanh(x) - x - x^3/3) / x^5, of z = x^2",
        of_root(lambda x: (x.atanh() - x - x**3 / 3) / x**5),
        0, LOG_S**2, (2, 7), lambda z: z**2),
    odd_series("sin", "sin", arb.sin, QUARTER_PI, 2, 5),
    Fit("cos", "(cos(x) - 1) / x^2, of z = x^2", of_root(lambda x: (x.cos() - 1) / x**2),
        0, QUARTER_PI**2, (3, 6), of_root(lambda x: x**2 / x.cos())),
    odd_series("sinh", "sinh", arb.sinh, HALF_LN2, 2, 4),
    Fit("cosh", "(cosh(x) - 1) / x^2, of z = x^2", of_root(lambda x: (x.cosh() - 1) / x**2),
        0, HALF_LN2**2, (2, 5), lambda z: z),
    odd_series("asin", "asin", arb.asin, 0.5, 4, 11),
    odd_series("atan", "atan", arb.atan, 1, 7, 19),
    Fit("cbrt", "cbrt(1 + z)", lambda z: (1 + z).root(3), -0.293, 0.4143, (4, 4), lambda z: arb(1)),
    Fit("erf", "erf(x) / x - 1, of z = x^2", of_root(lambda x: x.erf() / x - 1),
        0, 1, (6, 11), of_root(lambda x: x / x.erf())),
    Fit("erfcx", "1 / (sqrt(pi) erfcx(z)) - z", lambda z: 1 / (ROOT_PI * erfcx(z)) - z,
        0, math.inf, (4, 10), lambda z: ROOT_PI * erfcx(z), rational=True),
    beside_line("erfinv", "(erfinv(x) / x)^2, of z = -log(1 - x^2)", erfinv_ratio,
                (0.5, 0.75), 36.1, 6, 14),
    beside_line("lgamma", "(x - 1) (x - 2) / lgamma(x), of z = x - 1/2",
                lambda z: (z - 0.5) * (z - 1.5) / (z + 0.5).lgamma(), (1.25, 0.5), 7.5, 5, 10),
    Fit("stirling", "x (lgamma(x) - Stirling's formula), of z = 1 / x^2",
        of_root(lambda r: past_stirling(1 / r) / r), 0, 1 / 64, (1, 5), of_root(lambda r: r / 8)),
    Fit("gamma", "gamma(x) e^x / x^(x - 1/2) - sqrt(2 pi), of z = x - 1",
        lambda z: ROOT_TWO_PI * past_stirling(z + 1).expm1(),
        0, math.inf, (2, 7), lambda z: 1 / ROOT_TWO_PI, rational=True),
    beside_line("digamma", "z digamma(z) / (z - its root)",
                lambda z: z * z.digamma() / (z - DIGAMMA_ROOT), (0.75, 0.25), 8, 4, 8),
    Fit("digamma_tail", "x^2 (log(x) - 1 / (2 x) - digamma(x)), of z = 1 / x^2",
        of_root(lambda r: (-r.log() - r / 2 - (1 / r).digamma()) / r**2),
        0, 1 / 64, (1, 5), lambda z: z / 2),
    polygamma(1, 3, 9),
    polygamma(2, 4, 10),
    polygamma(3, 5, 11),
    *bessel(0),
    *bessel(1),
)
# fmt: on


def nodes(fit: Fit, count: int) -> list[arb]:
    unit = [(1 - (arb(2 * i + 1) / (2 * count)).cos_pi()) / 2 for i in range(count)]
    if fit.high == math.inf:
        return [(2 * t / (1 - t)).mid() for t in unit]
    return [(fit.low + (fit.high - fit.low) * t).mid() for t in unit]


def solve(fit: Fit, degree: int, dtype: type[np.floating]) -> tuple[list[arb], list[arb]]:
    """Numerator and denominator, in rising powers, rounded to `dtype`."""
    zs = nodes(fit, NODES)
    values = [fit.function(z).mid() for z in zs]
    weights = [abs(fit.weight(z)).mid() for z in zs]
    below_degree = degree + 1 if fit.rational else 0
    # A rational fit is exact at 0, so that erfcx(0) is 1.
    fixed = [fit.function(ALMOST_ZERO).mid()] if fit.rational else []
    powers = range(len(fixed), degree + 1)
    rows = [
        [*(z**k for k in powers), *(-y * z**k for k in range(1, below_degree + 1)), y - sum(fixed)]
        for z, y in zip(zs, values, strict=True)
    ]
    emphasis = [arb(1)] * NODES
    below = [arb(1)]
    for step in range(ROUNDS):
        q = arb_poly(below)
        scales = [
            (w * e.sqrt() / q(z)).mid() for z, w, e in zip(zs, weights, emphasis, strict=True)
        ]
        system = arb_mat([[s * v for v in row[:-1]] for s, row in zip(scales, rows, strict=True)])
        target = arb_mat([[s * row[-1]] for s, row in zip(scales, rows, strict=True)])
        normal = system.transpose()
        found = (normal * system).solve(normal * target, algorithm="approx").entries()
        above, below = [*fixed, *found[: len(powers)]], [arb(1), *found[len(powers) :]]
        if step >= 5:  # once the denominator has settled
            missed = errors(fit, above, below, zs)
            emphasis = [(e * m / max(missed)).mid() for e, m in zip(emphasis, missed, strict=True)]
    rounded = [[arb(float(dtype(float(c)))) for c in part] for part in (above, below)]
    return rounded[0], rounded[1]


def errors(fit: Fit, above: list[arb], below: list[arb], zs: list[arb]) -> list[arb]:
    p, q = arb_poly(above), arb_poly(below)
    return [abs((p(z) / q(z) - fit.function(z)) * fit.weight(z)).mid() for z in zs]


def polynomial(key: str, coefficients: list[arb], dtype: type[np.floating]) -> list[str]:
    literals = [np.format_float_scientific(dtype(float(c)), trim="0") for c in coefficients]
    return textwrap.wrap(f"{key} = [{', '.join(literals)}]", 100, subsequent_indent="    ")


def section(index: int, dtype: type[np.floating]) -> Iterator[str]:
    for fit in FITS:
        if not (degree := fit.degrees[index]):
            continue
        above, below = solve(fit, degree, dtype)
        error = float(max(errors(fit, above, below, nodes(fit, 1000)))) / np.finfo(dtype).eps
        print(f"{fit.name:12} {dtype.__name__} {error:.3f} eps")
        yield f"\n[{dtype.__name__}.{fit.name}]"
        yield f'note = "{fit.formula}: adds at most {error:.2f} eps"'
        yield from polynomial("fit", above, dtype)
        if fit.rational:
            yield from polynomial("fit_denominator", below, dtype)


def main() -> None:
    head = "# Coefficients in rising powers. Written by scripts/fit_coefficients.py."
    lines = [head, *section(0, np.float32), *section(1, np.float64)]
    OUTPUT.write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
