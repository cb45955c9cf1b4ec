"""A fault planted in any stage before rendering must stop generation, with nothing written."""

import subprocess
import sys
from dataclasses import replace

import pytest
from gen_ops.codegen.errors import WrongDerivative
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.verify.rules import check_primitives
from gen_ops.symbolic.expr import call, variable
from gen_ops.symbolic.primitives import PRIMITIVES

FLIPPED_SLOPE = """
from gen_ops.symbolic.primitives import PRIMITIVES
old = PRIMITIVES["asinh"]
PRIMITIVES["asinh"] = dataclasses.replace(old, slopes=(lambda x: -old.slopes[0](x),))
"""
NO_INNER_SLOPE = """
from gen_ops.codegen.derive import partials
from gen_ops.symbolic.expr import ONE, ZERO
chain = partials.chain
partials.chain = lambda node, tangents: chain(node, [t if t is ZERO else ONE for t in tangents])
"""
SILENT_ZERO = """
from gen_ops.codegen.derive import partials
partials._slope = lambda stage, symbol: stage * 0
"""
DOUBLED_FORM = """
from gen_ops.codegen.stabilise.conventions import Conventions
Conventions.applied = lambda self, form, plain, value: 2 * form
"""


@pytest.mark.parametrize(
    ("fault", "formula", "finding"),
    [
        pytest.param(FLIPPED_SLOPE, "asinh(x)", "asinh's d/dx is wrong", id="flipped slope"),
        pytest.param(FLIPPED_SLOPE, "x if x < 1e9 else asinh(x)", "asinh's", id="in a far branch"),
        pytest.param(FLIPPED_SLOPE, "asinh(sum(x))", "asinh's d/dx is wrong", id="in a row"),
        pytest.param(NO_INNER_SLOPE, "sin(3*x)", "d/dx is wrong", id="no chain rule"),
        pytest.param(SILENT_ZERO, "x * exp(x)", "d/dx is wrong", id="silent zero"),
        pytest.param(DOUBLED_FORM, "exp(x)", "value is wrong", id="wrong form"),
    ],
)
def test_a_wrong_rule_is_an_error(tmp_path, monkeypatch, fault, formula, finding):
    monkeypatch.setenv("GEN_OPS_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "ops.toml").write_text(f'[ops.f]\nexpr = "{formula}"')
    script = f"import dataclasses{fault}from gen_ops.codegen.cli import main\nmain()"
    run = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert run.returncode == 2
    assert f"error: op 'f': {finding}" in run.stderr.decode()
    assert not (tmp_path / "generated").exists()


WITH_SLOPES = {name: primitive for name, primitive in PRIMITIVES.items() if name != "gammainc_a4"}


@pytest.mark.parametrize("primitive", WITH_SLOPES.values(), ids=WITH_SLOPES)
def test_each_primitive_passes_and_would_fail_with_a_slope_off_by_one(primitive, monkeypatch):
    roots = [call(primitive.name, *[variable("x")] * primitive.arity)]
    check_primitives(roots)
    slopes = tuple(lambda *args, rule=rule: rule(*args) + 1 for rule in primitive.slopes)
    monkeypatch.setitem(PRIMITIVES, primitive.name, replace(primitive, slopes=slopes))
    with pytest.raises(WrongDerivative):
        check_primitives(roots)


def test_a_branch_that_needs_many_bits_is_not_taken_for_a_wrong_rule():
    table = {"expr": "max(x + erf(1 - sigmoid(x))*x, x)", "domain": {"x": "(0, inf)"}}
    assert len(build_op(read_table("f", table)).results[0].partials) == 3
