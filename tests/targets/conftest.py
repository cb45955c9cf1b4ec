import importlib.util
import math
import sys
from dataclasses import replace

import pytest
from gen_ops.codegen import targets
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.program import Argument, ByDtype, Program
from gen_ops.codegen.spec import OpSpec, Variable
from gen_ops.symbolic.expr import dumps, variable

OPS = """
[ops.sine]
expr = "sin(x)"

[ops.spike]
inputs = ["u"]
params = { k = 2.0 }
domain = { k = "(0, inf)" }
expr = "1 if u > 0 else 0"
grad = { u = "stop_grad(u) / (1 + k*abs(u))**2" }

[ops.frozen]
inputs = ["a", "b"]
expr = "stop_grad(a) * b*b + a*a*a"

[ops.loss]
inputs = ["f"]
data = ["y"]
params = { scale = 0.5 }
domain = { y = "{0, 1}", scale = "(0, inf)" }
expr = "scale * (log(1 + exp(f)) - y*f)"

[ops.polar]
inputs = ["r", "t"]
expr = "r*cos(t), r*sin(t)"

[ops.root_or_line]
expr = "sqrt(x) if x > 0 else x"

[ops.root]
expr = "sqrt(x)"

[ops.sinc]
expr = "sin(x) / x"

[ops.square]
expr = "x**2"

[ops.identity]
expr = "x"

[ops.bell]
expr = "erf(x)"
"""


@pytest.fixture(scope="session")
def package(generate):
    return generate(OPS)


@pytest.fixture(scope="session")
def numpy_ops(package):
    return importlib.import_module(".numpy_ops", package.__name__)


@pytest.fixture(scope="session")
def torch_ops(package):
    pytest.importorskip("torch")
    return importlib.import_module(".torch_ops", package.__name__)


@pytest.fixture(scope="session")
def jax_ops(package):
    jax = pytest.importorskip("jax")
    jax.config.update("jax_enable_x64", True)
    return importlib.import_module(".jax_ops", package.__name__)


@pytest.fixture(scope="session")
def by_hand(tmp_path_factory):
    """A target's module for an op `f(a, b, c)` with the given value kernel and formula."""
    op = build_op(OpSpec("f", tuple(map(Variable, "abc")), (variable("a"),), order=0))
    [result], [partial] = op.results, op.results[0].partials
    first_input = Program((), (Argument(0),))

    def by_hand(target, value=first_input, formula=op.spec.results[0]):
        kernel = replace(partial.kernel, full=ByDtype(value, value))
        changes = {"partials": (replace(partial, kernel=kernel),), "formula": dumps(formula)}
        made = replace(op, results=(replace(result, commutes=False, **changes),))
        path = tmp_path_factory.mktemp("by_hand") / f"{target}_ops.py"
        path.write_text(targets.render([made], [target])[path.name], encoding="utf-8")
        spec = importlib.util.spec_from_file_location(path.parent.name, path)
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return by_hand


def _sine(x, order):
    return math.sin(x + order * math.pi / 2)


def _spike(u, order):
    """For u > 0. No order is the slope of the one before, so a dropped rule always shows."""
    if order == 0:
        return 1.0
    return u * (-2) ** (order - 1) * math.factorial(order) / (1 + 2 * u) ** (order + 1)


@pytest.fixture(params=["sine", "spike"])
def known(request):
    """An exact op and one with an override: the name, and `derivative(x, order)` by hand."""
    return request.param, {"sine": _sine, "spike": _spike}[request.param]
