"""A mixture's likelihood keeps its digits where every component is far in its tail."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


# The component at x as it is typed, the same for mpmath, and rows far out and near in.
COMPONENTS = {
    "pixel": (
        "(sigmoid(x + 1/256) - sigmoid(x - 1/256))",
        lambda x: sigmoid(x + 1 / 256) - sigmoid(x - 1 / 256),
        [[30.0, 41.0], [-800.0, 801.0], [0.5, -2.0]],
    ),
    "codec": (
        "(ndtr(x + 0.5) - ndtr(x - 0.5))",
        lambda x: mp.ncdf(x + 0.5) - mp.ncdf(x - 0.5),
        [[9.0, 9.5], [-45.0, 45.25], [0.5, -2.0]],
    ),
    "survival": ("ndtr(-x)", lambda x: mp.ncdf(-x), [[45.0, 45.25], [0.5, 2.0]]),
    "skew": (
        "exp(-x**2/2)*ndtr(3*x)",
        lambda x: mp.exp(-(x**2) / 2) * mp.ncdf(3 * x),
        [[-20.0, -20.125], [0.5, -2.0]],
    ),
    "rooted": (
        "erf(x)*erfc(x)",
        lambda x: mp.erf(x) * mp.erfc(x),
        [[30.0, 30.125], [0.0, 1.0], [1e-30, 1.0]],
    ),
    "growing": ("sinh(x)", mp.sinh, [[800.0, -799.0], [0.0, 1e-30], [2.0, -1.0]]),
}
CASES = [(name, row) for name, (*_, rows) in COMPONENTS.items() for row in rows]


@pytest.fixture(scope="module")
def rows(generate):
    table = '[ops.{}]\ninputs = ["x", "w"]\norder = 1\nexpr = "-log(sum(softmax(w)*{}))"\n'
    return generate("".join(table.format(name, each[0]) for name, each in COMPONENTS.items()))


@pytest.mark.parametrize(("name", "x"), CASES, ids=str)
def test_a_mixture_in_its_tails(target, name, x):
    _, component, _ = COMPONENTS[name]
    w = [0.25, -1.0]
    with mp.workdps(600):
        shares = mp.exp(w[0]), mp.exp(w[1])
        shares = np.array(shares) / sum(shares)
        parts = shares * [component(mp.mpf(each)) for each in x]
        total = parts.sum()
        by_x = -shares * [mp.diff(component, each) for each in x] / total
        exact = np.array([-mp.log(total), *by_x, *(shares - parts / total)], float)
    assert_allclose(np.hstack(target(name, [x, w])), exact, rtol=2e-12, atol=1e-300)


@pytest.mark.parametrize("name", COMPONENTS)
def test_a_masked_component_adds_nothing(target, name):
    value, by_x, by_w = target(name, [[40.0, 1.0], [0.0, -np.inf]])
    alone, slope, _ = target(name, [[40.0], [0.0]])
    assert np.isfinite([alone, *slope]).all()
    assert_allclose([value, *by_x, *by_w], [alone, *slope, 0, 0, 0], rtol=1e-14, atol=1e-15)
