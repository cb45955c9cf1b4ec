"""Wherever the derived test passes a float32 form, no step that left the range has changed it."""

import functools
import random

import numpy as np
import pytest
from gen_ops.accuracy.subject import Subject
from gen_ops.codegen.graph.machine import to_machine
from gen_ops.codegen.safety import unsafe
from gen_ops.symbolic.domain import Interval
from gen_ops.symbolic.evaluate import numpy_function
from gen_ops.symbolic.expr import call, fold, number, variable

NAMES = ("x", "y", "z")
INFO = np.finfo(np.float32)
UNARY = [
    *(functools.partial(call, op) for op in ("sqrt", "cbrt", "exp", "expm1", "log1p", "tanh")),
    *(functools.partial(call, op) for op in ("atan", "asinh", "sinh", "cosh")),
    lambda a: a ** number(1.5),
    lambda a: a * 2**40,
    lambda a: a / 2**40,
    lambda a: a * a,
    lambda a: 1 + a,
    lambda a: 1 / a,
    lambda a: 3 * a,
    lambda a: call("exp", -a),
]


def form_of(draw, steps):
    """Of positive terms, so that nothing cancels."""
    if not steps:
        return variable(draw.choice(NAMES))
    if draw.random() < 0.35:
        return draw.choice(UNARY)(form_of(draw, steps - 1))
    left = draw.randrange(steps)
    op = draw.choice(["mul", "mul", "div", "div", "add", "max", "min", "hypot"])
    return call(op, form_of(draw, left), form_of(draw, steps - 1 - left))


def run(form, columns):
    def visit(node, args):
        if node.name:
            return columns[NAMES.index(node.name)]
        if args:
            return numpy_function(node.op)(*args)
        return columns.dtype.type(np.inf if node.op == "inf" else node.value)

    with np.errstate(all="ignore"):
        return np.broadcast_to(fold(form, visit), columns.shape[1:])


def misses(seed, count=20_000):
    form = to_machine(form_of(draw := random.Random(seed), draw.randint(3, 7)))
    positive = dict.fromkeys(NAMES, Interval(0, np.inf))
    subject = Subject(form, NAMES, (), {}, positive, 0, asks_for_slow_path=True)
    spread = np.random.default_rng(seed).uniform(-1, 1, (3, count))
    columns = np.exp2(spread * np.resize([25, 60, 126], count)).astype(np.float32)
    found, exact = run(form, columns), run(form, columns.astype(np.longdouble))
    is_passed = ~run(unsafe(form, subject, "float32"), columns) & (exact < INFO.max / 2)
    with np.errstate(invalid="ignore"):
        is_right = np.abs(found - exact) <= 1e-3 * exact + INFO.tiny / INFO.eps
    return form, columns.T[is_passed & ~is_right]


@pytest.mark.skipif(np.finfo(np.longdouble).maxexp <= 1024, reason="needs a wider exponent")
@pytest.mark.parametrize("first", range(0, 300, 100))
def test_random_forms(first):
    for seed in range(first, first + 100):
        form, points = misses(seed)
        assert not points.size, f"{form} at {points[0]}"
