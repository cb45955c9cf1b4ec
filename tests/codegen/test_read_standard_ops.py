"""Formulas that call standard ops."""

import re
from pathlib import Path

import numpy as np
import pytest
from gen_ops import func, ops
from gen_ops.codegen.errors import BadInput
from gen_ops.codegen.read import read_formula, read_library, standard
from gen_ops.codegen.read.functions import FUNCTIONS
from numpy.testing import assert_allclose

STANDARD = Path(__file__).parents[2] / "ops.toml"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "ops.toml").write_text(text)
        return {op.name: op.results for op in read_library(tmp_path / "ops.toml", ["numpy"]).ops}

    return read


def graph(formula):
    return read_formula(formula).results


def test_each_standard_op_brings_the_formula_of_its_table(read):
    specs = [op for op in read_library(STANDARD, ["numpy"]).ops if op.name not in FUNCTIONS]
    text = "".join(
        f"[ops.my_{op.name}]\ninputs = {[v.name for v in op.inputs]}\n"
        f"data = {[v.name for v in op.data + op.params]}\n"
        + "".join(f"shape.{v.name} = {list(v.shape)}\n" for v in op.variables if v.shape)
        + f'expr = "{op.name}({", ".join(f"{v.name}={v.name}" for v in op.variables)})"\n'
        for op in specs
    )
    assert len(specs) > 40
    assert read(text) == {f"my_{op.name}": op.results for op in specs}


@pytest.mark.parametrize(
    ("call", "written_out"),
    [
        ("silu(a) * b", "a * (1 / (1 + exp(-a))) * b"),
        ("leaky_relu(x)", "x if x > 0 else 0.01 * x"),
        ("leaky_relu(2*x, negative_slope=3)", "2*x if 2*x > 0 else 3 * (2*x)"),
        ("prelu(weight=x, x=weight)", "weight if weight > 0 else x * weight"),
        ("softplus(x)", "math.softplus(x)"),
        ("softplus(x, beta=2)", "log(1 + exp(2*x)) / 2"),
    ],
)
def test_arguments_are_put_in(call, written_out):
    assert graph(call) == graph(written_out)


def test_the_files_ops_come_first_but_not_inside_a_standard_op(read):
    found = read("""
        ops.silu.expr = "2 * silu(x)"
        ops.sigmoid.expr = "x"
        ops.mine.expr = "silu(x)"
        ops.theirs = { inputs = ["a", "b"], expr = "swiglu(a, b)" }
    """)
    assert found["mine"] == found["silu"] == graph("2 * silu(x)")
    assert found["theirs"] == graph("silu(a) * b")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("log_sofmax(x)", "unknown function 'log_sofmax'; did you mean 'log_softmax'?"),
        ("elu(x, alfa=2)", "did you mean 'alpha'?"),
        ("elu(x, 2)", "wrong arguments for elu(x, alpha=...)"),
        ("jax.nn.gelu(x)", "write gelu(...) with no prefix"),
        ("gelu * x", "'gelu' is a function; call it as gelu(...)"),
        ("gelu = x; gelu(x)", "'gelu' is a variable here"),
        ("huber(1, x)", "no gradient for 'y', which here depends on the input 'x'; write its"),
        ("softmax_cross_entropy(x, 1)", "a row is indexed by a label"),
    ],
)
def test_a_wrong_call_is_explained(read, formula, message):
    with pytest.raises(BadInput, match=re.escape(message)):
        read(f'ops.f.expr = "{formula}"')


@pytest.mark.parametrize("content", [None, "<<<<<<< HEAD", "raise ImportError"])
def test_the_standard_library_is_read_without_its_package(tmp_path, monkeypatch, content):
    expected = read_library(STANDARD, ["numpy"])
    if content:
        (tmp_path / "broken_ops.py").write_text(content)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(standard, "_PACKAGE", "broken_ops")
    assert read_library(STANDARD, ["numpy"]) == expected
    with pytest.raises(BadInput, match="unknown function 'gelu'"):
        graph("gelu(x)")


def test_the_standard_library_cannot_call_what_it_used_to_hold(read, tmp_path, monkeypatch):
    monkeypatch.setattr(ops.__spec__, "submodule_search_locations", [tmp_path / "generated"])
    with pytest.raises(BadInput, match="unknown function 'gelu'"):
        read('ops.f.expr = "gelu(x)"')


def test_generated_ops_agree_with_the_ones_they_call(generate):
    package = generate("""
        ops.loss = { inputs = ["z"], data = ["label"], expr = "-log_softmax(z)[label]" }
        ops.fire.expr = "2 * spike(x, k=1)"
    """)
    z = np.array([-800.0, 3.0, 900.0])
    assert_allclose(package.loss(z, 0), 1700)
    assert_allclose(func.grad(package.loss)(z, 0), [-1, 0, 1])
    assert package.fire.derivative("x")(1.0) == 0.5
