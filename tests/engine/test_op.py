import inspect
import os
import pickle
import pydoc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gen_ops import Tensor, func, ops
from gen_ops.runtime import FiniteSet, Interval, Package
from gen_ops.testing import check_grad
from numpy.testing import assert_allclose, assert_array_equal

pytestmark = pytest.mark.filterwarnings("error")

OPS = """
[ops.loss]
doc = 'A "loss" with a \\ in its doc.'
inputs = ["f"]
data = ["y"]
params = { k = 2.0 }
domain = { y = "{0, 1}", k = "[1, inf)" }
expr = "k * (f - y)**2"

[ops.pair]
inputs = ["self", "l"]
expr = "self * l**2, sin(self)"

[ops.frozen]
inputs = ["x", "y"]
expr = "x**2 * stop_grad(y) + y"
order = 1

[ops.tanh]
expr = "2 * x"
"""


@pytest.fixture(scope="module")
def lib(generate):
    return generate(OPS)


@pytest.fixture(params=["c", "numpy"])
def backend(request):
    return request.param


def run_python(code, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "GEN_OPS_BACKEND"}
    return subprocess.run(
        [sys.executable, "-c", code], env=inherited | environment, capture_output=True, text=True
    )


def test_arrays_give_arrays_and_tensors_give_tensors(lib, backend):
    loss = lib.loss.on_backend(backend)
    assert loss.backend == backend
    assert_array_equal(loss([[1], [3]], y=[0, 1], k=3), [[3.0, 0], [27, 12]], strict=True)
    assert type(loss(3, 1)) is np.float64
    assert isinstance(loss(3, Tensor(1)), Tensor)
    assert loss(np.empty((0, 2)), 1).shape == (0, 2)


@pytest.mark.parametrize("box", [lambda x: x, Tensor])
@pytest.mark.parametrize(
    ("f", "y", "dtype"),
    [
        (np.float32([1]), np.float64([1]), np.float32),
        (np.float16([1]), 1, np.float16),
        (np.int32([1]), np.float32([1]), np.float64),
    ],
)
def test_the_inputs_decide_the_dtype(lib, backend, box, f, y, dtype):
    loss = lib.loss.on_backend(backend)
    for function in (loss, loss.derivative("f", "f"), loss.derivative("f", "f", "f")):
        assert function(box(f), y, k=np.float64(2)).dtype == dtype


def test_python_numbers_follow_the_arrays(lib):
    assert lib.loss(0.5, np.float32([1])).dtype == np.float32
    assert ops.divide(1, np.float32([2])).dtype == np.float32


def test_a_repeated_call_sees_each_number_afresh(lib):
    for k, dtype in [(1.1, np.float32), (1.1, np.float64), (3, np.float64), (1.1, np.float32)]:
        f = np.ones(1, dtype)
        assert_array_equal(lib.loss(f, 0, k=k), f * k, strict=True)
        for _ in range(2):
            with pytest.raises(ValueError, match="outside its domain"):
                lib.loss(f, 0, k=0.5)
    assert [ops.divide(np.ones(1), zero)[0] for zero in (0.0, -0.0)] == [np.inf, -np.inf]


def test_half_precision_is_rounded_once():
    x = np.float16(300)
    assert func.grad(lambda y: ops.divide(x, y))(x) == np.float16(-1 / 300)


def test_derivatives_run_past_the_generated_order(backend):
    x = np.array([0.5, 2.0])
    expected = [np.sin(x + k * np.pi / 2) for k in range(6)]
    for order in (0, 1, 2, 5):
        found = ops.sin.on_backend(backend).derivatives("x", order=order)(x)
        assert_allclose(found, expected[: order + 1])


def test_several_results(lib, backend):
    pair = lib.pair.on_backend(backend)
    assert_allclose(pair(self=2, l=3), (18, np.sin(2)))
    assert pair.derivative("l", "self")(2, 3) == (6, 0)
    assert_allclose(pair.derivatives("l", order=1)(2, 3), ((18, np.sin(2)), (12, 0)))
    check_grad(pair, [np.array([0.5, 2.0]), np.array([[1.5], [-1]])], order=3)


def test_partials_are_ordered_where_they_do_not_commute(lib, backend):
    frozen = lib.frozen.on_backend(backend)
    assert func.grad(frozen, (0, 1))(3.0, 5.0) == (30, 1)
    assert func.hessian(frozen, (0, 1))(3.0, 5.0) == ((10, 0), (0, 0))


def test_a_zero_head_gives_zero_at_every_order(backend):
    def f(x):
        return ops.log.on_backend(backend)(x) * 0

    for _ in range(4):
        f = func.grad(f)
        assert f(0.0) == f(-1.0) == 0


def test_two_packages_may_use_one_name(lib):
    assert (func.grad(lib.tanh)(0.0), func.grad(ops.tanh)(0.0)) == (2, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda op: op(1, 1, k=0.5), ValueError, r"k = 0.5 is outside its domain \[1, inf\)"),
        (lambda op: op(Tensor(1), 1, k=Tensor(0.5)), ValueError, "outside its domain"),
        (lambda op: func.grad(op, 1)(1.0, 1.0), TypeError, "y .* declare it under `inputs`"),
        (lambda op: func.grad(lambda k: op(k, 1, k=k))(1.0), TypeError, "k .* detach it"),
        (lambda op: op(1j, 1), TypeError, "loss: f: .* complex"),
        (lambda op: op(1, 1, 2), TypeError, "loss.* 2 positional"),
        (lambda op: op([1, 2], [1, 1, 1]), ValueError, r"f \(2,\), y \(3,\)"),
        (lambda op: op(Tensor([1, 2]), Tensor([1, 1, 1])), ValueError, r"f \(2,\), y \(3,\)"),
        (lambda op: op.derivative("y"), ValueError, "no input 'y'"),
        (lambda op: op.on_backend("gpu"), ValueError, "'gpu'"),
    ],
)
def test_a_wrong_call_says_why(lib, call, error, message):
    with pytest.raises(error, match=message):
        call(lib.loss)


def test_an_op_describes_itself(lib):
    loss = lib.loss
    assert (loss.inputs, loss.data, loss.params, loss.order) == (("f",), ("y",), {"k": 2}, 2)
    assert loss.domains == {"f": Interval(), "y": FiniteSet((0, 1)), "k": Interval(1, np.inf, True)}
    assert loss.formulas[0].variables == {"f", "y", "k"}
    assert list(inspect.signature(loss.derivative("f")).parameters) == ["f", "y", "k"]
    text = pydoc.plain(pydoc.render_doc(loss))
    for part in ("k: Tensor | ArrayLike = 2.0", "with a \\ in", "k * (f - y)**2", "d/df = "):
        assert part in text


def test_the_generated_module_passes_ruff(lib):
    pytest.importorskip("ruff")
    config = Path(__file__).parents[2] / "pyproject.toml"
    for command in (["check"], ["format", "--diff"]):
        arguments = [sys.executable, "-m", "ruff", *command, "--config", config, lib.__file__]
        run = subprocess.run(arguments, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout


def test_ops_pickle_by_reference():
    for op in (ops.sin, ops.sin.on_backend("numpy")):
        assert pickle.loads(pickle.dumps(op)) is op
    assert pickle.loads(pickle.dumps(ops.sin.derivatives("x", 1)))(0) == (0, 1)


def test_a_package_of_another_format_is_refused():
    with pytest.raises(ImportError, match="upgrade gen-ops"):
        Package("future", __file__, format=99)


def test_a_package_without_c_uses_numpy(generate):
    lib = generate('[library]\ntargets = ["engine"]\n[ops.cube]\nexpr = "x**3"')
    assert (lib.cube.backend, lib.cube(2), lib.numpy_ops.cube(2)) == ("numpy", 8, 8)
    with pytest.raises(RuntimeError, match="targets"):
        lib.cube.on_backend("c")(2)


def test_importing_the_ops_loads_nothing_heavy():
    heavy = "scipy sympy jinja2 gen_ops.native gen_ops.ops.numpy_ops gen_ops.symbolic.expr"
    code = f"import sys; from gen_ops import ops; print(sys.modules.keys() & {heavy!r}.split())"
    assert run_python(code).stdout == "set()\n"


@pytest.mark.parametrize(
    ("forced", "output", "warnings"),
    [("", "numpy numpy\n", 1), ("numpy", "numpy numpy\n", 0), ("c", "", 0)],
)
def test_without_a_compiler(tmp_path, forced, output, warnings):
    run = run_python(
        "from gen_ops import ops; print(ops.sin.backend, ops.cos.backend)",
        CC="no-such-compiler",
        GEN_OPS_CACHE_DIR=str(tmp_path),
        GEN_OPS_BACKEND=forced,
        PYTHONWARNINGS="always",
    )
    assert (run.stdout, run.stderr.count("RuntimeWarning")) == (output, warnings)
    assert ("no-such-compiler" in run.stderr) == (forced != "numpy")
