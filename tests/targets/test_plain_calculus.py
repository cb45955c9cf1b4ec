"""Past an op's order every target runs the engine's differentiator and evaluator."""

import ast
import functools
import importlib
import re
import sys
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from gen_ops.codegen.read import read_formula
from gen_ops.standalone import entries, graphs
from gen_ops.symbolic.evaluate import plain_partial
from gen_ops.symbolic.expr import call, variable
from gen_ops.symbolic.primitives import PRIMITIVES

A, B = variable("a"), variable("b")
ARGUMENTS = {"acosh": (1 + A * B,), "polygamma": (2, A * B)}
EVERY_PRIMITIVE = sum(
    call(name, *ARGUMENTS.get(name, (A * B, B + A * A)[: primitive.arity])) * A
    for name, primitive in PRIMITIVES.items()
    if name not in ("gammainc_a2", "gammainc_a3", "gammainc_a4")  # with no third slope
)
FORMULAS = {
    "every primitive": EVERY_PRIMITIVE,
    "ties and kinks": read_formula("max(a*a*a, b*b*b) * min(a, b) + abs(a - b)*a**3").results[0],
    "frozen": read_formula("stop_grad(a*b) * sin(a) * b").results[0],
    "branches": read_formula("sqrt(a - b) if a > b and not b > 5 else cosh(a*b)").results[0],
}
POINT = {"a": np.array([0.3, 0.5, 0.9]), "b": np.array([0.8, 0.5, 0.2]), "c": np.zeros(3)}

EDGES = {
    "flat_root": "sqrt(max(x, 0))",
    "saturating": "tanh(x)",
    "logarithm": "log(x)",
    "kinked": "abs(x)**3 + relu(x)**4 + min(x, 1)**2",
    "tails": "softplus(x) + sigmoid(2*x)",
    "guarded": "x**2.5 if x > 0 else expm1(x)",
}
PLACES = np.array([-1, 20, -700, -30, -0.5, 0, 1e-9, 0.5, 1, 300, np.inf, -np.inf, np.nan])


@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_partials_match_the_engines(by_hand, library, formula):
    module = pytest.importorskip(library)
    if library == "jax":
        module.config.update("jax_enable_x64", True)
        module = module.numpy
    ops = by_hand(library, formula=FORMULAS[formula])
    rule = sys.modules.pop(ops.__name__)._RULES["f"]  # as for a file that is loaded by its path
    arrays = [module.asarray(array) for array in POINT.values()]
    for names in ("ab", "ba", "aba"):
        with np.errstate(all="ignore"):
            got = rule.partial(0, tuple(map("abc".index, names)), arrays)
        np.testing.assert_allclose(got, plain_partial(FORMULAS[formula], names)(POINT), rtol=1e-11)


@pytest.fixture(scope="module")
def edges(generate):
    tables = "".join(f'[ops.{name}]\nexpr = "{text}"\n' for name, text in EDGES.items())
    return generate(f'[library]\norder = 1\ntargets = ["engine", "torch", "jax"]\n{tables}')


def derivative(package, target, name, order):
    """At `PLACES`, by the target's own autodiff."""
    if target in ("engine", "numpy"):
        module = package if target == "engine" else package.numpy_ops
        return getattr(module, name).derivative(*"x" * order)(PLACES)
    library = pytest.importorskip(target)
    function = getattr(importlib.import_module(f".{target}_ops", package.__name__), name)
    transforms = library.func if target == "torch" else library
    function = transforms.vmap(
        functools.reduce(lambda f, _: transforms.grad(f), "x" * order, function)
    )
    if target == "torch":
        return function(library.tensor(PLACES)).numpy()
    with library.enable_x64(True):
        return np.asarray(library.jit(function)(PLACES))


@pytest.mark.parametrize("target", ["engine", "numpy", "torch", "jax"])
def test_a_flat_branch_and_a_tail_are_right_at_the_third_order(edges, target):
    assert derivative(edges, target, "flat_root", 3)[0] == 0
    tail = derivative(edges, target, "saturating", 3)[1]
    assert tail == pytest.approx(6.7973668084665422e-17, rel=1e-14, abs=0)


@pytest.mark.parametrize("target", ["numpy", "torch", "jax"])
@pytest.mark.parametrize("name", EDGES)
def test_the_targets_agree_at_kinks_tails_and_edges(edges, name, target):
    for order in (2, 4):
        got, wanted = (derivative(edges, each, name, order) for each in (target, "engine"))
        np.testing.assert_allclose(got, wanted, rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_a_file_holds_the_engines_own_source(library):
    def dumped(statements):  # a long docstring is wrapped anew
        return [re.sub(r"\\n +", " ", ast.dump(statement)) for statement in statements]

    text = files("gen_ops.ops").joinpath(f"{library}_ops.py").read_text(encoding="utf-8")
    [copy] = (node for node in ast.parse(text).body if getattr(node, "name", "") == "_engine")
    copied = [node for node in copy.body if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    sources = [*Path(files("gen_ops.symbolic")).glob("*.py")]
    sources += [Path(module.__file__) for module in (entries, graphs)]
    originals = dumped(node for path in sources for node in ast.parse(path.read_bytes()).body)
    assert {"differentiate", "Evaluator"} <= {node.name for node in copied}
    assert set(dumped(copied)) <= set(originals)
