import re

import numpy as np
import pytest
from gen_ops.codegen.audit.elementwise import audit_elementwise
from gen_ops.codegen.audit.frameworks import Engine
from gen_ops.codegen.audit.implementation import Implementation
from gen_ops.codegen.read import read_formula
from gen_ops.symbolic.caveat import Bound, Caveat

ARCSINH = """
import torch

class Backward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, g):
        ctx.save_for_backward(x, g)
        return g / torch.hypot(x, torch.ones_like(x))

    @staticmethod
    def backward(ctx, h):
        x, g = ctx.saved_tensors
        r = 1 / torch.hypot(x, torch.ones_like(x))
        second = -x * r * r * r
        return {}

class Arcsinh(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.asinh(x)

    @staticmethod
    def backward(ctx, g):
        return Backward.apply(*ctx.saved_tensors, g)
"""
OPS = """
[ops.softplus]
params = { beta = 1.0 }
domain = { beta = "(0, inf)" }
expr = "log(1 + exp(beta*x)) / beta"

[ops.pair]
inputs = ["a", "b"]
data = ["y"]
domain = { y = "{0, 1}" }
expr = "a*b - y, abs(a)"

[ops.entropy]
inputs = ["z"]
data = ["label"]
expr = "log(sum(exp(z))) - z[label]"
"""


@pytest.fixture
def audit(run, tmp_path):
    """Audits `f` of the given source."""

    def audit(op, source, framework, *options):
        (tmp_path / "mine.py").write_text(source)
        return run("audit", op, "mine:f", "--framework", framework, *options)

    return audit


def kinds(result):
    found = set(re.findall(r"^(wrong rule|lost digits|no gradient): ", result.output, re.M))
    assert result.exit_code == bool(found), result.output
    return found


def test_torch_tanh_loses_its_tails(run):
    pytest.importorskip("torch")
    result = run("audit", "tanh", "torch:tanh", "--framework", "torch")
    assert kinds(result) == {"lost digits"}
    assert "lost digits: d/dx, float64: collapses to 0" in result.output
    assert re.search(r"x = -?20 +got 0 +exact 1.69934170211664e-17", result.output)
    assert "fine: value" in result.output


@pytest.mark.parametrize(
    ("rule", "finding"),
    [
        ("h * g * second, h * r", None),
        ("-h * g * second, h * r", "d^2/dx^2: has the wrong sign"),
        ("2 * h * g * second, h * r", "d^2/dx^2: gives 2 times the right value"),
        ("h * g * g * second, h * r", "d^2/dx^2: multiplies by the first head gradient twice"),
        ("g * second, h * r", "d^2/dx^2: leaves out the second head gradient"),
        ("h * g * second, None", "d/dx as the head gradient's gradient: gives 0"),
        ("h * g * second * (x < 9), h * r", "d^2/dx^2: gives 0"),
    ],
)
def test_planted_faults_are_wrong_rules(audit, rule, finding):
    pytest.importorskip("torch")
    result = audit("asinh(x)", ARCSINH.format(rule) + "f = Arcsinh", "torch")
    assert kinds(result) == ({"wrong rule"} if finding else set())
    assert (f"wrong rule: {finding}" if finding else "No findings.") in result.output
    assert result.output.count("wrong rule") <= 1


def test_a_backward_pass_that_raises(audit):
    pytest.importorskip("torch")
    source = ARCSINH.format("1 / 0") + "f = Arcsinh.apply"
    result = audit("asinh(x)", source, "torch")
    assert kinds(result) == {"no gradient"}
    assert "ZeroDivisionError" in result.output


def test_another_convention_at_a_corner_is_no_finding(run):
    pytest.importorskip("torch")
    assert not kinds(run("audit", "clip(x, lo, hi)", "torch:clip"))


def test_nan_at_a_kink_is_a_finding(audit):
    pytest.importorskip("torch")
    result = audit("abs(x)", "def f(x): return (x * x).sqrt()", "torch", "--dtype=float32")
    assert re.search(r"x = 0 +got NaN +exact 0", result.output)


def test_only_the_first_order(audit):
    pytest.importorskip("torch")
    assert not kinds(
        audit("asinh(x)", ARCSINH.format("h, h") + "f = Arcsinh", "torch", "--order=1")
    )


def test_a_wrong_rule_in_jax(audit):
    pytest.importorskip("jax")
    source = """
import jax, jax.numpy as jnp
f = jax.custom_jvp(jnp.cos)
f.defjvps(lambda tangent, y, x: tangent * jnp.sin(x))
"""
    assert "wrong rule: d/dx: has the wrong sign" in audit("cos(x)", source, "jax").output


@pytest.mark.parametrize(
    ("formula", "code", "found"),
    [
        ("log(1 + exp(x))", "np.log(1 + np.exp(x))", {"lost digits"}),
        ("(exp(x) - 1)/x", "(np.exp(x) - 1) / x", {"lost digits"}),
        ("1.0001*x", "x * 1.0", {"wrong rule"}),
        ("abs(x)", "np.where(x < 0, -x, x)", set()),  # at a true kink any slope will do
        ("x", "np.where(x > 0, x, 0) + np.where(x < 0, x, 0)", {"wrong rule"}),
    ],
)
def test_what_is_and_is_not_a_wrong_rule(audit, formula, code, found):
    source = f"import numpy as np\ndef f(x): return {code}"
    assert kinds(audit(f"({formula})", source, "engine")) == found


def test_params_are_varied(audit, run, tmp_path):
    (tmp_path / "ops.toml").write_text('[ops.scale]\nparams = { k = 1.0 }\nexpr = "k*x"')
    assert kinds(audit("scale", "def f(x, k): return x * 1.0", "engine")) == {"wrong rule"}
    assert not kinds(run("audit", "scale", "mine:f", "--framework=engine", "--param", "k=1"))
    assert run("audit", "scale", "mine:f", "--framework=engine", "--param", "k=").exit_code == 2


def test_a_param_that_cannot_be_passed_is_named(audit, tmp_path):
    (tmp_path / "ops.toml").write_text('[ops.scale]\nparams = { k = 2.0 }\nexpr = "k*x"')
    result = audit("scale", "def f(x): return 2 * x", "engine")
    assert not kinds(result)
    assert "assumed k = 2.0" in result.output


@pytest.mark.parametrize("framework", ["engine", "torch", "jax"])
def test_nothing_is_found_in_generated_ops(run, generate, tmp_path, framework):
    package = generate(OPS).__name__
    if framework != "engine":
        pytest.importorskip(framework)
        package += f".{framework}_ops"
    (tmp_path / "ops.toml").write_text(OPS)
    for op in ("softplus", "pair", "entropy") if framework != "jax" else ("softplus",):
        result = run("audit", op, f"{package}:{op}", "--framework", framework)
        assert not kinds(result), result.output
        assert "the head gradient's gradient" in result.output


def test_a_declared_caveat_excuses_only_its_own_range():
    spec = read_formula("tanh(x)", order=1)
    implementation = Implementation(lambda x: np.sinh(x) / np.cosh(x), Engine(), spec)

    def findings(*bounds):
        regions = tuple((bound,) for bound in bounds)
        caveats = [Caveat((), "value", "float64", "gives NaN", regions)]
        audit = audit_elementwise(spec, implementation, 0, ["float64"], [], caveats)
        return {f.kind for f in audit.findings if f.label.startswith("value")}

    assert findings(Bound("x", low=700, magnitude=True)) == {"declared"}
    assert findings(Bound("x", low=700)) == {"declared", "lost digits"}


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("torch.softmax(x, -1)", set()),
        ("x.exp() / x.exp().sum()", {"lost digits"}),
        ("(x - x.logsumexp(-1).detach()).exp()", {"wrong rule"}),
    ],
)
def test_rowwise(audit, code, found):
    pytest.importorskip("torch")
    source = f"import torch\ndef f(x): return {code}"
    assert kinds(audit("exp(x) / sum(exp(x))", source, "torch")) == found


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("g = 1", "cannot load mine:f: AttributeError"),
        ("import sys; sys.exit(0)", "cannot load mine:f: SystemExit"),
        ("f = 1", "not a function"),
        ("def f(x, y): return x", "calling mine:f as f(x): TypeError"),
        ("def f(x): return x.sum()", "of shape ()"),
        ("def f(x): return x.numpy()", "not a gen_ops.Tensor"),
    ],
)
def test_bad_input(audit, source, message):
    result = audit("2*x", source, "engine")
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_formula_that_is_nowhere_real_cannot_pass(audit):
    assert audit("sqrt(-1 - x*x)", "def f(x): return x", "engine").exit_code == 2


def test_a_file_as_the_module(run, tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "rules.py").write_text("def double(x): return x + x")
    assert not kinds(run("audit", "2*x", "lib/rules.py:double", "--framework", "engine"))
