"""Rotations and other functions of a norm, at and near 0."""

import functools
import subprocess

import numpy as np
import pytest
from gen_ops import func, ops
from gen_ops.testing.row_runners import runner
from gen_ops.testing.shaped_reference import ShapedTruth
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation, Slerp

ANGLES = [0, 1e-30, 1e-12, 1e-4, 0.1, 1, 1.5, 3]


def turns(angles):
    axes = np.random.default_rng(0).normal(size=(len(angles), 3))
    return axes * (angles / np.linalg.norm(axes, axis=1))[:, None]


def arguments_of(name):
    w = turns(ANGLES + [np.pi - 1e-6, np.pi] * (name == "so3_log"))
    start = Rotation.from_rotvec(np.where(np.abs(w) > 1e-6, w[::-1] + 1, 0))
    return {
        "so3_exp": [w],
        "so3_log": [Rotation.from_rotvec(w).as_matrix()],
        "slerp": [start.as_quat(), (start * Rotation.from_rotvec(w)).as_quat(), w[:, 0] * 0 + 0.3],
        "step": [w, w[:, 0] * 0 - 0.7],
        "matern": [w[:, :2]],
        "on_scalars": [*w.T, *np.cos(w.T + 1)],
    }.get(name, [w, np.cos(w + 1)])


@functools.cache
def sample(op, dtype):
    random, arguments = np.random.default_rng(1), arguments_of(op.__name__)
    arguments = [x.astype(dtype) for x in arguments]
    results = op(*arguments) if op.returns_tuple else [op(*arguments)]
    heads, second = (
        [random.normal(size=x.shape).astype(dtype) for x in like]
        for like in (results, arguments[: len(op.inputs)])
    )
    truths = [
        ShapedTruth(
            op.formulas,
            op.shapes,
            len(op.inputs),
            [*(x[i] for x in arguments), *op.params.values(), *(x[i] for x in heads + second)],
        )
        for i in range(len(arguments[0]))
    ]
    return (arguments, heads, second), truths


def check_measure(op, dtype, implementation):
    given, truths = sample(op, dtype)
    orders = runner(op.__module__, op.__name__, len(op.inputs), implementation)(*given, {})
    outputs = [np.asarray(x) for order in orders for x in order]
    errors = np.array([truth.roundings([x[i] for x in outputs]) for i, truth in enumerate(truths)])
    # At pi the logarithm has two values, and the reference can choose neither.
    assert np.max(errors[: -1 if op is ops.so3_log else None]) <= 16


@pytest.mark.parametrize("implementation", ["c", "numpy", "torch", "torch alone", "jax"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["rotate", "so3_exp", "so3_log", "slerp"])
def test_rotations_meet_the_measure(name, dtype, implementation, monkeypatch):
    if implementation == "torch alone":
        pytest.importorskip("torch")
        monkeypatch.setattr(ops.torch_ops, "_library", lambda name: None)
    check_measure(getattr(ops, name), dtype, implementation.split()[0])


def test_a_rotation_meets_the_measure_in_jax_alone(monkeypatch):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr(ops.jax_ops, "_library", lambda name: None)
    jax.clear_caches()
    check_measure(ops.rotate, "float32", "jax")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["by_axis", "on_scalars", "step", "matern"])
def test_other_spellings_meet_the_measure(shapes, name, dtype):
    check_measure(getattr(shapes, name).on_backend("numpy"), dtype, "numpy")


def test_they_agree_with_scipy():
    w, v = turns([*ANGLES, 3.14159]), np.cos(np.arange(27).reshape(9, 3))
    first, second = Rotation.from_rotvec(w), Rotation.random(9, rng=0)
    p, q = first.as_quat(), second.as_quat()
    assert_allclose(ops.so3_exp(w), first.as_matrix(), rtol=0, atol=1e-15)
    assert_allclose(ops.so3_log(first.as_matrix()), w, rtol=1e-14)
    assert_allclose(ops.rotate(w, v), first.apply(v), rtol=0, atol=2e-15)
    assert_allclose(ops.quaternion_multiply(p, q), (first * second).as_quat(), rtol=0, atol=1e-15)
    for i, found in enumerate(ops.slerp(p, q, 0.3)):
        expected = Slerp([0, 1], Rotation.concatenate([first[i], second[i]]))(0.3)
        assert expected.approx_equal(Rotation.from_quat(found), atol=1e-14)
    matrices = np.random.default_rng(0).normal(size=(5, 3, 3))
    assert_allclose(ops.det(matrices), np.linalg.det(matrices))
    assert_allclose(ops.inv(matrices), np.linalg.inv(matrices))


def test_a_half_turn_has_a_logarithm():
    for axis in ([1, 0, 0], [0, 0, 1], [0.6, -0.8, 0]):
        found = ops.so3_log(2 * np.outer(axis, axis) - np.eye(3))
        assert_allclose(np.abs(found @ axis), np.pi, rtol=1e-15)


@pytest.mark.parametrize("size", [1e-15, 1, 1e15])
def test_a_small_angle_keeps_its_digits(size):
    a, b = np.float32([[1, 0, 0], [1, 1e-8, 0]]) * np.float32(size)
    assert ops.angle_between(a, b) == pytest.approx(1e-8, rel=1e-6)
    assert_allclose(ops.angle_between.derivative("b")(a, b) * size, [-1e-8, 1, 0], rtol=1e-6)


def test_an_angle_from_its_cosine_is_smooth_at_0(shapes):
    op, p = shapes.by_cosine.on_backend("numpy"), np.array([1.0, 0.0])
    assert_allclose(op(p, p), p)
    # The two weights have the slope t*(t**2 - 1)/3 by the cosine, at t = 1/4 and 3/4.
    assert_allclose(op.derivative("q")(p, p), [[0.25 - 0.1875, 0], [0, 0.25]])


def test_the_neo_hookean_energy_is_linear_elasticity_at_rest():
    identity, mu, lam = np.eye(3), 2.0, 3.0
    value, stress, stiffness = ops.neo_hookean.derivatives("F")(identity, mu=mu, lam=lam)
    assert value == 0
    assert_array_equal(stress, 0)
    pairs = np.einsum("ij,kl", identity, identity)
    expected = lam * pairs + mu * (pairs.transpose(0, 2, 1, 3) + pairs.transpose(0, 2, 3, 1))
    assert_allclose(stiffness, expected)
    assert np.isnan(ops.neo_hookean.derivative("F")(-identity)).all()


def test_norms_exponentials_and_stretches_stay_in_range(shapes):
    op, W = shapes.mixture.on_backend("numpy"), np.float32([[900, 0], [0, 1], [0, 2]])
    assert op(W, np.float32([1, 0]), 1) == 900 + 1 + 900
    assert op(0 * W, np.float32([3e30, 4e30]), 1) == pytest.approx(5e30)
    assert_allclose(op.derivative("x")(0 * W, np.float32([3e-30, 4e-30]), 1), [0.6, 0.8])
    assert_array_equal(op.derivative("x")(0 * W, np.float32([0, 0]), 1), 0)
    assert np.isnan(op(W, np.float32([1, 0]), 3))


@pytest.mark.parametrize("size", [0, 1e-9])
def test_a_limit_behind_a_reduction(shapes, size):
    op, w = shapes.along_a_row.on_backend("numpy"), np.full(5, float(size))
    assert op(w)[:2] == (1, 1)
    assert_allclose(func.hessian(lambda w: op(w)[0])(w), -np.eye(5) / 3, atol=1e-15)
    assert_allclose(func.hessian(lambda w: op(w)[1])(w), -np.eye(5) / 4, atol=1e-15)
    assert_allclose(func.jacobian(lambda w: op(w)[2])(w), np.eye(5), atol=1e-15)


def test_an_angle_from_its_cosine_is_warned_of(shapes):
    assert "acos of a computed value loses half its digits" in shapes.row_angle.__doc__
    assert "Caveats" not in shapes.by_cosine.__doc__


def test_an_op_on_scalars_keeps_its_c_header(shapes, tmp_path):
    point = 0.3, -0.2, 0.5, 1.0, 2.0, 3.0
    calls = [f"on_scalars_r1_d0_2_f64{each}" for each in (point, (0, 0, 0, *point[3:]))]
    (tmp_path / "main.c").write_text(
        f'#include <stdio.h>\n#include "{shapes.__path__[0]}/c/on_scalars.h"\n'
        f'int main(void) {{ printf("%.17g %.17g", {", ".join(calls)}); }}\n'
    )
    subprocess.run(["cc", "main.c", "-lm"], cwd=tmp_path, check=True)
    found = list(map(float, subprocess.check_output([tmp_path / "a.out"]).split()))
    assert_allclose(found, [shapes.on_scalars.derivative("a", "c")(*point)[1], 0], atol=1e-15)
