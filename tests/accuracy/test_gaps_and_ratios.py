"""Formulas that depend on the gap or the ratio between two of their terms."""

from dataclasses import replace

import numpy as np
import pytest
from flint import arb, ctx
from gen_ops.codegen.cut.narrow import Narrower
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.stabilise import subject_of
from gen_ops.symbolic.domain import Interval
from gen_ops.symbolic.expr import postorder

OPS = """
[library]
targets = ["engine", "numpy"]
order = 1

[ops.ordinal]
inputs = ["f"]
data = ["lo", "hi"]
expr = "log(sigmoid(hi - f) - 1/(1 + exp(f - lo)))"

[ops.between]
inputs = ["rate"]
data = ["lo", "hi"]
domain = { rate = "(0, inf)" }
expr = "log(exp(-rate*lo) - exp(-rate*hi))"

[ops.hill]
inputs = ["x", "n"]
data = ["k"]
domain = { x = "(0, inf)", k = "(0, inf)" }
expr = "x**n/(k**n + x**n)"

[ops.log_mean]
inputs = ["a", "b"]
domain = { a = "(0, inf)", b = "(0, inf)" }
expr = "(a - b)/(log(a) - log(b))"

[ops.smooth_max]
inputs = ["a", "b", "t"]
domain = { t = "(0, inf)" }
expr = "t*log(exp(a/t) + exp(b/t))"

[ops.of_three]
inputs = ["a", "b", "c"]
expr = "log(exp(a) + exp(b) + exp(c))"

[ops.radial]
inputs = ["x", "y"]
order = 2
expr = "x*tanh(hypot(x, y))/hypot(x, y)"

[ops.annuity]
inputs = ["r", "n"]
domain = { r = "(-1, inf)", n = "(0, inf)" }
expr = "(1 - (1 + r)**(-n))/r"
"""
ROOM = {"rel": 32 * np.finfo(float).eps, "abs": 0}


@pytest.fixture(scope="module")
def package(generate):
    return generate(OPS)


@pytest.mark.parametrize(
    "point", [(-900, 1, 2), (900, 1, 2), (0.5, 2, 2 + 1e-12), (1e-9, -1e-8, 3e-8), (1, -40, 45)]
)
def test_a_band_of_the_logistic(package, point):
    with ctx.workprec(3000):
        p, q = (1 / (1 + (arb(point[0]) - end).exp()) for end in point[1:])
        value, slope = float((q - p).log()), float(p + q - 1)
    assert package.ordinal(*map(float, point)) == pytest.approx(value, **ROOM)
    assert package.ordinal.derivative("f")(*map(float, point)) == pytest.approx(slope, **ROOM)


def test_a_band_may_be_open_but_not_reversed(package):
    slope = package.ordinal.derivative("f")
    assert slope(0.0, [-np.inf, 0], [0, np.inf]).tolist() == [-0.5, 0.5]
    assert np.isnan(slope([0.0, -1e3, 1e3], 2.0, 1.0)).all()


def test_a_band_of_the_exponential(package):
    assert package.between(2.0, 1e3, 1001.0) == pytest.approx(np.log1p(-np.exp(-2)) - 2e3, **ROOM)
    assert package.between(1e-20, 1.0, 2.0) == pytest.approx(np.log(1e-20), **ROOM)


def test_a_share_of_powers(package):
    assert package.hill(2e200, 3.0, 1e200) == pytest.approx(8 / 9, **ROOM)
    assert package.hill.derivative("n")(2e200, 3.0, 1e200) == pytest.approx(np.log(2) * 8 / 81)


@pytest.mark.parametrize("b", [1e-200, 3.0, 1e200])
def test_a_logarithmic_mean_of_near_and_equal_numbers(package, b):
    a = b * np.array([1, 1 + 2.0**-30])
    assert package.log_mean(a, b) == pytest.approx((a + b) / 2, **ROOM)
    assert package.log_mean.derivative("a")(a, b) == pytest.approx(0.5 - (a / b - 1) / 6, **ROOM)


@pytest.mark.parametrize("t", [1e-200, 1e-3, 1e200])
def test_a_smooth_maximum_at_any_temperature(package, t):
    a, b = 3e3 * t, 3e3 * t + np.array([-t, t])
    gap = np.abs(b - a) / t
    entropy = np.log1p(np.exp(-gap)) + gap / (1 + np.exp(gap))
    assert package.smooth_max.derivative("t")(a, b, t) == pytest.approx(entropy, **ROOM)
    assert package.smooth_max([1.0, -np.inf], [-np.inf, 2.0], t).tolist() == [1, 2]


@pytest.mark.parametrize("turn", range(3))
def test_any_of_three_exponentials_may_lead(package, turn):
    point = np.roll([0.0, -40.0, -50.0], turn)
    assert package.of_three(*point) == pytest.approx(np.exp(-40) + np.exp(-50), **ROOM)
    slopes = [package.of_three.derivative(name)(*(point + 1e4)) for name in "abc"]
    assert slopes == pytest.approx(np.exp(point), **ROOM)


@pytest.mark.parametrize("r", [0.0, 1e-100, -1e-10])
def test_a_divisor_that_vanishes_with_a_logarithm_inside_a_cut(package, r):
    assert package.annuity(r, 10.0) == pytest.approx(10 - 55 * r, **ROOM)
    assert package.annuity.derivative("r")(r, 10.0) == pytest.approx(440 * r - 55, **ROOM)


@pytest.mark.parametrize("size", [0.0, 1e-13])
def test_a_norm_that_divides_near_the_origin(package, size):
    x, y = 3 * size, 4 * size
    found = [package.radial.derivative(*wrt)(x, y) for wrt in ("x", "xx", "xy", "yy")]
    assert found == pytest.approx([1, -2 * x, -2 * y / 3, -2 * x / 3], **ROOM)


def test_a_cut_never_divides_by_a_logarithm_that_it_holds():
    base = "(1 + k*((y - m)/s))"
    spec = read_formula(f"log(s) + (1 + 1/k)*log{base} + {base}**(-1/k)")
    subject = subject_of(spec, spec.results[0])
    narrow = Narrower(replace(subject, domains={"s": Interval(0, np.inf)}))
    value = narrow.collected(narrow.convert(spec.results[0]))
    divisors = (node.args[1] for node in postorder([value.expr()]) if node.op == "div")
    assert "log" not in {node.op for node in postorder(divisors)}
