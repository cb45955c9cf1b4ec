"""`define` and `generate`."""

import copy
import os
import pickle
import subprocess
import sys
import tomllib

import numpy as np
import pytest
import sympy
from gen_ops import Tensor, autograd, boosting
from gen_ops.codegen import AccuracyWarning, BadInput, Drift, define, generate
from gen_ops.codegen.api import packages
from gen_ops.codegen.api.tables import as_table, as_toml
from gen_ops.codegen.read.bare import read_table
from gen_ops.symbolic.evaluate import evaluate

x, y = sympy.symbols("x y")
LOSS = {"inputs": ("f",), "data": ["y"], "params": {"k": np.float32(2)}, "name": "loss"}


@pytest.fixture(scope="module")
def loss():
    return define("d = f - y\nk * d**2", **LOSS)


def test_it_is_an_op_of_the_engine(loss):
    f = Tensor([3.0])
    f.attach_grad()
    with autograd.record():
        value = loss(f, 1.0, k=3)
    value.backward()
    assert (value.numpy(), f.grad.numpy(), loss.derivative("f", "f")(0.0, 0.0)) == (12, 12, 4)
    assert loss.backend == "c"
    assert callable(boosting.objective(loss))
    assert loss is define("d = f - y\nk * d**2", **LOSS) is copy.deepcopy(loss)


def test_it_runs_in_torch_and_jax(loss):
    torch, jax = map(pytest.importorskip, ("torch", "jax"))
    assert torch.func.grad(loss.torch)(torch.tensor(3.0), 1.0) == 8
    assert jax.grad(loss.jax)(3.0, 1.0) == 8
    assert pickle.loads(pickle.dumps(loss.torch)) is loss.torch


def test_a_pickle_loads_in_a_process_with_another_cache(loss, tmp_path):
    script = "import pickle, sys; d = pickle.load(sys.stdin.buffer); print(d(3.0, 1.0), d)"
    (tmp_path / "file").touch()  # so that the cache cannot be written either
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps(loss.on_backend("numpy").derivative("f")),
        env=os.environ | {"GEN_OPS_CACHE_DIR": str(tmp_path / "file"), "GEN_OPS_BACKEND": "numpy"},
        cwd=tmp_path,
    )
    assert output.decode().strip() == "8.0 <derivative (f) of <op loss on numpy>>"
    assert os.listdir(tmp_path) == ["file"]


def test_a_second_process_derives_and_compiles_nothing(loss):
    loss(1.0, 1.0)
    script = """import pickle, subprocess, sys
del subprocess.Popen
print(pickle.load(sys.stdin.buffer)(3.0, 1.0), {"sympy", "jinja2"} & set(sys.modules))"""
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(loss))
    assert output.split() == [b"8.0", b"set()"]


def test_a_damaged_package_is_written_again(loss):
    path = loss._definition.source
    with open(path, "ab") as file:
        file.write(b"damage")
    packages.written(loss._spec, ("c", "engine"))
    with open(path, "rb") as file:
        assert b"damage" not in file.read()


def test_it_shows_itself(loss):
    assert str(loss).startswith('[ops.loss]\ninputs = ["f"]\ndata = ["y"]\nparams = { k = 2.0 }\n')
    assert r"\partial" in loss._repr_latex_()


def test_any_table_reads_back():
    keys = {"params": {"\u03b2": np.inf}, "doc": 'a "b"\n\\ \x7f\x00 \U0001f600', "order": 1}
    table = as_table("t = x  # ''' \nt * \u03b2", keys)
    assert tomllib.loads(as_toml("\u03c3", table)) == {"ops": {"\u03c3": table}}


@pytest.mark.parametrize(
    ("expr", "keys", "inputs"),
    [
        ("b * a", {}, ["b", "a"]),
        ("k * (f - y)", {"data": ["y"], "params": {"k": 1}}, ["f"]),
        (y * x, {}, ["x", "y"]),
        (y * x, {"params": {y: sympy.Rational(1, 2)}}, ["x"]),
        (y * x, {"inputs": [y, x]}, ["y", "x"]),
    ],
)
def test_inputs_default_to_the_names_that_are_left(expr, keys, inputs):
    assert [v.name for v in read_table("op", as_table(expr, keys)).inputs] == inputs


@pytest.mark.parametrize(
    "expr",
    [
        x * sympy.tanh(sympy.log(1 + sympy.exp(x))),
        sympy.Piecewise((x**2, (x < 1) & sympy.Ne(y, 2)), (-x, (x > 2) | (y < 0)), (sympy.E, True)),
        sympy.sinc(x) / sympy.Max(x, y, 1) - sympy.Abs(y) ** sympy.Rational(-2, 3),
        -sympy.Mod(x, 0.7) * sympy.ceiling(y) + sympy.Heaviside(x - 1) * sympy.Float(0.1) ** x,
        sympy.loggamma(x) + sympy.digamma(x) / sympy.factorial(x) + sympy.EulerGamma * sympy.pi,
        sympy.Symbol("e") + sympy.E,
    ],
    ids=str,
)
def test_sympy_means_the_same_here(expr):
    [result] = read_table("op", as_table(expr, {})).results
    for point in ({"x": 0.3, "y": -1.5, "e": 2.0}, {"x": 1.6, "y": 2.5, "e": 1.0}):
        assert evaluate(result, point) == pytest.approx(float(expr.subs(point)), rel=1e-13)


def test_a_symbols_assumption_is_its_domain():
    table = as_table(sympy.sqrt(sympy.Symbol("r", positive=True) ** 2), {})
    assert (table["expr"], table["domain"]) == ("r", {"r": "(0, inf)"})


@pytest.mark.parametrize(
    ("expr", "keys", "message"),
    [
        ("tahn(x)", {}, r"op 'op': unknown function 'tahn'; did you mean 'tanh'\?\n +tahn\(x\)"),
        ("x * bta", {"params": {"beta": 1}}, "unknown name 'bta'; did you mean 'beta'"),
        ("x", {"input": ["x"]}, "unknown key 'input'; did you mean 'inputs'"),
        ("x", {"inputs": "x"}, "`inputs` must be a list"),
        ("x", {"name": "a b"}, "is not a name"),
        (np.sin, {}, "`expr` must be text"),
        (sympy.I * x, {}, "cannot hold I"),
        (sympy.Integral(x, x), {}, "of type Integral"),
        (sympy.Symbol("x + 1"), {}, "is not a Python name"),
        (x + sympy.Symbol("x", real=True), {}, "has two meanings"),
    ],
)
def test_bad_input_has_the_commands_message(expr, keys, message):
    with pytest.raises(BadInput, match=message):
        define(expr, **keys)


def test_a_caveat_is_a_warning_at_the_callers_line(tmp_path):
    for _ in range(2):
        with pytest.warns(AccuracyWarning, match="^op, .*gives NaN") as caught:
            op = define("sin(exp(x))", order=1)
        assert caught[0].filename == __file__
    (tmp_path / "ops.toml").write_text(f'[library]\ntargets = ["numpy"]\n{op}')
    with pytest.warns(AccuracyWarning, match="^op, .*gives NaN"):
        generate(tmp_path)
    with pytest.raises(BadInput, match="--strict"):
        generate(tmp_path, strict=True)


def test_generate_does_what_the_command_does(loss, tmp_path, gen_ops_command, capfd):
    config = tmp_path / "ops.toml"
    config.write_text(f'[library]\ntargets = ["engine"]\n{loss.toml}')
    with pytest.raises(Drift, match="missing"):
        generate(tmp_path, check=True)
    assert generate(config) == generate(str(config), check=True) == tmp_path / "generated"
    assert capfd.readouterr() == ("", "")
    assert gen_ops_command(tmp_path, "--check").returncode == 0
    config.write_text("[ops.f]\nexpr = 'y'")
    with pytest.raises(BadInput) as error:
        generate(config)
    assert str(error.value) == gen_ops_command(tmp_path, "--config", config).stderr.rstrip()
