"""Past an op's order each standalone file differentiates for itself, and must match the engine."""

import numpy as np
import pytest
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.schedule.lower import lower_plain
from gen_ops.symbolic.evaluate import plain_partial
from gen_ops.symbolic.expr import call, variable
from gen_ops.symbolic.primitives import PRIMITIVES

A, B = variable("a"), variable("b")
ARGUMENTS = {"acosh": (1 + A * B,), "polygamma": (2, A * B)}
EVERY_PRIMITIVE = sum(
    call(name, *ARGUMENTS.get(name, (A * B, B + A * A)[: primitive.arity])) * A
    for name, primitive in PRIMITIVES.items()
)
FORMULAS = {
    "every primitive": EVERY_PRIMITIVE,
    "ties and kinks": read_formula("max(a*a*a, b*b*b) * min(a, b) + abs(a - b)*a**3").results[0],
    "frozen": read_formula("stop_grad(a*b) * sin(a) * b").results[0],
    "branches": read_formula("sqrt(a - b) if a > b and not b > 5 else cosh(a*b)").results[0],
}
POINT = {"a": np.array([0.3, 0.5, 0.9]), "b": np.array([0.8, 0.5, 0.2]), "c": np.zeros(3)}


@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_partials_match_the_engines(by_hand, library, formula):
    module = pytest.importorskip(library)
    if library == "jax":
        module.config.update("jax_enable_x64", True)
        module = module.numpy
    rule = by_hand(library, plain=lower_plain(FORMULAS[formula], "abc"))._RULES["f"]
    arrays = [module.asarray(array) for array in POINT.values()]
    for names in ("ab", "ba", "aba"):
        with np.errstate(all="ignore"):
            got = rule.partial(0, tuple(map("abc".index, names)), arrays)
        np.testing.assert_allclose(got, plain_partial(FORMULAS[formula], names)(POINT), rtol=1e-11)
