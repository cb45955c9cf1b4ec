import math
import re

import pytest

OPS = """
[ops.huber]
doc = "Quadratic near the target."
data = ["y"]
params = { delta = 1.0 }
domain = { delta = "(0, inf)" }
expr = "(x - y)**2/2 if abs(x - y) <= delta else delta*(abs(x - y) - delta/2)"

[ops.spike]
expr = "1 if x > 0 else 0"
grad = { x = "1 / (1 + x**2)" }

[ops.pair]
inputs = ["a", "b"]
expr = "a*b, a - b"
"""


@pytest.fixture
def explain(run):
    def explain(*arguments):
        result = run("explain", *arguments)
        assert result.exit_code == 0, result.output
        return result.output

    return explain


@pytest.mark.parametrize(("dtype", "digits"), [("float32", 1e-5), ("float64", 1e-13)])
def test_a_bare_formula_needs_no_file(explain, tmp_path, dtype, digits):
    text = explain("log(1 + exp(x))", "--dtype", dtype)
    assert "d^2/dx^2 = exp(x)/(1 + exp(x))**2" in text
    assert "log1p" in text
    assert "x -> inf   value inf, d/dx 1, d^2/dx^2 0" in text
    assert re.search(r"value +\d+ \(.*exp.*; the naive form has 3 \(1 exp, 1 log\)", text)
    assert not list(tmp_path.iterdir())

    forms = text[text.index("Forms in") : text.index("\n  d/dx\n")]
    witnesses = re.findall(r"at x = (\S+): naive (\S+), generated (\S+)", forms)
    assert witnesses
    for x, naive, generated in (map(float, witness) for witness in witnesses):
        exact = max(x, 0) + math.log1p(math.exp(-abs(x)))
        assert generated == pytest.approx(exact, rel=digits, abs=0)
        assert naive != pytest.approx(exact, rel=digits / 10, abs=0)


def test_a_limit_and_its_polynomial(explain):
    text = explain("sin(x)/x")
    assert "the formula is undefined, so the op takes its limit" in text
    assert "the op gives value 1, d/dx 0, d^2/dx^2 -0.333333" in text
    assert "a polynomial of degree" in text
    assert len(text) < 6000


@pytest.mark.parametrize(
    ("formula", "landmark"),
    [
        ("abs(x - 0.3)", r"x = 0.3 +a kink: d/dx goes from -1 to 1"),
        ("max(x*x, 2)", r"x = 1.41421356 +a kink: d/dx goes from 0 to 2.82843"),
        ("abs(x)*x*x*x", r"x = 0 +a branch point, but both sides agree"),
        ("-1/(x - 4)", r"x = 4 +value tends to inf from below and -inf from above"),
        ("-sqrt(x)", r"x = 0 +.*d/dx tends to -inf from above"),
        ("floor(x*x/2)", r"x = 1.41421356 +a jump: value goes from 0 to 1"),
    ],
)
def test_landmarks(explain, formula, landmark):
    assert re.search(landmark, explain(formula))


def test_a_smooth_op_has_no_kink(explain):
    assert "x = " not in explain("x*x - 2").partition("Kinks and limits")[2]


def test_ops_of_the_file(explain, tmp_path):
    (tmp_path / "ops.toml").write_text(OPS)
    huber = explain("huber")
    assert huber.startswith("huber(x, y, *, delta=1.0)\n  Quadratic near the target.")
    assert "Kinks and limits, with y = 1.5, delta = 1" in huber
    assert re.search(r"x = 2.5 +d\^2/dx\^2 goes from 1 to 0", huber)
    assert "d/dx is declared as 1 / (1 + x**2)" in explain("spike")
    assert re.search(r"Result 0: a\*b.*d/da = b.*Result 1: a - b.*d/db = -1", explain("pair"), re.S)


def test_a_standard_op(explain):
    assert "d/dx = 1/x" in explain("log")


def test_a_rowwise_op(explain):
    text = explain("log(sum(exp(x)))")
    assert "x_grad = y_grad*exp(x)/sum(exp(x))" in text
    assert "max(x)" in text


def test_latex(explain):
    assert explain("x**3", "--latex").splitlines() == [
        r"\begin{aligned}",
        r"  f &= {x}^{3} \\",
        r"  \frac{\partial f}{\partial x} &= 3 \, {x}^{2} \\",
        r"  \frac{{\partial}^{2} f}{\partial {x}^{2}} &= 6 \, x",
        r"\end{aligned}",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["hubre"], "did you mean 'huber'"),
        (["log(1 + x"], "cannot read the formula"),
        (["print(x)"], "print"),
        (["log", "--config", "other.toml"], "no such file"),
    ],
)
def test_bad_input(run, tmp_path, arguments, message):
    (tmp_path / "ops.toml").write_text(OPS)
    result = run("explain", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
