"""An entry that a clamp holds at 0 has no slope under a root or a power, in a row or a shape."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

FORMULAS = {
    "pooled": "mean(max(x, 0)**r)**(1/r)",
    "powers": "mean(x**r)**(1/r)",
    "shine": "max(sum(x), 0)**r",
    "spread": "sqrt(sum(max(x, 0)*r))",
    "capped": "r*sqrt(sum(tanh(max(x, 0))))",
    "failed": "r*sqrt(1 - exp(-sum(max(x, 0))))",
    "raised": "r*sum(sqrt(x - min(x)))",
}


@pytest.fixture(scope="module")
def rows(generate):
    table = '[ops.{}]\ninputs = ["x", "r"]\norder = 1\nexpr = "{}"\n'
    return generate(
        "".join(
            table.format(name, expr) + table.format(f"{name}3", expr) + "shape = { x = [3] }\n"
            for name, expr in FORMULAS.items()
        )
    )


@pytest.fixture(params=["", "3"], ids=["row", "shape"])
def run(request, target):
    return lambda name, x, r: np.hstack(target(name + request.param, [np.array(x, float), r]))


@pytest.mark.parametrize(
    ("name", "low", "r"), [("pooled", -1, 0.5), ("pooled", 0, 3.0), ("powers", 0, 3.0)]
)
def test_a_power_mean_learns_its_power_past_a_zero(run, name, low, r):
    value = 2 * 3 ** (-1 / r)
    assert_allclose(run(name, [low, 2, low], r), [value, 0, value / 2, 0, value * np.log(3) / r**2])


@pytest.mark.parametrize("name", ["pooled", "shine", "spread", "capped", "failed"])
def test_nothing_moves_when_all_is_clamped(run, name):
    assert_array_equal(run(name, [-1, -2, -3], 0.5), 0)


def test_the_least_entry_less_itself_has_no_slope(run):
    assert_allclose(run("raised", [2, 1, 5], 1.0), [3, 0.5, -0.75, 0.25, 3])


def test_a_true_pole_or_a_nan_is_not_hidden(run):
    assert run("spread", [-1, 2, -3], 0.0)[-1] != 0
    assert np.isnan(run("spread", [-1, -2, -3], np.nan)[0])
    assert run("shine", [-1, -2, -3], 0.0)[0] == 1
