import math

import numpy as np
import pytest
from gen_ops.accuracy.measure import expected
from gen_ops.accuracy.reference import Reference, Status
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Subject
from gen_ops.codegen.read import read_formula
from gen_ops.symbolic.domain import FiniteSet, Interval
from gen_ops.symbolic.expr import call, variable
from gen_ops.testing.row_reference import RowReference


def subject(text, **domains):
    spec = read_formula(text)
    return Subject(spec.results[0], tuple(v.name for v in spec.inputs), (), {}, domains, 2)


def values(truth):
    return {wrt: float(estimate.value) for wrt, estimate in truth.known.items()}


@pytest.mark.parametrize(
    ("text", "at", "right"),
    [
        ("tanh(x)", 300.0, [1, 4 * math.exp(-600), -8 * math.exp(-600)]),
        ("x - sin(x)", 1e-60, [1e-180 / 6, 1e-120 / 2, 1e-60]),
        ("x**2", 0.0, [0, 0, 2]),
        ("(exp(x) - 1)/x", 0.0, [1, 1 / 2, 1 / 3]),
        ("abs(x)", 0.0, [0, 0, 0]),
        ("x*abs(x) + x", 0.0, [0, 1, 0]),
        ("x if x > 0 else 2*x", 0.0, [0, 2, 0]),
        ("sqrt(x)", 0.0, [0, math.inf, -math.inf]),
        ("log(1 + exp(x))", math.inf, [math.inf, 1, 0]),
        ("x*stop_grad(x)", 3.0, [9, 3, 0]),
        ("floor(x)*x", 2.5, [5, 2, 0]),
    ],
)
def test_partials_and_conventions(text, at, right):
    found = values(Reference(subject(text))((at,)))
    np.testing.assert_allclose([found[(0,) * k] for k in range(3)], right, rtol=1e-14)


def test_a_slope_that_has_barely_moved_is_not_taken_to_diverge():
    """Only x up to 512 can be tried here, which is still near 0 beside `exp(y)`."""
    truth = Reference(subject("-log(1 - erf(x/exp(y)))"))((math.inf, 18.5))
    assert truth.status[0, 0] == Status.FREE


def test_a_slope_that_outruns_the_step_is_not_taken_for_zero():
    assert Reference(subject("exp(x/exp(y))"))((1.0, -math.inf)).status[(0,)] == Status.FREE


def test_a_limit_keeps_its_conditioning():
    [tobit] = read_formula("((y - m)/s)**2 if y > 0 else -log(erfc(m/s/sqrt(2))/2)").results
    reference = Reference(Subject(tobit, ("m", "s"), ("y",), {}, {}, 2))
    curvature = reference((-2.9144252226887075, 0.3512071573378752, -math.inf)).known[0, 0]
    assert curvature.scale > 100 * curvature.value


def test_one_direction_into_a_corner_makes_no_limit():
    truth = Reference(subject("y*log(y/m) - y + m"))((0.0, 0.0))
    assert values(truth)[()] == 0
    assert truth.status[(0,)] == truth.status[(1,)] == Status.FREE


def test_declared_slopes_need_not_commute():
    x, y = variable("x"), variable("y")
    formula = call("declared", x * y, x, y**3, y, x)
    found = values(Reference(Subject(formula, ("x", "y"), (), {}, {}, 2))((5.0, 2.0)))
    assert found == pytest.approx(
        {(): 10, (0,): 8, (1,): 5, (0, 0): 0, (0, 1): 12, (1, 0): 1, (1, 1): 0}
    )


@pytest.mark.parametrize(
    ("text", "at", "status"),
    [
        ("log(x)", -1.0, Status.NOT_REAL),
        ("1/x", 0.0, Status.FREE),
        ("x/abs(x)", 0.0, Status.NO_LIMIT),
        ("sin(x)", math.inf, Status.FREE),
        ("log(1 - 1/(1 + exp(-x)))", 1e9, Status.UNKNOWN),
    ],
)
def test_what_has_no_known_value(text, at, status):
    assert Reference(subject(text))((at,)).status[()] == status


def test_the_tolerance_allows_for_conditioning_and_no_more():
    truths = [Reference(subject("exp(x)"))((9.0,))] * 4
    allowed = 16 * 2.0**-23 * 10
    got = math.exp(9) * np.array([1 + 0.99 * allowed, 1 - 1.01 * allowed, np.nan, np.inf])
    assert (expected(truths, (), "float32").excess(got) > 1).tolist() == [False, True, True, True]


def test_an_overflow_needs_the_right_sign():
    truths = [Reference(subject("-exp(x)"))((1000.0,))] * 3
    excess = expected(truths, (), "float64").excess(np.array([-np.inf, np.inf, 0.0]))
    assert (excess > 1).tolist() == [False, True, True]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_points_stay_in_the_domain_and_reach_its_ends(dtype):
    case = subject("log(x - 1)*y", x=Interval(1, math.inf), y=FiniteSet((0.0, 2.0)))
    x, y = np.array(Sampler(case, dtype, "seed").rows(600)).T
    assert set(y) == {0, 2}
    assert 1 < x.min() < 1 + 1e-5
    assert x.max() > np.finfo(dtype).max / 100
    np.testing.assert_array_equal(x, x.astype(dtype))


@pytest.mark.parametrize(("far", "slope"), [(-3.0, 6.303753689), (-17.0, math.nan)])
def test_a_row_that_cancels_its_bits_is_unknown_and_not_zero(far, slope):
    formulas = read_formula("sum(log(1 + erf(x)))").results
    [gradient] = RowReference(formulas, {"x": [far, 0.0]}, 2).gradients(["x"], [1.0])
    assert gradient[0] == pytest.approx(slope, rel=1e-9, nan_ok=True)


@pytest.mark.parametrize(
    ("text", "at", "slopes", "curve"),
    [
        ("max(a, b)**2", (1.5, 1.5), [1.5, 1.5], 2),
        ("max(a, b)**2", (0.0, 0.0), [0, 0], 2),
        ("max(a, b, c)**2", (1.5, 1.5, 1.5), [0.75, 0.75, 1.5], 2),
        ("exp(min(max(a, b), c))", (0.0, 0.0, 0.0), [0.25, 0.25, 0.5], 1),
        ("sqrt(1 + abs(a - b) + abs(b - c))", (1.5, 1.5, 1.5), [0, 0, 0], 0),
    ],
)
def test_the_partials_at_a_tie_add_up_to_those_along_it(text, at, slopes, curve):
    found = values(Reference(subject(text))(at))
    assert [found[i,] for i in range(len(at))] == pytest.approx(slopes)
    pairs = ((i, j) for i in range(len(at)) for j in range(len(at)))
    assert sum(found[min(pair), max(pair)] for pair in pairs) == pytest.approx(curve)
