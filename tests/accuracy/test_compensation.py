"""Giving a steep function back what rounding took from its argument."""

import numpy as np
import pytest
from flint import arb, ctx
from gen_ops.codegen import define
from gen_ops.codegen.cut.compensate import compensated, residual
from gen_ops.codegen.explain.floats import Floats
from gen_ops.codegen.graph.machine import ATOM, EXACT
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.verify.simulate import Simulator
from gen_ops.symbolic.expr import call, postorder, variable


def test_a_compensated_atom_sees_one_argument_in_all_its_steps():
    """At the atom's peak no error in its argument shows, unless only the `exp` is corrected."""
    mu, t = variable("mu"), variable("t")
    z = call(EXACT, 50 * (call("log", t) - mu))
    form = compensated(call(ATOM, z * call("exp", -(z * z) / 2), z), "float32")
    times = np.linspace(0.01, 0.03, 50, dtype=np.float32).astype(float)
    means = np.float32(np.log(times) - 0.02).astype(float)
    exact = 50 * (np.log(times) - means)
    found = Simulator(["mu", "t"], np.transpose([means, times]), "float32").value(form)
    np.testing.assert_allclose(found, exact * np.exp(-(exact**2) / 2), rtol=4e-7)


def result_of(expr, inputs, data=(), **domain):
    table = {
        "expr": expr,
        "inputs": inputs,
        "data": list(data),
        "domain": domain,
    }
    [result] = build_op(read_table("f", table)).results
    return result


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_log_of_a_quotient_near_one(dtype):
    result = result_of(
        "p*log(p/q) + (1 - p)*log((1 - p)/(1 - q))", ["p", "q"], p="(0, 1)", q="(0, 1)"
    )
    rows = [(2.0**-70, 2.0**-60), (3 * 2.0**-40, 2.0**-40), (0.75, 0.75 + 2.0**-8)]
    with ctx.workprec(300):
        pairs = [map(arb, row) for row in rows]
        exact = [float(p * (p / q).log() + (1 - p) * ((1 - p) / (1 - q)).log()) for p, q in pairs]
    found = Floats(["p", "q"], rows, dtype).generated(result.partials[0])
    conditioning = np.array([1, 4, 500])
    assert (np.abs(found / exact - 1) <= 16 * np.finfo(dtype).eps * conditioning).all()
    assert not result.caveats


def test_a_wave_of_a_large_phase():
    result = result_of("sin(w*t + phi)", ["phi"], ["w", "t"])
    rows = [(0.1, 6.3, t) for t in (1234.5678, 9.87654321e6, 1.23456789e9)]
    with ctx.workprec(300):
        exact = [float((arb(w) * t + phi).sin()) for phi, w, t in rows]
    found = Floats(["phi", "w", "t"], rows, "float64").generated(result.partials[0])
    np.testing.assert_allclose(found, exact, 4e-15)


@pytest.mark.filterwarnings("ignore:.*loses digits")
def test_terms_that_differ_in_a_constant_meet_in_one_atom():
    text = "log(m*ndtr(m/s) + s*exp(-(m/s)**2/2)/sqrt(2*pi))"
    op = define(text, inputs=["m", "s"], domain={"s": "(0, inf)"}, order=1)
    # Where the terms underflow, their sum as typed can be negative.
    means, exact = [-1e3, -7.0, *np.linspace(-7.45, -7.2, 100).tolist()], []
    with ctx.workprec(300):
        for m in means:
            z = arb(m) / 0.192 / arb(2).sqrt()
            improvement = m * (-z).erfc() / 2 + 0.192 * (-z * z).exp() / (2 * arb.pi()).sqrt()
            exact.append([float(improvement.log()), float((-z).erfc() / 2 / improvement)])
    found = [f(np.array(means), 0.192) for f in (op, op.derivative("m"))]
    np.testing.assert_allclose(found, np.transpose(exact), 1e-14)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_wave_whose_phase_rounds_a_whole_term_away(dtype):
    result = result_of("1 - cos(y - mu)", ["mu"], ["y"])
    rows = [(mu, 2.0**power) for mu in (2.0**-12, 0.5, -4.625) for power in (20, 50, 100)]
    with ctx.workprec(300):
        exact = [float((mu - arb(y)).sin()) for mu, y in rows]
    found = Floats(["mu", "y"], rows, dtype).generated(result.partials[1])
    np.testing.assert_allclose(found, exact, 0, 8 * np.finfo(dtype).eps)


def test_the_residual_of_a_logarithm_has_no_subnormal_step():
    """XLA takes those for 0."""
    lost, points = residual(call("log", variable("x")), "float64"), [(7e307,), (3e-308,)]
    steps = [node for node in postorder([lost]) if node.op == "exp"]
    sizes = np.array(list(map(Simulator(["x"], points, "float64").value, steps)))
    assert sizes.size
    assert (sizes >= np.finfo(np.float64).tiny).all()
