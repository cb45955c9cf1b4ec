import math
import random
import re
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from gen_ops.codegen.errors import BadInput
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.read.functions import FUNCTIONS
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import call, variable
from gen_ops.symbolic.primitives import PRIMITIVES, SHORTHANDS


def graph(text):
    [result] = read_formula(text).results
    return result


def value(expr, **point):
    return float(evaluate(expr, {name: np.float64(v) for name, v in point.items()}))


@pytest.mark.parametrize(
    ("text", "x", "expected"),
    [
        ("-x^2", 3, -9),
        ("2*x^2 + 1", 3, 19),
        ("2^x^2", 3, 512),
        ("x\N{NO-BREAK SPACE}+\N{THIN SPACE}1", 4, 5),
        ("x^-1", 4, 0.25),
        ("x % 3", -1, 2),
        ("x // 2", -3, -2),
        ("(x > 1) + (x >= 2) + (x < 2) + (x <= 2) + (x == 2) + (x != 2)", 2, 4),
        ("0 < x < 1", 2, 0),
        ("0 < x < 3", 2, 1),
        ("not x", 0, 1),
        ("(x > 0) & ~(x > 5) | (x < -9)", 2, 1),
        ("1 if x else 2", 0, 2),
        ("where(x > 0, 1, 2)", 1, 1),
        ("where(x, True, 7)", 3, 1),
        ("max(x, 1, 5, 2) + min(x, 1, -4)", 3, 1),
        ("clip(x, 0, 1) + torch.clamp(x, max=2) + clamp(x, min=9)", 3, 12),
        ("log(x, 2)", 8, 3),
        ("e**x + pi", 1, math.e + math.pi),
        ("min(x, inf) * math.e / np.pi", 2, 2 * math.e / math.pi),
        ("np.arcsinh(x) - jnp.asinh(x) + torch.special.expit(0*x)", 2, 0.5),
        ("jax.nn.softplus(x)", 0, math.log(2)),
        ("polygamma(0, x) - digamma(x)", 2, 0),
        ("1_000 + 0x10 + .5 + 5e-1 + x", 0, 1017),
        ("a = 2*x; a += 1; a*a", 1, 9),
        ("a, b = x, 2*x\nreturn a*b", 3, 18),
        ("\n    a = x + 1  # x^2 (\n\n    # a note\n\ta * (2\n  + x)\n  ", 1, 6),
        ("a = x + 1\n    -a", 1, -2),
        ("a = x + 1\r\n-a\r\n", 1, -2),
    ],
)
def test_language(text, x, expected):
    assert value(graph(text), x=x) == pytest.approx(expected, rel=1e-15)


def random_formula(rng, depth):
    if depth == 0:
        return rng.choice(["x", "y", "0", "1", "2", "0.5"])
    shape = rng.choice(
        [
            "{} + {}",
            "{} - {}",
            "{} * {}",
            "-{}",
            "{} < {}",
            "{} >= {} != {}",
            "({})",
            "abs({})",
            "({} and {})",
            "({} or {})",
            "(not {})",
            "({} if {} else {})",
            "max({}, {})",
            "({})**2",
        ]
    )
    return shape.format(*(random_formula(rng, depth - 1) for _ in range(3)))


def test_formulas_mean_what_they_mean_in_python():
    rng = random.Random(0)
    for _ in range(300):
        text = random_formula(rng, 3)
        point = {name: rng.choice([-2.0, 0.0, 0.5, 1.0]) for name in "xy"}
        assert value(graph(text), **point) == eval(text, point.copy()), (text, point)


def test_every_primitive_and_shorthand_is_a_function():
    aliases = {alias for primitive in PRIMITIVES.values() for alias in primitive.aliases}
    assert {*PRIMITIVES, *SHORTHANDS, *aliases} <= set(FUNCTIONS)
    assert graph("arctan2(a, b)") is call("atan2", variable("a"), variable("b"))


def test_decimal_literals_are_exact():
    x = variable("x")
    assert graph("0.1*x") is Fraction(1, 10) * x
    assert graph("(0.1 + 0.2)*x") is graph("0.3*x")
    assert graph("x / 1e-400") is x / Fraction(1, 10**400)
    assert graph("é = x^2; é*0.25") is x**2 * Fraction(1, 4)
    assert value(graph("0.30000000000000004*x"), x=1) == 0.30000000000000004
    assert value(graph("exp(x - 800.0)"), x=800) == 1


def test_and_keeps_the_slope_of_its_operand():
    assert value(differentiate(graph("x > 0 and 3*x"), "x"), x=2) == 3


def test_stop_grad_freezes():
    assert value(differentiate(graph("x * stop_grad(x)"), "x"), x=3) == 3


def test_free_names_of_a_bare_formula_are_its_inputs():
    spec = read_formula("t = gamma*np.exp(b)\nt + pi*sin(a) + b")
    assert [v.name for v in spec.inputs] == ["gamma", "b", "a"]


def test_a_tuple_is_several_results():
    spec = read_formula("sin(x), cos(x)")
    assert spec.returns_tuple
    assert spec.results == (graph("sin(x)"), graph("cos(x)"))
    assert not read_formula("(x)").returns_tuple


@pytest.mark.parametrize(
    "text",
    [
        " + ".join(f"{i}*x" for i in range(1, 501)),
        "x+" * 2000 + "x",
        "sin(" * 100 + "x" + ")" * 100,
        "1 + x*(" * 90 + "x" + ")" * 90,
    ],
    ids=["flat sum", "longer sum", "100 calls", "horner"],
)
def test_long_but_shallow_formulas_are_read(text):
    assert graph(text).size > 100


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("print(1)", "unknown function 'print'"),
        ("__import__('os').getcwd()", "no attributes"),
        ("x.__class__", "no attributes"),
        ("x.exp()", "write exp(...)"),
        ("9**9**9", "too large"),
        ("1e999999999", "too large"),
        ("1e-99999999999999999999999", "too small"),
        ("a = 1e300\n" + "a = a*a\n" * 50 + "a*x", "too large"),
        ("[x for x in x]", "not part of the formula language"),
        ("(lambda: x)()", "not a function"),
        ("(y := x)", "not part of the formula language"),
        ("x << 1", "not part of the formula language"),
        ("x is x", "not part of the formula language"),
        ("sin(*x)", "not part of the formula language"),
        ("sin(**x)", "by its name"),
        ("()", "not part of the formula language"),
        ("'x'", "real numbers"),
        ("2j*x", "real numbers"),
        ("import os\nx", "only lines of"),
        ("x.y = 1\nx", "only a name"),
        ("y = x", "ends with an assignment"),
        ("2*x\n+ 1", "brackets"),
        ("y = 2*x\n  -1", "brackets"),
        ("y = 2*x\n+ 1", "brackets"),
        ("x +\n1", "brackets"),
        ("# nothing", "empty"),
        ("x\0", "null character"),
        ("2x", "needs its `*`"),
        ("2(x + 1)", "needs its `*`"),
        ("x \N{MINUS SIGN} 1", "ASCII"),
        ("lambda*x", "`lam`"),
        ("(x + 1", "never closed"),
        ("x/0", "division by zero"),
        ("x > 0 & x < 1", "in brackets"),
        ("tahn(x)", "did you mean 'tanh'?"),
        ("np.Exp(x)", "did you mean 'exp'?"),
        ("sin(x, x)", "wrong arguments for sin(x)"),
        ("polygamma(x, x)", "whole number"),
        ("(x, x) + 1", "several results"),
        ("a, b = x\na", "2 results"),
        ("x + " * 2500 + "x", "10,000"),
        ("(" * 101 + "x" + ")" * 101, "nested over 100"),
        ("sin(" * 1500 + "x" + ")" * 1500, "nested over 100"),
        ("-" * 150 + "x", "nested over 100"),
        ("-" * 9000 + "x", "nested over 100"),
        ("x**" * 3000 + "x", "nested over 100"),
        ("x if x else " * 150 + "x", "nested over 100"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_refusals(text, cause):
    with pytest.raises(BadInput) as error:
        read_formula(text)
    assert cause in str(error.value)


def test_nothing_in_a_formula_runs(tmp_path):
    with pytest.raises(BadInput):
        read_formula(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not list(tmp_path.iterdir())


def test_the_caret_allows_for_carets_and_wide_bytes():
    with pytest.raises(BadInput) as error:
        read_formula("é^2 + é^3 + tahn(é)")
    assert str(error.value).splitlines()[1:] == ["    é^2 + é^3 + tahn(é)", " " * 16 + "^^^^"]


def test_the_manual_lists_every_function():
    manual = (Path(__file__).parents[2] / "docs" / "ops-toml.md").read_text(encoding="utf-8")
    assert set(FUNCTIONS) - set(re.findall(r"`(\w+)[`(]", manual)) == set()


@pytest.mark.parametrize("terms", [2500, 5000])
def test_the_longest_flat_sum_is_read(terms):
    text = "+".join("x" * terms)
    if sys.version_info[:2] == (3, 12) and terms > 2500:
        with pytest.raises(BadInput, match="over 2,500 terms in a row"):
            read_formula(text)
    else:
        x = variable("x")
        assert read_formula(text).results == (sum([x] * (terms - 1), x),)
