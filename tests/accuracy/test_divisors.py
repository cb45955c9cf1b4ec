"""A divisor that is a sum of several variables."""

import pytest
from gen_ops.accuracy.measure import expected
from gen_ops.accuracy.reference import Reference
from gen_ops.codegen.cut.divisors import over_one_divisor
from gen_ops.codegen.explain.floats import Floats
from gen_ops.codegen.graph.polynomial import expand
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.stabilise import subject_of
from gen_ops.symbolic.expr import call, variable

d, k, x, u = map(variable, "dkxu")
GROWTH = {
    "inputs": ["r", "K", "x"],
    "data": ["t"],
    "domain": dict.fromkeys("Kxt", "(0, inf)"),
    "expr": "K*x*exp(r*t)/(K + x*(exp(r*t) - 1))",
    "order": 1,
}


def test_terms_are_put_over_one_divisor_only_if_some_then_cancel():
    cuts = {d: expand(k + x * call("exp", u))}
    assert over_one_divisor(expand(1 / d - x * call("exp", u) / d / d), cuts) == expand(k / d / d)
    assert over_one_divisor(expand(1 / d - x / d / d), cuts) is None


@pytest.fixture(scope="module")
def growth():
    return build_op(read_table("growth", GROWTH))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logistic_growth_keeps_its_digits_at_capacity_and_far_from_it(growth, dtype):
    sizes = [(30.0, 30.0), (30.0, 2.0**-12), (2.0**-12, 700.0)]
    rows = [(r, *pair, 50.0) for r in (-1.5, -(2.0**-20), 2.0**-20, 0.125, 1.5) for pair in sizes]
    truths = list(map(Reference(subject_of(growth.spec, growth.spec.results[0])), rows))
    for partial in growth.results[0].partials:
        got = Floats(("r", "K", "x", "t"), rows, dtype).generated(partial)
        assert expected(truths, partial.wrt, dtype).excess(got).max() <= 1, partial.label
