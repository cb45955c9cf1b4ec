"""Formulas of several variables, and formulas inside a row, through the generated package."""

import re

import numpy as np
import pytest
from gen_ops import Tensor, autograd, ops

OPS = '''
[library]
targets = ["engine", "numpy", "c", "torch", "jax"]

[ops.dpo]
inputs = ["a", "b", "a_ref", "b_ref"]
params = { scale = 0.1, smoothing = 0.1 }
domain = { scale = "(0, inf)", smoothing = "[0, 0.5]" }
expr = """
h = scale * ((a - a_ref) - (b - b_ref))
-(1 - smoothing)*log(sigmoid(h)) - smoothing*log(sigmoid(-h))
"""

[ops.lennard_jones]
inputs = ["r", "sigma", "depth"]
domain = { r = "(0, inf)", sigma = "(0, inf)", depth = "(0, inf)" }
expr = "4*depth*((sigma/r)**12 - (sigma/r)**6)"

[ops.normal_nll]
inputs = ["m", "s"]
data = ["y"]
expr = "s + (y - m)**2/(2*exp(2*s))"

[ops.logistic_nll]
inputs = ["m", "s"]
data = ["y"]
expr = "s + 2*log(2*cosh((y - m)/exp(s)/2))"

[ops.box_cox]
inputs = ["x", "lam"]
domain = { x = "(0, inf)" }
expr = "(x**lam - 1)/lam"

[ops.mean_log_cdf]
expr = "mean(log((1 + erf(x/sqrt(2)))/2))"

[ops.mean_versine]
expr = "1 - mean(cos(x))"

[ops.sinc_of_norm]
expr = """
n = sqrt(sum(x**2))
sin(n)/n
"""

[ops.smoothed]
data = ["y"]
domain = { y = "{0, 1}" }
expr = "mean(-y*log(sigmoid(x)) - (1 - y)*log(1 - sigmoid(x)))"
'''


@pytest.fixture(scope="module")
def package(generate):
    return generate(OPS)


def single(*values):
    return [np.float32(value) for value in values]


@pytest.mark.parametrize(
    ("op", "wrt", "arguments", "exact"),
    [
        ("normal_nll", ["s"], [1e9, -0.5, 1e9 + 1.5], -5.116134114),
        ("lennard_jones", [], single(1, 2.0**12, 2.0**-40), 4 * 2.0**104),
        ("box_cox", ["lam", "lam"], [np.e, 0.0], 1 / 3),
        ("box_cox", ["lam"], single(np.e, 1e-9), 1 / 2),
        ("dpo", ["a", "b"], single(500, 0, 0, 0), -1.9287498e-24),
    ],
)
def test_a_joined_partial(package, op, wrt, arguments, exact):
    op = getattr(package, op)
    assert (op.derivative(*wrt) if wrt else op)(*arguments) == pytest.approx(exact, rel=1e-5, abs=0)


def test_a_slope_keeps_its_digits_beside_its_zero(package):
    y = np.float32(1.5434)  # the zero is at 1.5434046
    exact = 1 - float(y) * np.tanh(float(y) / 2)
    got = package.logistic_nll.derivative("s")(*single(0, 0, y))
    assert got == pytest.approx(exact, rel=1e-6, abs=0)


def test_a_long_sum_keeps_what_its_large_terms_hide(package):
    got = package.dpo.derivative("a")(*single(0.25, 0, 2.0**30, 2.0**30), scale=4.0, smoothing=0.0)
    assert got == pytest.approx(-4 / (1 + np.e), rel=1e-6)


def test_a_plain_factor_is_not_fitted_to_samples():
    assert ops.swiglu.derivative("a")(*single(40.7, 2025)) == 2025


def test_an_exponential_may_overflow_where_its_product_does_not():
    got = ops.tweedie(*single(-183.12778, 1.3483669e-4))
    assert got == pytest.approx(1.572279e36, rel=1e-4)


def test_real_formulas_have_no_warning_at_moderate_arguments(package, gen_ops_command):
    run = gen_ops_command(package.__path__[0] + "/..", "--check")
    assert run.returncode == 0
    assert not re.findall("warning: (?:dpo|lennard_jones).*", run.stderr)


def test_explain_shows_the_cuts_and_atoms(package, gen_ops_command):
    text = gen_ops_command(package.__path__[0] + "/..", "explain", "dpo").stdout
    assert "_u1 = a - a_ref - (b - b_ref)" in text
    assert "Atoms in float64\n  g1(x, p0) = " in text


def on_engine(package, name, x):
    x = Tensor(x)
    x.attach_grad()
    with autograd.record():
        y = getattr(package, name)(x)
        [slope] = autograd.grad(y, x, create_graph=True)
        [curvature] = autograd.grad(slope[0], x)
    return [np.asarray(each.detach()) for each in (y, slope, curvature)]


def on_torch(package, name, x):
    torch = pytest.importorskip("torch")
    op, x = getattr(__import__(f"{package.__name__}.torch_ops").torch_ops, name), torch.tensor(x)
    return [each.numpy() for each in (op(x), torch.func.grad(op)(x), torch.func.hessian(op)(x)[0])]


def on_jax(package, name, x):
    jax = pytest.importorskip("jax")
    op = getattr(__import__(f"{package.__name__}.jax_ops").jax_ops, name)
    return list(map(np.asarray, (op(x), jax.grad(op)(x), jax.hessian(op)(x)[0])))


@pytest.mark.parametrize("target", [on_engine, on_torch, on_jax])
@pytest.mark.parametrize(
    ("name", "row", "exact"),
    [
        ("mean_log_cdf", [-6], [-20.7367689, [6.1584826], [-0.97601236]]),
        ("mean_versine", [1e-4, 1e-4], [5e-9, [5e-5, 5e-5], [0.5, 0]]),
        ("sinc_of_norm", [0, 0], [1, [0, 0], [-1 / 3, 0]]),
        ("sinc_of_norm", [1e-9, 1e-9], [1, [-1e-9 / 3] * 2, [-1 / 3, 1e-18 / 15]]),
    ],
)
def test_a_row_costs_no_digits(package, target, name, row, exact):
    for got, wanted in zip(target(package, name, np.float32(row)), exact, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-5)


def test_a_row_takes_a_label_between_the_members_of_its_set(package):
    assert package.smoothed(np.zeros(2), np.full(2, 0.25)) == pytest.approx(np.log(2))
