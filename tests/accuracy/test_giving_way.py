"""Float32 gives way to float64 just where it cancels, and a warning names that place."""

import functools
import importlib

import numpy as np
import pytest
from gen_ops.accuracy.measure import expected
from gen_ops.accuracy.reference import Reference
from gen_ops.codegen.explain.floats import Floats
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.stabilise import subject_of
from gen_ops.codegen.targets import render
from gen_ops.symbolic.evaluate import evaluate

TABLES = {
    "log_ratio": {"data": ["y", "z"], "expr": "log((x - y)/z)"},
    "log_radius": {"data": ["y", "z"], "expr": "log(hypot(x, y)/z)"},
    "log_of_log": {"data": ["y", "z"], "expr": "log(log1p(x - y)/z)"},
    "pareto": {
        "inputs": ["x", "k"],
        "data": ["y"],
        "domain": dict.fromkeys("xky", "(0, inf)"),
        "expr": "log(x) + (1 + 1/k)*log(1 + k*y/x)",
    },
    "bernoulli": {"data": ["y"], "domain": {"y": "(0, 1)"}, "expr": "log((exp(x) - 1)/x) - y*x"},
    "ratio": {"inputs": ["y", "x"], "data": ["z"], "expr": "sigmoid(asinh(y))/(z - y + x)"},
    "gate": {"inputs": ["x", "y"], "expr": "sigmoid(x*y)"},
    "linex": {"data": ["y"], "params": {"a": 0.5}, "expr": "exp(a*(x - y)) - a*(x - y) - 1"},
}


@functools.cache
def op_of(name, order=1):
    return build_op(read_table(name, TABLES[name] | {"order": order}))


def kernels_of(name, tmp_path, monkeypatch):
    for path, text in render([op_of(name)], ["engine", "c"], False).items():
        (file := tmp_path / f"giving_{name}" / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    monkeypatch.syspath_prepend(tmp_path)
    return getattr(importlib.import_module(f"giving_{name}"), name).on_backend("c")


def worst_excess(name, wrt, function, *columns, dtype="float32"):
    spec = op_of(name).spec
    reference = Reference(subject_of(spec, spec.results[0]))
    truths = [reference(tuple(row)) for row in np.transpose(columns).tolist()]
    return expected(truths, wrt, dtype).excess(function(*columns)).max()


def rescued_share(name, *columns):
    op = op_of(name)
    names = [variable.name for variable in op.spec.variables]
    _, test = op.results[0].partials[0].slow.guarded.float32.graphs(names)
    return evaluate(test, dict(zip(names, columns, strict=True))).mean()


def test_a_zero_that_the_data_decide_keeps_its_digits(tmp_path, monkeypatch):
    draw = np.random.default_rng(0)
    x, y = np.float32([draw.normal(size=300), draw.uniform(20, 90, 300)])
    z = np.float32((x - y) * (1 + np.geomspace(1e-6, 0.5, 300)))
    assert (
        worst_excess("log_ratio", (), kernels_of("log_ratio", tmp_path, monkeypatch), x, y, z) < 1
    )
    assert rescued_share("log_ratio", x, y, -draw.lognormal(size=300)) < 0.1


def test_float64_keeps_its_digits_at_a_zero_that_arithmetic_decides(tmp_path, monkeypatch):
    draw = np.random.default_rng(0)
    x, y = draw.normal(size=300) * np.geomspace(1e-20, 1, 300), draw.uniform(20, 90, 300)
    z = (x - y) * (1 + np.geomspace(1e-17, 0.5, 300))
    value = kernels_of("log_ratio", tmp_path, monkeypatch)
    assert worst_excess("log_ratio", (), value, x, y, z, dtype="float64") < 1
    assert op_of("log_ratio").results[0].caveats == ()


def test_the_warning_for_float64_names_the_zero():
    [caveat] = [c for c in op_of("log_radius").results[0].caveats if not c.wrt][-1:]
    assert caveat.dtype == "float64" and "|value| < " in str(caveat)
    assert caveat.covers({"x": 0.001, "y": 89.2, "z": 89.19})
    assert not caveat.covers({"x": 1.0, "y": 2.0, "z": 8.0})


def test_a_loop_computes_the_short_form_and_leaves_its_failures_to_float64(tmp_path, monkeypatch):
    kernel = op_of("pareto").results[0].partials[0].kernel
    assert len(kernel.quick.steps) < 0.6 * len(kernel.usual.float32.steps)
    value, draw = kernels_of("pareto", tmp_path, monkeypatch), np.random.default_rng(0)
    x, k = np.float32([np.geomspace(1e-6, 0.9, 300), 10 ** draw.uniform(-8, 2, 300)])
    at_a_zero = np.float32(np.expm1(-np.log(np.float64(x)) * k / (1 + k)) * x / k)
    for y in (at_a_zero, at_a_zero * np.float32(1.01), np.float32(draw.lognormal(size=300))):
        assert worst_excess("pareto", (), value, x, k, y) < 1


def test_no_form_is_chosen_that_only_the_slow_path_makes_right():
    op, x = op_of("bernoulli"), np.linspace(-8, 8, 100)
    [form] = op.results[0].partials[0].kernel.full.float32.graphs(["x", "y"])
    assert np.isfinite(evaluate(form, {"x": x, "y": np.full(100, 0.3)})).all()


def test_a_lone_exponential_of_data_makes_up_for_its_rounding():
    assert op_of("linex", order=2).results[0].caveats == ()


@pytest.mark.parametrize("name", ["log_of_log", "bernoulli"])
def test_a_suggested_domain_holds_no_warned_point(name):
    op, draw = op_of(name), np.random.default_rng(0)
    assert any(caveat.domain for caveat in op.results[0].caveats)
    for caveat in op.results[0].caveats:
        domains = {v.name: v.domain for v in op.spec.variables} | dict(caveat.domain)
        spans = {n: (max(d.low, -7), min(d.high, 7)) for n, d in domains.items()}
        columns = {n: draw.uniform(*span, 2000) for n, span in spans.items()}
        assert caveat.domain == () or caveat.covered(columns).mean() < 0.01


def test_a_thin_hole_that_only_the_sieve_sees_gives_way():
    """The curvature is 0 along a curve, and neither input's conditioning excuses its end."""
    op, draw = op_of("ratio", order=2), np.random.default_rng(0)
    [partial] = [p for p in op.results[0].partials if p.wrt == (0, 0)]
    columns = np.float32(
        [[0.648], [0], [5.48]] + draw.normal(size=(3, 300)) * [[4e-3], [0.03], [0.03]]
    )
    truths = list(
        map(Reference(subject_of(op.spec, op.spec.results[0])), map(tuple, columns.T.tolist()))
    )
    found = Floats("yxz", columns.T.tolist(), "float32").generated(partial)
    assert expected(truths, (0, 0), "float32").excess(found).max() < 1


def test_a_tie_that_rounding_decides_sends_no_ordinary_data_to_float64():
    table = {"data": ["y"], "params": {"b": 1.0}, "domain": {"b": "(0, inf)"}}
    table["expr"] = "abs(x - y)**2/(2*b) if abs(x - y) < b else abs(x - y) - b/2"
    [result] = build_op(read_table("f", table)).results
    assert [partial.kernel.widened for partial in result.partials] == [None] * 3


def test_a_sigmoid_is_no_kink_for_an_underflow_to_hide():
    assert rescued_share("gate", np.array([1e-30]), np.array([1e-30])) == 0
