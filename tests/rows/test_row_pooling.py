"""A cross-entropy of pooled probabilities, as multiple-instance learning has, at sure scores."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose

# Each pool of `q = sigmoid(x)` as it is typed, and the same for mpmath.
POOLS = {
    "largest": ("max(q)", max),
    "smallest": ("min(1/(1 + exp(-x)))", min),
    "average": ("mean(q)", lambda q: sum(q) / len(q)),
    "linear": ("sum(q**2)/sum(q)", lambda q: mp.fdot(q, q) / sum(q)),
    "noisy_or": ("1 - exp(sum(log(1 - q)))", lambda q: 1 - mp.fprod(1 - p for p in q)),
}
SCORES = [[0.5, 1.2, -0.8], [50.0, 51.0, 55.0], [-50.0, -51.0, -55.0], [60.0, 1.0, -2.0]]


@pytest.fixture(scope="module")
def rows(generate):
    table = "[ops.{}]\ndata = ['y']\norder = 1\nexpr = '''q = sigmoid(x)\ns = {}\n{}'''\n"
    loss = "-y*log(s) - (1 - y)*log(1 - s)"
    return generate("".join(table.format(name, pool[0], loss) for name, pool in POOLS.items()))


@pytest.mark.parametrize("label", [0.0, 1.0])
@pytest.mark.parametrize("name", POOLS)
def test_the_loss_is_finite_and_each_slope_has_its_digits(target, name, label):
    def loss(*scores):
        pooled = POOLS[name][1]([1 / (1 + mp.exp(-x)) for x in scores])
        return -mp.log(pooled if label else 1 - pooled)

    for x, value, slopes in zip(SCORES, *target(name, [SCORES], label), strict=True):
        with mp.workdps(200):
            exact = [loss(*x), *(mp.diff(loss, x, n) for n in np.eye(3, dtype=int).tolist())]
        assert_allclose(value, float(exact[0]), rtol=1e-13, atol=1e-15)
        assert_allclose(slopes, np.array(exact[1:], float), rtol=1e-12)
