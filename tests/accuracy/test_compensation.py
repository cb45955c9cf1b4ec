"""Giving a steep function back what rounding took from its argument."""

import numpy as np
from gen_ops.codegen.cut.compensate import compensated
from gen_ops.codegen.graph.machine import ATOM, EXACT
from gen_ops.codegen.verify.simulate import Simulator
from gen_ops.symbolic.expr import call, variable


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
