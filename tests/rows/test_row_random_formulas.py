"""Every rewrite of a row-wise formula must be an identity, whatever it meets."""

import random

import pytest
from gen_ops.symbolic.expr import dumps
from gen_ops.testing import row_suite

# `{p}` is a positive part and `{a}` any part, so that every formula is real.
POSITIVE = """exp({a}) | exp({a}/T) | 2**{a} | cosh({a}) | sum({p}) | mean({p}) | {p}*{p} | {p}/{p}
| {p} + {p} | 1 + {p} | sqrt({p}) | {p}**T | {p}[k] | sum(exp({a})) | sum(w*exp({a})) | max({p})
| sqrt(mean({a}**2) + T) | sum(abs(x + w)**3)**(1/3) | max(sqrt(sum(x*x)), T) | sigmoid({a})
| {p} if x > 0 else {p} | stop_grad({p})"""
ANY = """x | y | x | -{a} | {a} - {a} | {a} + {a} | T*{a} | {a}*{a} | {a}/{p} | log({p}) | log({p})
| log1p({p}) | logsumexp({a}) | mean({a}) | x - mean(x) | x - max(x) | min(y) | {a}[k] | sum(w*{a})
| tanh({a}) | stop_grad({a}) | {p} - {p}"""


def formula(draw, kind, depth):
    if not depth:
        return draw.choice(["exp(x)", "w", "T", "exp(-y)"] if kind == "p" else ["x", "x", "y"])
    text = draw.choice((POSITIVE if kind == "p" else ANY).split("|")).strip()
    for part in "ap":
        while f"{{{part}}}" in text:
            text = text.replace(f"{{{part}}}", f"({formula(draw, part, depth - 1)})", 1)
    return text


def library(seed, count):
    draw = random.Random(seed)
    ops = [
        f'[ops.f{i}]\ninputs = ["x", "y", "w"]\ndata = ["k"]\nparams = {{ T = 1.5 }}\n'
        'domain = { x = "(-1, 1)", y = "(-1, 1)", w = "(0.5, 2)" }\n'
        f'expr = "{formula(draw, draw.choice("ap"), 3)} + x[k]*w"'
        for i in range(count)
    ]
    return "\n".join(['[library]\ntargets = ["engine", "torch"]', *ops])


@pytest.mark.parametrize("implementation", ["numpy", "torch"])
def test_random_formulas(generate, implementation):
    package = generate(library(seed=0, count=25))
    for op in (getattr(package, f"f{i}") for i in range(25)):
        formulas = [dumps(formula) for formula in op.formulas]
        case = row_suite.Case(op.__name__, formulas, op.inputs, op.data, op.params, op.domains)
        row_suite.check_orders(package.__name__, case, "float64", implementation)
