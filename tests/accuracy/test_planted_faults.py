"""The generated tests must catch each fault that frameworks have shipped."""

import re
import shutil
import subprocess
import sys

import pytest

OPS = """
[library]
targets = ["engine"]
[ops.arcsinh]
expr = "asinh(x)"
"""

# Appended to the generated `__init__.py`: the same kernels under a hand-written first-order rule.
HAND_WRITTEN = """
from gen_ops import Tensor, autograd

class Rule(autograd.Function):
    def forward(self, x):
        self.x = x
        return generated(x)

    def backward(self, y_grad):
        return {rule} * generated.derivative("x")(self.x)

class Faulty:
    backend = "numpy"

    def on_backend(self, backend):
        return self

    def __call__(self, x):
        return Rule()(x)

    def __getattr__(self, name):
        return getattr(generated, name)

generated, arcsinh = arcsinh.on_backend("numpy"), Faulty()
"""


@pytest.fixture(scope="module")
def clean(tmp_path_factory, gen_ops_command):
    folder = tmp_path_factory.mktemp("clean")
    (folder / "ops.toml").write_text(OPS)
    assert gen_ops_command(folder).returncode == 0
    return folder / "generated"


def run_tests_with(clean, folder, name, change):
    path = shutil.copytree(clean, folder / "generated") / name
    path.write_text(change(path.read_text()))
    command = [sys.executable, "-m", "pytest", "generated", "-k", "not numpy_ops"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def with_rule(rule):
    return lambda source: source + HAND_WRITTEN.format(rule=rule)


def test_the_right_rule_passes(clean, tmp_path):
    run = run_tests_with(clean, tmp_path, "__init__.py", with_rule("y_grad"))
    assert run.returncode == 0, run.stdout


@pytest.mark.parametrize(
    ("rule", "finding"),
    [
        pytest.param("y_grad * y_grad", "the gradient is", id="squared head"),
        pytest.param("1", "the gradient is", id="missing head"),
        pytest.param("y_grad.detach()", "the gradient of head gradient 1 is", id="frozen head"),
    ],
)
def test_a_fault_in_the_head_gradient_is_caught(clean, tmp_path, rule, finding):
    run = run_tests_with(clean, tmp_path, "__init__.py", with_rule(rule))
    assert run.returncode == 1
    assert f"arcsinh, order 1 (x), float64: {finding}" in run.stdout


def test_a_wrong_sign_at_order_two_is_caught(clean, tmp_path):
    def flip(source):
        pattern = r"(def _arcsinh_d0_0\w*\(.*?\n    return )"
        return re.sub(pattern, r"\1-1 * ", source, flags=re.DOTALL)

    run = run_tests_with(clean, tmp_path, "numpy_ops.py", flip)
    assert run.returncode == 1
    assert "arcsinh, order 2 (x, x), float64: the gradient is" in run.stdout
    assert "order 1" not in run.stdout


def test_a_wrong_sign_in_the_hessians_product_is_caught(tmp_path, gen_ops_command):
    ops = '[library]\ntargets = ["engine", "c"]\n[ops.f]\ninputs = ["x", "y"]\nexpr = "x * y * y"'
    (tmp_path / "ops.toml").write_text(ops)
    assert gen_ops_command(tmp_path).returncode == 0

    def flip(source):
        head, name, tail = source.partition("LOOP(loop_hessian_product,")
        return head + name + tail.replace(" + ", " - ", 1)

    run = run_tests_with(tmp_path / "generated", tmp_path / "copy", "c/f.c", flip)
    assert run.returncode == 1
    assert "f, order 2 (y, x), float64: the Hessian times a vector is" in run.stdout
