"""JAX's contenders."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, nn

from .cells import Cell, Step, problem

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _focal(f: Array, y: Array) -> Array:
    """JAX has none, so this is built on its `log_sigmoid`, as libraries build it."""
    p = nn.sigmoid(f)
    miss = 1 - (p * y + (1 - p) * (1 - y))
    entropy = -y * nn.log_sigmoid(f) - (1 - y) * nn.log_sigmoid(-f)
    return (0.25 * y + 0.75 * (1 - y)) * miss**2 * entropy


def _typed_focal(f: Array, y: Array) -> Array:
    p = 1 / (1 + jnp.exp(-f))
    pt = y * p + (1 - y) * (1 - p)
    return -(0.25 * y + 0.75 * (1 - y)) * (1 - pt) ** 2 * jnp.log(pt)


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
TYPED: dict[str, Callable[..., Array]] = {
    "mish": lambda x: x * jnp.tanh(jnp.log(1 + jnp.exp(x))),
    "focal": _typed_focal,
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


def binding(cell: Cell, package: str) -> Step:
    return _training(getattr(import_module(f"{package}.jax_ops"), cell.op), cell)


def typed(cell: Cell, package: str) -> Step:
    return _training(TYPED[cell.op], cell)


def _training(op: Callable[..., Array], cell: Cell) -> Step:
    """Forward plus backward, under one `jit`."""
    inputs, data, y_grad, _ = problem(cell).converted(jnp.asarray)

    @jax.jit
    def both(inputs: Any, data: Any, y_grad: Any) -> list[Array]:
        y, pullback = jax.vjp(lambda *xs: op(*xs, *data), *inputs)
        return [y, *pullback(y_grad)]

    return lambda: _finished(*both(inputs, data, y_grad))


def _finished(*results: Array) -> list[Array]:
    return [result.block_until_ready() for result in results]
