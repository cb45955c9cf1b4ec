import functools
import itertools
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest

jax = pytest.importorskip("jax")
jnp = jax.numpy
POINTS = np.array([0.25, 0.5, 1.5])


def derivative(function, *positions):
    return functools.reduce(jax.grad, positions, function)


def assert_matches(got, exact, order):
    assert got.tolist() == pytest.approx([exact(x, order) for x in POINTS], rel=1e-12)


def test_grad_to_any_order_under_jit_and_vmap(jax_ops, known):
    name, exact = known
    for order in range(6):
        function = jax.vmap(derivative(getattr(jax_ops, name), *[0] * order))
        assert_matches(jax.jit(function)(POINTS), exact, order)


@pytest.mark.parametrize("order", [1, 2, 3])
def test_every_nesting_of_jacfwd_and_jacrev(jax_ops, known, order):
    name, exact = known
    for transforms in itertools.product([jax.jacfwd, jax.jacrev], repeat=order):
        function = getattr(jax_ops, name)
        for transform in transforms:
            function = transform(function)
        result = jax.jit(function)(POINTS) if order > 2 else function(POINTS)  # eager is slower
        assert_matches(np.asarray(result)[(range(3),) * (order + 1)], exact, order)


def test_scan(jax_ops, known):
    name, exact = known
    op = getattr(jax_ops, name)

    def carried(x):
        return jax.lax.scan(lambda carry, _: (op(carry), None), x, length=1)[0]

    def closed_over(x):  # JAX hoists this out of the loop, which can drop a custom rule
        return jax.lax.scan(lambda total, _: (total + op(x) / 2, None), 0.0, length=2)[0]

    for function, order in itertools.product([carried, closed_over], [1, 2, 3]):
        assert_matches(jax.vmap(derivative(function, *[0] * order))(POINTS), exact, order)


def test_checkpoint(jax_ops, known):
    name, exact = known
    function = jax.checkpoint(getattr(jax_ops, name))
    assert_matches(jax.vmap(derivative(function, 0, 0))(POINTS), exact, 2)


def test_check_grads_with_broadcasting_and_two_results(jax_ops):
    from jax.test_util import check_grads

    check_grads(jax_ops.polar, (POINTS[:2, None], POINTS), order=2)


def test_traced_params_and_integer_labels(jax_ops):
    def total(f, y, scale):
        return jax_ops.loss(f, y, scale=scale).sum()

    labels, p = np.array([0, 1, 1]), 1 / (1 + np.exp(-POINTS))
    np.testing.assert_allclose(jax.jit(jax.grad(total))(POINTS, labels, 3.0), 3 * (p - labels))
    hessian = jax.jit(jax.hessian(total))(POINTS, labels, 3.0)
    np.testing.assert_allclose(hessian, np.diag(3 * p * (1 - p)))


def test_mixed_partials_need_not_commute(jax_ops):
    cases = {(0,): 12, (1,): 12, (0, 0): 12, (1, 1): 4, (0, 0, 0): 6, (1, 0): 0, (1, 1, 0): 0}
    assert {wrt: derivative(jax_ops.frozen, *wrt)(2.0, 3.0) for wrt in cases} == cases


def test_past_the_order_nothing_leaks_and_nothing_is_silently_zero(jax_ops):
    third = jax.vmap(derivative(jax_ops.root_or_line, 0, 0, 0))
    assert third(np.array([-1.0, 4.0])).tolist() == pytest.approx([0, 3 / 256])
    assert jnp.isnan(derivative(jax_ops.root, 0, 0, 0)(-1.0))
    fourth = float(derivative(jax_ops.sinc, 0, 0, 0, 0)(0.0))
    assert math.isnan(fourth) or fourth == pytest.approx(1 / 5)
    assert derivative(jax_ops.square, 0, 0, 0, 0)(0.0) == 0


def test_differentiating_data_or_a_param_raises(jax_ops):
    attempts = [
        jax.grad(lambda y: jax_ops.loss(0.5, y)),
        jax.jacfwd(lambda scale: jax_ops.loss(0.5, 1, scale=scale)),
        jax.grad(jax.jit(lambda y: jax.grad(jax_ops.loss)(0.5, y))),
    ]
    for attempt in attempts:
        with pytest.raises(TypeError, match="declare it under `inputs`, or detach it"):
            attempt(1.0)
    detached = jax.grad(lambda f: jax_ops.loss(f, jax.lax.stop_gradient(f)))(1.0)
    assert detached == jax.grad(jax_ops.loss)(1.0, 1)


def test_bad_arguments_are_named(jax_ops):
    with pytest.raises(ValueError, match=r"loss: scale = -1.0 is outside \(0, inf\)"):
        jax.jit(lambda f: jax_ops.loss(f, 1, scale=-1))(0.5)
    with pytest.raises(TypeError, match="sine: x is complex"):
        jax_ops.sine(1j)


@pytest.mark.parametrize("x64", [False, True])
def test_the_inputs_decide_the_dtype(jax_ops, x64):
    with jax.enable_x64(x64):
        single, widest = jnp.float32(0.5), jnp.result_type(float)
        for order in range(4):
            function = derivative(
                functools.partial(jax_ops.loss, scale=np.float64(2)), *[0] * order
            )
            assert function(single, np.ones(())).dtype == jnp.float32
        assert jax_ops.spike(single).dtype == jax_ops.loss(0.5, single).dtype == jnp.float32
        assert jax_ops.sine(jnp.arange(2)).dtype == jax_ops.sine(2).dtype == widest


@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16])
def test_half_precision_is_rounded_once(jax_ops, dtype):
    f = jnp.linspace(-8, 8, 33, dtype=dtype)
    for function in (jax_ops.loss, jax.vmap(jax.grad(jax_ops.loss), (0, None))):
        assert function(f, 1).dtype == dtype
        assert (function(f, 1) == function(f.astype(jnp.float32), 1).astype(dtype)).all()


LARGE = np.tile(POINTS, 2000)


@pytest.fixture
def every_op_compiled(monkeypatch):
    monkeypatch.setattr("gen_ops.native.xla.LEAST_COST", 0)


def is_compiled(function, *arguments):
    return "gen_ops_v1" in jax.jit(function).lower(*arguments).as_text()


@pytest.mark.usefixtures("every_op_compiled")
def test_large_arrays_use_the_compiled_kernels(jax_ops, known):
    name, exact = known
    op = getattr(jax_ops, name)

    def in_a_loop(x):
        return jax.lax.scan(lambda total, _: (total + op(x).sum() / 2, None), 0.0, length=2)[0]

    def second(x):
        return jax.jvp(jax.grad(in_a_loop), (x,), (jnp.ones_like(x),))[1]

    for order, function in enumerate([op, jax.vmap(jax.grad(op)), second]):
        assert is_compiled(function, LARGE)
        assert not is_compiled(function, POINTS)
        assert_matches(function(LARGE)[-3:], exact, order)
    assert_matches(jax.export.export(jax.jit(op))(LARGE).call(LARGE)[-3:], exact, 0)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_compiled_kernels_broadcast_under_nested_vmap(jax_ops, numpy_ops, dtype):
    f, y, scales = LARGE.reshape(-1, 3).astype(dtype), np.array([[0], [1]]), np.array([1.0, 2.0])
    by_column = jax.vmap(lambda f, scale: jax_ops.loss(f, y, scale=scale), (1, None))
    function = jax.vmap(by_column, (None, 0))
    assert is_compiled(function, f, scales)
    expected = numpy_ops.loss(f.T[:, None], y, scale=scales[:, None, None, None])
    np.testing.assert_allclose(function(f, scales), expected, rtol=1e-6, strict=True)


@pytest.mark.usefixtures("every_op_compiled")
@pytest.mark.parametrize("transform", [jax.grad, jax.value_and_grad])
@pytest.mark.parametrize("argnums", [(0, 1), (1,)])
def test_a_value_and_its_slopes_share_a_pass(jax_ops, transform, argnums):
    function = jax.jit(transform(lambda r, t: jax_ops.polar(r, t)[1].sum(), argnums))
    r, t = LARGE, LARGE[::-1]
    calls = function.lower(r, t).compile().as_text().count('target="gen_ops_v1"')
    results = len(argnums) + (transform is jax.value_and_grad)
    assert calls == (1 if len(argnums) == 2 else results)
    slopes = [np.sin(t), r * np.cos(t)]
    wanted = [(r * np.sin(t)).sum(), *(slopes[i] for i in argnums)][-results:]
    for got, exact in zip(jax.tree.leaves(function(r, t)), wanted, strict=True):
        np.testing.assert_allclose(got, exact, rtol=1e-12)


def test_a_long_slow_path_takes_the_kernels_at_any_size():
    from gen_ops.ops import jax_ops

    x = np.ones(8, "float32")
    assert is_compiled(jax_ops.power, x, x)
    assert not is_compiled(jax_ops.swiglu, x, x)


def test_a_default_param_with_jit_disabled():
    from gen_ops.ops import jax_ops

    with jax.disable_jit():
        assert jax.grad(jax_ops.softplus)(0.0) == 0.5
        assert jax.grad(lambda x: jax_ops.rms_norm(x, 2.0)[0])(jnp.ones(2))[0] == pytest.approx(1)


def test_strict_promotion():
    from gen_ops.ops import jax_ops

    def loss(x, w, label):
        z = jax_ops.rms_norm(jax_ops.swiglu(x, w), w)
        return jax_ops.softmax_cross_entropy(jax_ops.softplus(z, beta=2), label).sum()

    arguments = jnp.arange(5000, dtype="float32").reshape(2, -1), jnp.ones(2500, "float32")
    run = functools.partial(jax.value_and_grad(loss, (0, 1)), *arguments, np.array([0, 2]))
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        found = run()
    jax.tree.map(np.testing.assert_array_equal, found, run())


def test_a_serialised_executable_loads_in_a_new_process(tmp_path):
    from gen_ops.ops import jax_ops
    from jax.experimental.serialize_executable import serialize

    x = np.zeros(5000, "float32")
    executable = jax.jit(jax.vmap(jax.grad(jax_ops.mish))).lower(x).compile()
    assert "gen_ops_v1" in executable.as_text()
    script = """
import pickle, sys, numpy as np, gen_ops.ops.jax_ops
from jax.experimental.serialize_executable import deserialize_and_load
print(*np.unique(deserialize_and_load(*pickle.load(sys.stdin.buffer))(np.zeros(5000, "float32"))))
"""
    stored = pickle.dumps(serialize(executable))
    output = subprocess.check_output([sys.executable, "-c", script], input=stored, cwd=tmp_path)
    assert float(output) == pytest.approx(0.6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_fence_keeps_the_rounding_of_a_step(dtype):
    from gen_ops.standalone.jax_maths import _keep

    tiny, odd = np.full(64, 1e-20, dtype), np.full(64, 1.1, dtype)
    with jax.enable_x64(True):
        assert (jax.jit(lambda x: _keep(1 + x) - 1)(tiny) == 0).all()
        assert (jax.jit(lambda x, square: _keep(x * x) - square)(odd, odd * odd) == 0).all()
        assert [jax.grad(_keep)(dtype(x)) for x in (-0.0, np.inf, np.nan)] == [1, 1, 1]
