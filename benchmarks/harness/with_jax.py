"""JAX's contenders."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, nn

from . import cpu_layers as layers
from .cells import Cell, Step, problem

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _focal(f: Array, y: Array) -> Array:
    """JAX has none, so this is built on its `log_sigmoid`, as libraries build it."""
    p = nn.sigmoid(f)
    miss = 1 - (p * y + (1 - p) * (1 - y))
    entropy = -y * nn.log_sigmoid(f) - (1 - y) * nn.log_sigmoid(-f)
    return (0.25 * y + 0.75 * (1 - y)) * miss**2 * entropy


def _cross_entropy(z: Array, label: Array) -> Array:
    return nn.logsumexp(z, axis=-1) - jnp.take_along_axis(z, label[:, None], axis=-1)[:, 0]


BUILT_IN: dict[str, Callable[..., Array]] = {
    "log": jnp.log,
    "sin": jnp.sin,
    "sinh": jnp.sinh,
    "tanh": jnp.tanh,
    "sigmoid": nn.sigmoid,
    "softplus": nn.softplus,
    "silu": nn.silu,
    "gelu": partial(nn.gelu, approximate=False),
    "gelu_tanh": partial(nn.gelu, approximate=True),
    "mish": nn.mish,
    "logaddexp": jnp.logaddexp,
    "focal": _focal,
    "softmax": nn.softmax,
    "softmax_cross_entropy": _cross_entropy,
    "layer_norm": lambda x, weight, bias: nn.standardize(x, epsilon=1e-5) * weight + bias,
}


def _rope(x: Array, c: Array, s: Array) -> Array:
    a, b = layers.halves(x)
    return jnp.concatenate([a * c - b * s, b * c + a * s], -1)


def _swiglu(a: Array, b: Array) -> Array:
    return nn.silu(a) * b


def _in_float32(function: Callable[..., Array]) -> Callable[..., Array]:
    """As libraries compute a norm or a loss, and as PyTorch does by itself."""

    def widened(*arrays: Array) -> Array:
        wide = (x.astype("float32") if x.dtype == jnp.bfloat16 else x for x in arrays)
        return function(*wide).astype(arrays[0].dtype)

    return widened


_ROWS: dict[str, Callable[..., Array]] = {
    "rms_norm": lambda x, w: w * x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + 1e-6),
    "layer_norm": BUILT_IN["layer_norm"],
    "layer_norm_on_axis_1": lambda x, w, b: (
        nn.standardize(x, 1) * w[:, None, None] + b[:, None, None]
    ),
    "cross_entropy": _cross_entropy,
    "capped_cross_entropy": lambda z, label: _cross_entropy(30 * jnp.tanh(z / 30), label),
}
LAYERS: dict[str, Callable[..., Array]] = {
    "mish": nn.mish,
    "swiglu": _swiglu,
    "swiglu_of_halves": lambda x: _swiglu(*layers.halves(x)),
    "dyt": _in_float32(lambda x, alpha, weight: weight * jnp.tanh(alpha * x)),
    "rope": _rope,
    **{name: _in_float32(function) for name, function in _ROWS.items()},
}


def jitted(cell: Cell, package: str) -> Step:
    op = BUILT_IN[cell.op]
    inputs, data, y_grad, grad_grads = problem(cell).converted(jnp.asarray)

    def value(inputs: Any, data: Any) -> Any:
        return op(*inputs, *data)

    def backward(inputs: Any, data: Any, y_grad: Any) -> Any:
        return jax.vjp(lambda *xs: op(*xs, *data), *inputs)[1](y_grad)

    def double_backward(inputs: Any, data: Any, y_grad: Any, grad_grads: Any) -> Any:
        return jax.vjp(lambda *xs: backward(xs, data, y_grad), *inputs)[1](grad_grads)

    first, second, third = map(jax.jit, (value, backward, double_backward))
    heads = tuple(grad_grads)
    return lambda: _finished(
        first(inputs, data), *second(inputs, data, y_grad), *third(inputs, data, y_grad, heads)
    )


def our_layer(cell: Cell, package: str) -> Step:
    return _layer(layers.generated(cell.op, import_module(f"{package}.jax_ops"), jnp), cell)


def layer(cell: Cell, package: str) -> Step:
    return _layer(LAYERS[cell.op], cell)


def _layer(op: Callable[..., Array], cell: Cell) -> Step:
    """All of the work is under one `jit`."""
    inputs, data, y_grad, _ = layers.problem(cell).converted(
        lambda x: jnp.asarray(x, cell.dtype if x.dtype.kind == "f" else None)
    )

    def step(data: Any, y_grad: Array, *inputs: Array) -> list[Array]:
        y, pull_back = jax.vjp(lambda *xs: op(*xs, *data), *inputs)
        return [y, *pull_back(y_grad)]

    def penalty(data: Any, *leaves: Array) -> list[Array]:
        x_grad, pull_back, y = jax.vjp(lambda *xs: step(data, *xs)[1::-1], *leaves, has_aux=True)
        return [y, *pull_back(x_grad)]

    run = jax.jit(step if cell.work == "step" else penalty)
    return lambda: _finished(*run(data, y_grad, *inputs))


def _finished(*results: Array) -> list[Array]:
    return [result.block_until_ready() for result in results]
