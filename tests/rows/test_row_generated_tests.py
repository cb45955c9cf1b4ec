"""A package's own tests must find rows to try, and its warnings must be true, for usual losses."""

import pytest
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from gen_ops.symbolic.expr import dumps
from gen_ops.testing import row_suite

MASKED = {
    "log_probability": "log_softmax(where(m > 0, x, -inf))",
    "shifted": "a = where(m > 0, x, -inf)\na - logsumexp(a)",
    "policy_entropy": "p = m*exp(x)/sum(m*exp(x))\n-sum(p*log(p))",
    "log_mask": "softmax(x + log(m))",
    "to_labels": "sum(m*log(m/softmax(x)))",
}
OPS = """
[library]
targets = ["engine", "numpy", "c"]

[ops.barrier]
expr = "log(1 - sum(x)) + sum(log(x))"

[ops.wave]
expr = "mean(sin(1000*x))"

[ops.band]
data = ["low", "high"]
expr = "log(max(x - low) + min(high - x)) + sqrt(min(high - low))"

[ops.volatility]
domain = { x = "(1000, inf)" }
expr = "sqrt(mean((log(x) - mean(log(x)))**2))"
""" + "".join(
    f"[ops.{name}]\ndata = ['m']\ndomain.m = '{{0, 1}}'\nexpr = '''{formula}'''\n"
    for name, formula in MASKED.items()
)


def check(package, name, dtype, like=None):
    op = getattr(package, name)
    texts = [dumps(formula) for formula in getattr(package, like or name).formulas]
    case = row_suite.Case(name, texts, op.inputs, op.data, op.params, op.domains)
    row_suite.check_orders(package.__name__, case, dtype, "c")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [*MASKED, "barrier", "wave", "band", "volatility"])
def test_a_right_op_passes(generate, name, dtype):
    check(generate(OPS), name, dtype)


@pytest.mark.parametrize(
    ("name", "like"), [("log_mask", "log_probability"), ("to_labels", "policy_entropy")]
)
def test_a_wrong_masked_op_fails(generate, name, like):
    with pytest.raises(AssertionError, match="result 0"):
        check(generate(OPS), name, "float32", like)


def test_noise_in_an_exponent_gets_no_warning():
    table = {"data": ["u"], "domain": {"u": "(0, 1)"}, "expr": "softmax((x - log(-log(u)))/2)"}
    assert not build_op(read_table("gumbel", table)).rows.caveats


@pytest.mark.parametrize(
    ("formula", "count"), [("logsumexp(x/T) - max(x/T)", 0), ("log(mean(exp(T*x)))/T", 1)]
)
def test_an_input_is_tried_beside_an_open_end_and_not_at_it(formula, count):
    """The second has the right value there, but not the slope."""
    table = {"inputs": ["x", "T"], "domain": {"T": "(0, inf)"}, "order": 1, "expr": formula}
    assert len(build_op(read_table("f", table)).rows.caveats) == count
