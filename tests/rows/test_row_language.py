import numpy as np
import pytest
from gen_ops import func
from gen_ops.codegen import define
from gen_ops.codegen.read import read_formula
from numpy.testing import assert_allclose


@pytest.fixture
def listing(tmp_path, gen_ops_command):
    def run(body):
        (tmp_path / "ops.toml").write_text(f"[ops.f]\n{body}\n", encoding="utf-8")
        return gen_ops_command(tmp_path, "list")

    return run


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('expr = "x[0]"', "declared under `data`"),
        ('inputs = ["x", "k"]\nexpr = "x[k]"', "declared under `data`"),
        ('expr = "g(x, 1)"\n[ops.g]\ndata = ["k"]\nexpr = "x[k]"', "declared under `data`"),
        ('expr = "sum(x, axis=0)"', "choose the axis when you call"),
        ('expr = "x + max(1)"', "reduce a row"),
        ('expr = "softmax(x, dim=0)"', "choose the axis when you call"),
        ('expr = "norm(x, -1)"', "is its power, over 0"),
        ('shape = { x = [2, 2] }\nexpr = "norm(x, 1)"', "the libraries differ"),
        ('expr = "x @ x"', "write dot(a, b)"),
        ('expr = "clip(x, 0, None)"', "write inf for no bound"),
        ('expr = "prod(x)"', "write exp(sum(log(...)))"),
        ('expr = "median(x)"', "compute that before the call"),
        ('expr = "g(x, sum(x))"\n[ops.g]\ndata = ["y"]\nexpr = "x*y"', "gives no gradient for 'y'"),
        ('inputs = ["x", "w"]\nexpr = "w*sum(x)"\ngrad = { w = "1" }', "needs a `grad` entry"),
    ],
)
def test_a_fault_is_explained(listing, body, message):
    run = listing(body)
    assert run.returncode == 2
    assert message in run.stderr


def test_list_shows_the_axis(listing):
    assert "f(x, *, axis=-1)  order 2  row-wise" in listing('expr = "exp(x) / sum(exp(x))"').stdout


def test_an_exponential_that_cannot_be_shifted_is_reported(listing):
    assert "no shift was found" not in listing('expr = "log(sum(expm1(-abs(x))))"').stdout
    assert "no shift was found" not in listing('expr = "log(sum(sinh(x*tanh(x))))"').stdout
    assert "no shift was found" not in listing('expr = "log(sum(sinh(tanh(x))))"').stdout
    said = listing('params = { b = 2.0 }\nexpr = "log(sum(b**x))"').stdout
    assert "no shift was found for the exponential in sum(b**x)" in said


@pytest.mark.parametrize(
    ("pasted", "meant"),
    [
        ("var(x)", "mean((x - mean(x))**2)"),
        ("np.std(x, axis=-1, keepdims=True)", "sqrt(var(x))"),
        ("var(x, ddof=1)", "sum((x - mean(x))**2)/(len(x) - 1)"),
        ("torch.var(x, -1)", "var(x, ddof=1)"),
        ("torch.std(x, dim=-1, unbiased=False)", "std(x)"),
        ("torch.std(x, correction=2)", "std(x, ddof=2)"),
        ("np.linalg.norm(x, 1)", "sum(abs(x))"),
        ("torch.norm(x, p=p, dim=-1)", "sum(abs(x)**p)**(1/p)"),
        ("torch.linalg.vector_norm(x, inf)", "max(abs(x))"),
        ("norm(x, 2, -1)", "sqrt(sum(x**2))"),
        ("softmax(x, dim=-1)", "softmax(x)"),
        ("torch.clamp_min(x, 0) + torch.clamp_max(x, max=1)", "clip(x, min=0) + clip(x, max=1)"),
        ("where(x > 0, torch.zeros_like(x), F.logsigmoid(x))", "0 if x > 0 else log(sigmoid(x))"),
        ("sum(np.ones_like(x))*x", "len(x)*x"),
        ("var = 2*x\nnp.var(var)", "var(2*x)"),
    ],
)
def test_a_pasted_function_means_what_it_does_in_its_library(pasted, meant):
    assert read_formula(pasted).results == read_formula(meant).results


def test_a_variance_and_a_product_of_a_matrix():
    formula = "std(x, axis=0, ddof=1), var(x), prod(x, axis=1)"
    op, x = define(formula, shape={"x": [2, 3]}, order=1), np.array([[0.0, 2, 3], [1, 5, -4]])
    for found, exact in zip(op(x), (x.std(0, ddof=1), x.var(), x.prod(1)), strict=True):
        assert_allclose(found, exact)
    assert func.grad(lambda x: op(x)[2].sum())(x).tolist() == [[6, 0, 0], [-20, -4, 5]]
