import random
from xml.etree import ElementTree

import numpy as np
import pytest
from gen_ops.codegen.derive import derive
from gen_ops.codegen.notation.markup import LATEX, MATHML
from gen_ops.codegen.notation.parse import from_text
from gen_ops.codegen.notation.summarise import condition_text, summarise
from gen_ops.codegen.notation.tidy import tidy
from gen_ops.codegen.notation.typeset import derivative, equations
from gen_ops.codegen.read import read_formula
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import call, variable
from gen_ops.symbolic.text import to_text

SHAPES = """{}+{} {}-{} {}*{} {}/{} -{} {}**2 {}**-3 exp({}) tanh({}) sqrt({}**2+1) abs({})**1.5
max({},{}) where({}<0,{},0.3)"""


def graph(text):
    return from_text(text, ["x", "y"])


def random_formula(rng, depth):
    if not depth:
        return rng.choice(["x", "x", "y", "2", "0.7", "pi"])
    return rng.choice(SHAPES.split()).format(*(f"({random_formula(rng, depth - 1)})" for _ in "ab"))


@pytest.mark.parametrize("seed", range(40))
def test_what_is_shown_equals_what_was_derived(seed):
    [formula] = read_formula(f"x*({random_formula(random.Random(seed), 3)})").results
    point = {"x": np.array([-0.83, 0.41, 1.37]), "y": np.array([0.59, -1.21, 0.93])}
    for partial in derive(formula, ["x"], 2).values():
        exact = evaluate(partial, point)
        for text in (to_text(partial), to_text(tidy(partial)), summarise(partial).text):
            shown = evaluate(graph(text), point)
            real = np.isfinite(exact)
            np.testing.assert_allclose(shown[real], exact[real], 1e-7, 1e-9, err_msg=text)
            for equation in equations("<mi>f</mi>", text, MATHML):
                ElementTree.fromstring(equation)


@pytest.mark.parametrize(
    ("plain", "tidied"),
    [
        ("exp(x)/(1 + exp(x)) - exp(x)**2/(1 + exp(x))**2", "exp(x)/(1 + exp(x))**2"),
        ("exp(-(x/sqrt(2))**2)", "exp(-x**2/2)"),
        ("(x + y)**4000 + (1 + x)**900", "(x + y)**4000 + (1 + x)**900"),
    ],
)
def test_tidy(plain, tidied):
    assert to_text(tidy(graph(plain))) == tidied


@pytest.mark.parametrize("text", ["clip(x*y, -1, 2)**2", "y if y <= x else 2 if x <= 1 else x"])
def test_a_clip_is_written_as_one(text):
    assert to_text(graph(text)) == text


def test_a_stable_form_keeps_its_order():
    assert summarise(graph("(x + 1 - 1)*(y*y*y)")).text == "(x + 1 - 1)*y**3"


@pytest.mark.parametrize(("z", "shown"), [("x", "x"), ("x*x", "x**2"), ("(x - -3)", "x + 3")])
def test_a_long_polynomial_is_named(z, shown):
    form = summarise(graph(f"y*(1 + {z}*(-0.5 + {z}*(0.25 + {z}*(0.125 + 0.0625*({z})))))"))
    assert form.text == f"y*P1({shown})"
    assert form.notes == ("P1(z) = 1 - 0.5*z + ..., a polynomial of degree 4",)


def test_a_condition_keeps_its_tightest_bounds():
    condition = graph("x < 64 and x <= 4 and x > -1 and x > -7e20 and y != 0")
    assert condition_text(condition) == "y != 0 and -1 < x <= 4"


@pytest.mark.parametrize(
    ("text", "latex"),
    [
        ("x - (y - 1)", "x - (y - 1)"),
        ("-(x + y)*2", r"- (x + y) \cdot 2"),
        ("x*-y", r"x \, (- y)"),
        ("(-x)^2 + np.exp(-x/2)", r"{(- x)}^{2} + {\mathrm{e}}^{- x / 2}"),
        ("(x**2)**3", "{({x}^{2})}^{3}"),
        ("-beta/sqrt(x0)", r"- \frac{\beta}{\sqrt{{x}_{0}}}"),
        ("2*1.5e-7", r"2 \cdot 1.5 \times {10}^{-7}"),
        ("(x > 0)*max_y", r"(x > 0) \cdot \mathrm{max\_y}"),
        ("z[label]", r"{z}_{\mathrm{label}}"),
        (
            "x if x >= 0 else 0",
            r"\begin{cases} x & \text{if } x \ge 0 \\ 0 & \text{otherwise} \end{cases}",
        ),
    ],
)
def test_latex(text, latex):
    assert equations("f", text, LATEX) == [f"f = {latex}"]


def test_the_result_comes_before_the_names_it_uses():
    assert equations("f", "  p = x + 1  # a comment\n  p/2", LATEX) == [
        r"f = \frac{p}{2}",
        "p = x + 1",
    ]


def test_a_long_sum_is_typeset():
    assert equations("f", " + ".join(["x"] * 900), LATEX)[0].count("x") == 900


def test_mixed_derivative():
    assert derivative("f", "xxy", LATEX) == r"\frac{{\partial}^{3} f}{\partial {x}^{2} \partial y}"


def test_two_signs_cancel_in_text():
    x, y = map(variable, "xy")
    assert to_text(call("neg", call("div", call("mul", call("neg", x), y), 1 + y))) == "x*y/(1 + y)"
