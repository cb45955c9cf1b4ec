"""What cannot be made accurate is said, in every place that a user looks."""

import re
import subprocess
import sys

import numpy as np
import pytest
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.program import Constant
from gen_ops.codegen.read import read_formula

# The angle overflows, which no rewriting can mend.
OPS = """
[library]
targets = ["engine"]
[ops.chirp]
expr = "sin(x**2)"
order = 1
[ops.jump]
expr = "x/abs(x)"
order = 1
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory, gen_ops_command):
    folder = tmp_path_factory.mktemp("verdict")
    (folder / "ops.toml").write_text(OPS)
    return folder, gen_ops_command(folder)


def test_the_warning_names_op_partial_dtype_and_range(project):
    _, run = project
    assert run.returncode == 0
    assert re.search(r"chirp, d/dx, float32: (gives NaN|loses digits) for .*x > ", run.stderr)
    assert "jump, value, float64: has no limit and gives NaN for x = 0" in run.stderr


def test_strict_makes_it_an_error(project, gen_ops_command):
    assert gen_ops_command(project[0], "--strict").returncode == 2


def test_the_docstring_has_the_note_and_the_kernel_keeps_to_it(generate):
    jump = generate(OPS).jump
    assert "has no limit and gives NaN for x = 0" in jump.__doc__
    np.testing.assert_array_equal(jump(np.array([-2.0, 0.0, 3.0])), [-1, np.nan, 1])


def test_the_generated_tests_report_the_range_by_name(project):
    command = [sys.executable, "-m", "pytest", "-rx", "-vv", "generated"]
    run = subprocess.run(command, cwd=project[0], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert re.search(r"XFAIL .*chirp holds except where warned: d/dx, float32", run.stdout)


def test_a_careful_formula_is_computed_as_typed():
    value = build_op(read_formula("max(x, 0) + log1p(exp(-abs(x)))")).results[0].partials[0]
    for dtype in ("float32", "float64"):
        steps = value.kernel.full[dtype].steps
        assert sorted(step.op for step in steps) == ["abs", "add", "exp", "log1p", "max", "neg"]


def test_a_constant_with_no_known_digit_is_not_read_as_zero():
    program = build_op(read_formula("x*exp(exp(exp(100)))", order=1)).results[0].partials[0].plain
    constants = [o.value for s in program.steps for o in s.operands if isinstance(o, Constant)]
    assert not np.isfinite(constants).any()
