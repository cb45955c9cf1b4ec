"""A loop's flag may be shortened only so far that every element it lets through is right."""

import itertools
import random

import numpy as np
import pytest
from gen_ops.codegen.graph.conditions import not_finite
from gen_ops.codegen.graph.dekker import product_error, with_product_errors
from gen_ops.codegen.graph.machine import cost, to_machine
from gen_ops.codegen.schedule.flags import fused, with_short_flag
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import NAN, any_of, call, fold, number, rebuild, select, variable

x, y = variable("x"), variable("y")
EDGES = [-np.inf, -1e200, -1.0, -0.0, 0.0, 1e-200, 3.0, 1e19, 1e200, np.inf, np.nan]
POINTS = dict(zip("xy", np.array(list(itertools.product(EDGES, EDGES))).T, strict=True))
IS_NAN, IS_NEGATIVE = call("ne", y, y), call("lt", x, 0)
VALUES = [x, x * y, x / y, x - y, call("exp", x * y), call("hypot", x, y), x**y]
VALUES += [select(IS_NAN, NAN, x), select(IS_NEGATIVE, y, x * x), select(IS_NAN, 1, x) * y]
VALUES += [select(call("ne", x * y, x * y), 0, x * y), select(IS_NEGATIVE, x, 0) + y]
SIZES = [abs(x), (1 + abs(x)) * abs(y), abs(x * x) + 1 / abs(y * y), abs(1 / call("sqrt", y))]
TESTS = [*map(not_finite, VALUES), IS_NAN, IS_NEGATIVE, call("ne", x * y, x * y)]
TESTS += [call("not", call("lt", s, limit)) for s in SIZES for limit in (2, 2**62, 4 * abs(y) + 2)]


def computed(node):
    def unfused(step, args):
        return args[0] * args[1] + args[2] if step.op == "fma" else rebuild(step, args)

    return np.broadcast_to(evaluate(fold(node, unfused), POINTS), len(EDGES) ** 2)


def test_a_short_flag_holds_wherever_the_long_one_did_and_elsewhere_the_values_agree():
    draw, saved = random.Random(0), 0
    for _ in range(400):
        values = draw.sample(VALUES, 3)
        guarded = (call("and", call("not", draw.choice(TESTS)), t) for t in draw.sample(TESTS, 2))
        flag = any_of([*draw.sample(TESTS, draw.randint(1, 4)), *guarded])
        new, short = with_short_flag(values, flag, ["x", "y"])
        short = fused(short, new)
        kept = computed(short) == 0
        assert not computed(flag)[kept].any(), flag
        for before, after in zip(values, new, strict=True):
            np.testing.assert_array_equal(computed(before)[kept], computed(after)[kept])
        saved += cost(*values, flag) - cost(*new, short)
    assert saved > 400


def test_a_nan_that_shows_in_one_partial_is_not_tested_for_in_another():
    slope = select(IS_NAN, NAN, x / 3)
    flag = any_of([not_finite(x * y), call("and", call("not", IS_NAN), not_finite(x / 3))])
    assert with_short_flag([x * y, slope], flag, ["x", "y"]) == (
        [x * y, x / 3],
        not_finite(x * y + x / 3),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("a", "b", "rounded"), [(x, y, x * y), (x, x, x * x), (x / y, y, x)])
def test_a_loop_takes_the_error_of_a_product_in_one_step(a, b, rounded, dtype):
    [step] = with_product_errors([to_machine(product_error(a, b, rounded, dtype))])
    assert (step.op, {*step.args[:2]}, step.args[2]) == (
        "product_error",
        {a, b},
        to_machine(rounded),
    )


def test_a_constant_factor_is_put_together_again_and_other_sums_are_left():
    tenth = number(float(np.float32(0.1)))
    [step] = with_product_errors([to_machine(product_error(tenth, x, tenth * x, "float32"))])
    assert {*step.args[:2]} == {tenth, x}
    alike = to_machine(x * y - 2 + x * x + y * y + 3 * x)
    assert with_product_errors([alike]) == [alike]


def test_a_constant_term_of_a_sum_that_must_be_finite_needs_no_test():
    assert with_short_flag([x * y], not_finite(1 + x * y), ["x", "y"])[1] is not_finite(x * y)
