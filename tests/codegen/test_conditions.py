import itertools
import random

import numpy as np
import pytest
from gen_ops.codegen.graph.conditions import not_finite, shortened
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import call, postorder, select, variable

x, y = variable("x"), variable("y")
EDGES = [-np.inf, -1e200, -1.0, 0.0, 1e-200, 3.0, 1e200, np.inf, np.nan]
POINTS = dict(zip("xy", np.array(list(itertools.product(EDGES, EDGES))).T, strict=True))
VALUES = [x, y, x * y, x / y, y / (x * y), x - y, call("exp", x * y), call("sqrt", x) + y]
VALUES += [call("log1p", y) * x, select(call("lt", x, 0), x * y, 0), call("min", x, y)]
TESTS = [*map(not_finite, VALUES), call("lt", x, 0), call("le", y, x), call("ne", y, y)]


def condition(draw, depth):
    if not depth:
        return draw.choice(TESTS)
    sides = (condition(draw, draw.randrange(depth)) for _ in range(2))
    return call(draw.choice(["or", "or", "and"]), *sides)


@pytest.mark.parametrize("loosely", [False, True])
def test_it_holds_at_the_same_points(loosely):
    draw = random.Random(0)
    for whole in (condition(draw, 7) for _ in range(300)):
        wanted, got = (evaluate(c, POINTS) for c in (whole, shortened(whole, loosely)))
        assert (got == wanted).all(), whole


def test_one_sum_stands_for_the_values_and_for_what_shows_in_them():
    guarded = call("and", call("lt", x, 0), call("or", not_finite(y), not_finite(x * y)))
    whole = call("or", call("or", not_finite(x * y), guarded), not_finite(call("exp", x)))
    assert shortened(whole, loosely=True) is not_finite(x * y + call("exp", x))
    assert not_finite(y) in postorder([shortened(whole)])
