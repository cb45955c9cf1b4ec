import pytest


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
