"""A float32 partial that gives way to float64 takes the plain form there, where that will do."""

import importlib

import numpy as np
import pytest
from gen_ops.accuracy.measure import expected
from gen_ops.accuracy.reference import Reference
from gen_ops.codegen.graph.machine import cost, to_machine
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.safety import cancelled
from gen_ops.codegen.stabilise import subject_of
from gen_ops.codegen.targets import render
from gen_ops.symbolic.domain import Interval
from gen_ops.symbolic.evaluate import evaluate

DEVIANCE = {
    "inputs": ["mu"],
    "data": ["y"],
    "params": {"r": 2.0},
    "domain": dict.fromkeys(["mu", "y", "r"], "(0, inf)"),
    "expr": "y*log(y/mu) - (y + r)*log((y + r)/(mu + r))",
    "order": 1,
}


@pytest.mark.parametrize(
    "text",
    [
        "exp(x) - 1 - x",
        "(1 - cos(x))*(1 - cosh(x))",
        "(1 - cos(x))**2.7",
        "1/(log(1 + x) - x)",
        "lgamma(1/x + 0.5) - lgamma(1/x)",
        "max(sqrt(1 + x**2) - 1, -x)",
        "x + 0.1 - 0.1 if x < 1 else x",
    ],
)
def test_the_bound_sees_every_cancellation_and_spares_the_rest(text):
    spec = read_formula(text, order=1)
    form, reference = to_machine(spec.results[0]), Reference(subject_of(spec, spec.results[0]))
    x = np.geomspace(1e-20, 2, 120)
    exact = expected([reference((each,)) for each in x], (), "float64").exact
    with np.errstate(all="ignore"):
        doubted = evaluate(cancelled(form), {"x": x}) != 0
        wrong = ~(abs(evaluate(form, {"x": x}) / exact - 1) < 2.0**-24)
    assert wrong.any()
    assert doubted[wrong].all()
    assert not doubted[x > 0.01].any()


@pytest.mark.parametrize("name", ["lgamma", "digamma", "trigamma"])
def test_a_gamma_function_of_a_positive_number_is_bounded_with_no_second_call(name):
    form = to_machine(read_formula(f"{name}(3*x) - {name}(3*x + 1e-3)", order=1).results[0])
    short, exact = cancelled(form, {"x": Interval(0, np.inf)}), cancelled(form)
    assert cost(form, short) < cost(form, exact) / 1.5
    point = {"x": np.geomspace(1e-3, 1e12, 200)}
    doubted, needed = (evaluate(test, point) != 0 for test in (short, exact))
    assert needed.any() and doubted[needed].all() and not doubted[point["x"] < 0.3].any()


@pytest.fixture(scope="module")
def deviance():
    return build_op(read_table("deviance", DEVIANCE))


def test_only_the_partial_that_needs_float64_takes_it_and_in_a_shorter_form(deviance):
    value, slope = (partial.kernel for partial in deviance.results[0].partials)
    assert len(value.widened.steps) < len(value.usual.float64.steps) / 2
    assert slope.widened is None


def test_the_plain_form_is_not_taken_if_it_is_nan_at_a_zero_of_the_data():
    table = DEVIANCE | {"domain": DEVIANCE["domain"] | {"y": "[0, inf)"}}
    value = build_op(read_table("deviance", table)).results[0].partials[0].kernel
    assert value.widened in (None, value.usual.float64)


@pytest.mark.parametrize("backend", ["c", "triton"])
def test_the_kernels_keep_their_digits_beside_a_tie(deviance, backend, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    pytest.importorskip("gen_ops.gpu")
    for path, text in render([deviance], ["engine", "c", "torch", "triton"], False).items():
        (file := tmp_path / f"spare_{backend}" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("GEN_OPS_BACKEND", backend)
    module = importlib.import_module(f"spare_{backend}.torch_ops")
    monkeypatch.delattr(module, "_filled_in_torch")

    y = np.float32([1e-30, 0.3, 7, 1e4]).repeat(50)
    mu = np.float32(y * np.tile(1 + np.geomspace(1e-8, 10, 50), 4))
    reference = Reference(subject_of(deviance.spec, deviance.spec.results[0]))
    truths = [reference((float(a), float(b), 2.0)) for a, b in zip(mu, y, strict=True)]
    got = module.deviance(torch.tensor(mu), torch.tensor(y)).numpy()
    assert expected(truths, (), "float32").excess(got).max() < 0.1
