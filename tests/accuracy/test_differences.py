"""The cancellations of statistics: gamma functions, normal bands, and a shape that goes to 0."""

import numpy as np
import pytest
from flint import arb, ctx
from gen_ops import boosting

OPS = '''
[library]
targets = ["engine", "numpy"]

[ops.rising]
inputs = ["x"]
data = ["n"]
domain = { x = "(0, inf)", n = "[0, inf)" }
expr = "lgamma(x + n) - lgamma(x) - n*log(x)"
order = 1

[ops.counts]
inputs = ["mu", "r"]
data = ["y"]
domain = { mu = "(0, inf)", r = "(0, inf)", y = "(0, inf)" }
expr = "lgamma(r) - lgamma(y + r) - r*log(r/(r + mu)) - y*log(mu/(r + mu))"
order = 1

[ops.band]
inputs = ["a", "b"]
expr = "log(ndtr(b) - ndtr(a))"
order = 1

[ops.bin]
inputs = ["s"]
data = ["z"]
expr = "-log(ndtr((z + 2**-30)*exp(-s)) - ndtr((z - 2**-30)*exp(-s)))"

[ops.aft]
inputs = ["f"]
data = ["lo", "hi"]
domain = { lo = "[0, inf)", hi = "(0, inf)" }
expr = "-log(ndtr(log(hi) - f) - ndtr(log(lo) - f))"

[ops.gev]
inputs = ["xi"]
data = ["z"]
expr = "(1 + 1/xi)*log(1 + xi*z) + (1 + xi*z)**(-1/xi)"

[ops.giou]
inputs = ["y"]
data = ["x", "w", "h", "tx", "ty", "tw", "th"]
expr = """
both = max(min(x + w, tx + tw) - max(x, tx), 0) * max(min(y + h, ty + th) - max(y, ty), 0)
either = w*h + tw*th - both
hull = (max(x + w, tx + tw) - min(x, tx)) * (max(y + h, ty + th) - min(y, ty))
1 - both/either + (hull - either)/hull
"""
'''
EPS = np.finfo(float).eps


@pytest.fixture(scope="module")
def package(generate):
    return generate(OPS)


@pytest.fixture
def exactly():
    with ctx.workprec(500):
        yield arb


@pytest.mark.parametrize(("x", "n"), [(1e15, 20), (1e3, 1e-9), (50, 3e4), (0.3, 1e-12), (2, 5)])
def test_a_difference_of_gammas(package, exactly, x, n):
    a, b = exactly(x), exactly(x) + n
    value = b.lgamma() - a.lgamma() - n * a.log()
    slope = b.digamma() - a.digamma() - n / a
    assert package.rising(x, n) == pytest.approx(float(value), rel=32 * EPS, abs=0)
    assert package.rising.derivative("x")(x, n) == pytest.approx(float(slope), rel=32 * EPS, abs=0)


def test_a_negative_binomial_near_its_poisson_limit(package, exactly):
    mu, r, y = map(exactly, point := (0.389, 4.67e5, 1.78))
    slope = r.digamma() - (y + r).digamma() - (r / (r + mu)).log() + (y - mu) / (r + mu)
    assert package.counts.derivative("r")(*point) == pytest.approx(float(slope), rel=1e-8, abs=0)


@pytest.mark.parametrize(
    ("a", "b"), [(40, 41), (-41, -40), (3, 3 + 1e-12), (-1e-9, 1e-9), (-9, 8), (-np.inf, 1)]
)
def test_a_band_of_the_normal(package, exactly, a, b):
    near, far = (-exactly(max(x, -1e3)) / exactly(2).sqrt() for x in (a, b))
    mass = (far.erfc() - near.erfc() if a < 0 else (-near).erfc() - (-far).erfc()) / 2
    slope = (-far * far).exp() / (2 * arb.pi()).sqrt() / mass
    room = 16 * EPS * (1 + b * b)
    assert package.band(a, b) == pytest.approx(float(mass.log()), rel=room, abs=0)
    assert package.band.derivative("b")(a, b) == pytest.approx(float(slope), rel=room, abs=0)


def test_a_band_has_no_warning_and_is_nan_when_reversed(package):
    assert "loses digits" not in package.band.__doc__
    assert np.isnan(package.band.derivative("a")([2.0, 100.0], [1.0, 90.0])).all()


def test_a_narrow_bin_has_almost_no_curvature_by_its_log_scale(package):
    # At the centre the loss is s + w**2/6 + ..., for the half width w = 2**-30*exp(-s).
    found = package.bin.derivative("s", "s")(np.array([0.3, -1.7]), 0.0)
    assert found == pytest.approx(2.0**-60 * np.exp([-0.6, 3.4]) * 2 / 3, rel=1e-13, abs=0)


def test_a_censored_time_with_an_open_end(package):
    curvature = package.aft.derivative("f", "f")
    assert curvature(0.0, [2, 0], [np.inf, 2]) == pytest.approx([0.7610575666, 0.4599880949])
    assert curvature(0.0, 2, 2 + 1e-9) == pytest.approx(1)
    assert package.aft(-40.0, 1, np.inf) == pytest.approx(804.6084420)


def test_a_shape_may_go_to_zero(package):
    got = package.gev.derivative("xi", "xi")([0, 1e-12, 1e-8], 2.0)
    assert got == pytest.approx([1.152886289, 1.152886289, 1.152886209], rel=1e-9)


def test_boxes_of_ordinary_size_have_a_finite_curvature(package):
    boxes = np.random.default_rng(0).uniform(0, 500, (8, 2000)).astype(np.float32)
    curvature = package.giou.derivative("y", "y")
    np.testing.assert_allclose(curvature(*boxes), curvature(*boxes.astype(float)), 1e-2, 1e-9)


def test_censored_times_are_boosted(package):
    xgb, random = pytest.importorskip("xgboost"), np.random.default_rng(0)
    X = random.normal(size=(800, 1))
    truth = np.sign(X[:, 0])
    times = np.exp(truth + random.normal(size=800))
    lo, hi = np.minimum(np.floor(times), 5), np.where(times < 5, np.floor(times) + 1, np.inf)
    assert lo.min() == 0 and hi.max() == np.inf
    loss = boosting.objective(package.aft)
    data = xgb.DMatrix(X, label_lower_bound=lo, label_upper_bound=hi)
    params = {"base_score": loss.starting_score(np.column_stack([lo, hi])), "max_depth": 1}
    scores = xgb.train(params | {"nthread": 1}, data, 20, obj=loss).predict(data)
    assert np.abs(scores - truth).mean() < 0.15
