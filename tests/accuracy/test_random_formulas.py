"""No wrong derivative comes without a warning, on formulas that nobody chose."""

import random

import numpy as np
import pytest
from gen_ops.accuracy.measure import expected
from gen_ops.accuracy.reference import Reference
from gen_ops.accuracy.sampling import Sampler
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.stabilise import subject_of
from gen_ops.codegen.targets import render

SHAPES = [
    *(f"{name}(A)" for name in ("exp", "tanh", "sigmoid", "atan", "erf", "abs", "asinh", "cosh")),
    *("log(1 + (A)**2)", "log(A)", "sqrt(A)", "sqrt(1 + (A)**2)", "exp(-(A))", "sin(A)", "(A)**2"),
    *("A + B", "A - (B)", "(A)*(B)", "(A)/(B)", "A - (B)", "(A)*(B)", "max(A, B)"),
    "(A if x > 0 else B)",
]


def random_formula(rng, depth):
    if not depth:
        return rng.choice(["x", "x", "x", "x", "1", "2", "0.5"])
    first, second = random_formula(rng, depth - 1), random_formula(rng, rng.randrange(depth))
    return rng.choice(SHAPES).replace("A", first).replace("B", second)


def unwarned_failures(text, points=150):
    spec = read_formula(text)
    op, module = build_op(spec), {}
    exec(render([op], ["numpy"])["numpy_ops.py"], module)
    subject = subject_of(spec, spec.results[0])
    reference, failures = Reference(subject), []
    for dtype in ("float32", "float64"):
        rows = Sampler(subject, dtype, "never seen by the generator").rows(points)
        truths = list(map(reference, rows))
        for wrt in subject.partials():
            function = module["f"].derivative(*(subject.inputs[i] for i in wrt))
            excess = expected(truths, wrt, dtype).excess(function(*np.array(rows, dtype).T))
            warned = [c for c in op.results[0].caveats if (c.wrt, c.dtype) == (wrt, dtype)]
            for i in np.flatnonzero(excess > 1):
                point = dict(zip(subject.names, rows[i], strict=True))
                if not any(caveat.covers(point) for caveat in warned):
                    failures.append((dtype, wrt, point, float(excess[i])))
    return failures


@pytest.mark.parametrize("seed", range(24))
def test_every_failure_was_warned_about(seed):
    rng = random.Random(seed)
    text = random_formula(rng, 3)
    while "x" not in text.replace("exp", "").replace("max", ""):
        text = random_formula(rng, 3)
    assert unwarned_failures(text) == [], text
