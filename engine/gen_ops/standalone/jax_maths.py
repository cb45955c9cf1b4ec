"""The primitives that JAX or XLA lacks or gets wrong."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from .jax import _ARRAYS
from .maths import _SERIES, _horner, _Maths
from .rule import _is_float32


def _keep(x: Array) -> Array:
    """`x`, in a way that stops XLA from merging the step that made it with the next."""
    # On a GPU it drops a `reduce_precision` that changes nothing, and a barrier ends a fusion.
    return jnp.where(x != x, x + jnp.nan, x)  # the sum keeps the slope at 1


def _exp2(x: Array) -> Array:
    return jnp.power(2, x)  # XLA's is exp(x * log(2)), which is off by |x| roundings


def _log1p(x: Array) -> Array:
    if _is_float32(x):
        return jnp.log1p(x)
    # XLA's is 100 eps off near -0.41. This adds back what rounding 1 + x lost.
    rounded = _keep(1 + x)
    lost = (x - _keep(rounded - 1)) / rounded
    return jnp.log(rounded) + jnp.where(jnp.isfinite(lost), lost, 0)


def _tanh(x: Array) -> Array:
    # XLA's float64 tanh wavers where it should be all but 1.
    if _is_float32(x):
        return jnp.tanh(x)
    size = jnp.abs(x)
    return jnp.where(size > 10, jnp.copysign(1 - 2 * jnp.exp(-2 * size), x), jnp.tanh(x))


def _lgamma(x: Array) -> Array:
    # XLA's has no correct digits beside its zeros, so a small x steps to within 1/2 of 2.
    whole = jnp.round(x)
    t = _keep(x - whole)
    factors = [jnp.where((whole <= k) if k < 2 else (k < whole), t + k, 1) for k in range(-8, 8)]
    steps = jnp.log(jnp.abs(functools.reduce(jnp.multiply, factors)))
    near = t * _horner(_SERIES["lgamma"], t) + jnp.where(whole < 2, -steps, steps)
    return jnp.where(jnp.abs(x) < 8, near, special.gammaln(x))


_MATHS = _Maths(_ARRAYS, _log1p, _lgamma, special.i1e)
_sigmoid, _softplus, _atanh, _erfcx = _MATHS.sigmoid, _MATHS.softplus, _MATHS.atanh, _MATHS.erfcx
_cosh, _sinh, _gamma, _polygamma = _MATHS.cosh, _MATHS.sinh, _MATHS.gamma, _MATHS.polygamma


def _erfc(x: Array) -> Array:
    # XLA's rounds x*x inside an exponential, and so is off by that many roundings.
    size = jnp.clip(x, 2, 30)
    high = jnp.round(size * 64) / 64  # whose square is exact
    tail: Array = _keep(_erfcx(size) * jnp.exp((high - size) * (high + size)))
    return jnp.where(x > 3, tail * jnp.exp(-high * high), special.erfc(x))


def _rescued(unsafe: Array, value: Array, form: str, *variables: Array) -> Array:
    # Infinity marks the places, since XLA stores every array that a branch reads.
    value = jnp.where(jnp.broadcast_arrays(unsafe, *variables)[0], jnp.inf, value)

    def both() -> Array:
        return jnp.where(value == jnp.inf, _MATHS.scaled(value, form, *variables), value)

    # With the branches the other way round, XLA copies the array.
    rescued: Array = jax.lax.cond(~(value.sum() < jnp.inf), both, lambda: value)
    return rescued
