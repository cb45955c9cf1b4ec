"""Row-wise ops on JAX arrays."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .compiled import _has_sources
from .jax import _batch_first, _check_params, _leniently, _prepare
from .jax_passes import _JaxPass, _row_pass
from .layout import _axes_of, _Axis, _Layout
from .rows import _RowRule
from .rule import _Rule


def _declared(*operands: Any) -> Any:
    """The first operand, whose differential is the sum of slope * dx over the pairs that follow."""
    dtype = jnp.result_type(*operands)
    return _declare.bind(*jnp.broadcast_arrays(*(jnp.asarray(x, dtype) for x in operands)))


def _declared_jvp(operands: Any, tangents: Any) -> tuple[Array, Array]:
    value = _declare.bind(*operands)
    pairs = zip(tangents[1::2], operands[2::2], strict=True)
    terms = (dx * slope for dx, slope in pairs if not isinstance(dx, ad.Zero))
    return value, sum(terms, jnp.zeros_like(value))


def _declared_batch(operands: Any, dims: Any) -> tuple[Array, int]:
    return _declared(*_batch_first(operands, dims)), 0


def _first(value: Any, *_: Any) -> Any:
    return value


# A primitive for the same reason as `_partials`.
_declare = Primitive("gen_ops_declared")
_declare.def_impl(_first)
_declare.def_abstract_eval(_first)
ad.primitive_jvps[_declare] = _declared_jvp
batching.primitive_batchers[_declare] = _declared_batch
mlir.register_lowering(_declare, mlir.lower_fun(_first, multiple_results=False))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _fixed(rule: _Rule, position: int, x: Array) -> Array:
    return x


@_fixed.defjvp
def _fixed_jvp(rule: _Rule, position: int, primals: Any, tangents: Any) -> Any:
    raise rule.no_gradient(position)


def _lined_up(rule: _RowRule, layout: _Layout, arguments: Any, position: int) -> Array:
    array = jnp.asarray(arguments[position])
    if position in rule.labels:
        if not jnp.issubdtype(array.dtype, jnp.integer) and array.size:
            raise rule.not_integers(position, array.dtype)
        array = array.astype(int)
    lined: Array = layout.line_up(jnp, position, array)
    return lined


def _through_passes(
    rule: _RowRule, layout: _Layout, dtype: Any, arguments: Any, operands: Any
) -> list[Array]:
    """The kernels read 16 bits and a middle axis as they lie. XLA drops a move and its undoing."""
    ndim = len(layout.shape)
    axis, given = ndim - 1 if layout.axes[1:] else layout.axes[0], []
    for i, (argument, x) in enumerate(zip(arguments, operands, strict=True)):
        if x.dtype == "float32" and getattr(argument, "dtype", None) in (jnp.bfloat16, jnp.float16):
            x = _lined_up(rule, layout, arguments, i)
            x = x if i < len(rule.inputs) else _fixed(rule, i, x)
        given.append(jnp.moveaxis(jnp.expand_dims(x, range(ndim - x.ndim)), -1, axis))
    results = _row_pass.bind(*given, step=_JaxPass(rule.name, axis, dtype, ()))
    return [jnp.moveaxis(y, axis, -1) for y in results]


@functools.partial(jax.jit, static_argnums=(0, 1))
@_leniently
def _row_results(rule: _RowRule, axes: tuple[int, ...], *arguments: Any) -> tuple[Array, ...]:
    # A mask stands in for each label, since it asks for no dtype.
    numbers = [jnp.array(False) if i in rule.labels else a for i, a in enumerate(arguments)]
    arrays, dtype = _prepare(rule, numbers)
    for i in range(len(rule.inputs), len(arrays)):
        arrays[i] = jnp.asarray(arguments[i]) if i in rule.labels else _fixed(rule, i, arrays[i])
    layout = rule.lay_out([array.shape for array in arrays], axes)
    operands = [_lined_up(rule, layout, arrays, i) for i in range(len(arrays))]
    *batch, length = layout.shape
    # The kernels cannot be split between devices.
    if _has_sources() and jax.default_backend() == "cpu" and jax.device_count() == 1:
        results = _through_passes(rule, layout, dtype, arguments, operands)
    else:
        results = rule.run(0, operands, length, rule.per_row)
    for i in rule.labels:
        # Traced code cannot raise, so such a row is NaN, and so are its gradients.
        misses = rule.misses(i, lambda k: jax.lax.stop_gradient(operands[k]), length)
        results = [r * jnp.where(misses, jnp.nan, 1).astype(arrays[0].dtype) for r in results]
    return tuple(
        layout.put_back(
            jnp, i, jnp.broadcast_to(r, (*batch, 1 if rule.per_row[i] else length))
        ).astype(dtype)
        for i, r in enumerate(results, len(arrays))
    )


@_leniently
def _check_labels(rule: _RowRule, axes: tuple[int, ...], arguments: Any) -> None:
    """Raises where no traced value decides it."""
    layout = rule.lay_out(list(map(jnp.shape, arguments)), axes)

    def operand(position: int) -> Any:
        if position in rule.labels:  # on the host, and before JAX narrows it to 32 bits
            return layout.line_up(np, position, np.asarray(arguments[position]))
        return jax.lax.stop_gradient(_lined_up(rule, layout, arguments, position))

    undecided = jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError
    with jax.ensure_compile_time_eval(), contextlib.suppress(*undecided):
        rule.check_labels(operand, layout.shape[-1])


def _apply_rows(rule: _RowRule, axis: _Axis, *arguments: Any) -> tuple[Array, ...]:
    _check_params(rule, arguments)
    axes = _axes_of(rule.name, axis)
    results = _row_results(rule, axes, *arguments)
    if any(not isinstance(arguments[i], jax.core.Tracer) for i in rule.labels):
        _check_labels(rule, axes, arguments)
    return tuple(results)
