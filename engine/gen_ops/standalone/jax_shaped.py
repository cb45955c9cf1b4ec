"""Ops with small fixed shapes on JAX arrays. Each derivative of a sweep is another sweep."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .jax import _check_params, _leniently, _library, _prepare
from .shaped import _ShapedRule, _Sweep


@_leniently
def _swept(*operands: Array, sweep: _Sweep) -> list[Array]:
    return sweep.evaluate(operands, sweep.batch(operands, jnp.broadcast_shapes))


def _swept_on_cpu(*operands: Array, sweep: _Sweep) -> list[Array]:
    batch = sweep.batch(operands)
    # At any size, since XLA takes seconds to compile a second derivative by entry.
    kernels = 0 not in batch and _library(sweep.rule.name)
    found = kernels and sweep.natively(operands, functools.partial(kernels.shaped, batch))
    return found or _swept(*operands, sweep=sweep)


def _lower_sweep_for_cpu(context: Any, *operands: Any, sweep: _Sweep) -> Any:
    is_exported = context.module_context.lowering_parameters.for_export
    return mlir.lower_fun(_swept if is_exported else _swept_on_cpu)(context, *operands, sweep=sweep)


@_leniently
def _sweep_types(*operands: Any, sweep: _Sweep) -> list[Any]:
    """They have the sharding of the operands' sum."""

    def outputs(*arrays: Array) -> list[Array]:
        pairs = zip(arrays, sweep.cores, strict=True)
        first, *others = (x[(..., *[0] * len(core))] for x, core in pairs)
        total = sum(others, first)
        cores = sweep.output_cores
        return [total[(..., *[None] * len(c))] + jnp.zeros(c, total.dtype) for c in cores]

    return list(jax.make_jaxpr(outputs)(*operands).out_avals)


def _sweep_batch(operands: Any, dims: Any, *, sweep: _Sweep) -> tuple[list[Array], list[int]]:
    each = list(zip(operands, dims, sweep.cores, strict=True))
    rank = max(x.ndim - (dim is not None) - len(core) for x, dim, core in each)
    moved = [
        x
        if dim is None
        else jnp.expand_dims(jnp.moveaxis(x, dim, 0), range(1, 2 + rank + len(core) - x.ndim))
        for x, dim, core in each
    ]
    return _sweep.bind(*moved, sweep=sweep), [0] * len(sweep.outputs)


def _sweep_jvp(operands: Any, tangents: Any, *, sweep: _Sweep) -> Any:
    given = tuple(i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero))
    for i in given:
        if i not in sweep.moving:
            raise sweep.rule.no_gradient(i)
    slopes = _sweep.bind(*operands, *(tangents[i] for i in given), sweep=sweep.after(given, ()))
    return _sweep.bind(*operands, sweep=sweep), slopes


def _sweep_transpose(y_grads: Any, *operands: Any, sweep: _Sweep) -> list[Array | None]:
    given = tuple(i for i, y_grad in enumerate(y_grads) if not isinstance(y_grad, ad.Zero))
    unknown = [i for i, x in enumerate(operands) if ad.is_undefined_primal(x)]
    grads: list[Array | None] = [None] * len(operands)
    if not given:
        return grads
    known = [jnp.zeros_like(x.aval) if i in unknown else x for i, x in enumerate(operands)]
    wanted, count = tuple(unknown), len(operands) - len(sweep.given)
    if sweep.parent and not sweep.wanted and unknown[0] >= count:
        known, wanted = known[:count], tuple(sweep.given[i - count] for i in unknown)
        sweep = sweep.parent
    heads = [y_grads[i] for i in given]
    results = _sweep.bind(*known, *heads, sweep=sweep.after(given, wanted))
    for i, grad in zip(unknown, results, strict=True):
        shape = operands[i].aval.shape
        padded = (1,) * (grad.ndim - len(shape)) + shape
        grads[i] = grad.sum([k for k, size in enumerate(padded) if size == 1]).reshape(shape)
    return grads


_sweep = Primitive("gen_ops_sweep")
_sweep.multiple_results = True
_sweep.def_impl(_swept)
_sweep.def_abstract_eval(_sweep_types)
ad.primitive_jvps[_sweep] = _sweep_jvp
ad.primitive_transposes[_sweep] = _sweep_transpose
batching.primitive_batchers[_sweep] = _sweep_batch
mlir.register_lowering(_sweep, mlir.lower_fun(_swept))
mlir.register_lowering(_sweep, _lower_sweep_for_cpu, platform="cpu")


@functools.partial(jax.jit, static_argnums=0)
@_leniently
def _shaped_results(rule: _ShapedRule, *arrays: Array) -> Sequence[Array]:
    variables, dtype = _prepare(rule, arrays)
    rule.lay_out([x.shape for x in variables])
    return tuple(result.astype(dtype) for result in _sweep.bind(*variables, sweep=rule.value))


def _apply_shaped(rule: _ShapedRule, *arguments: Any) -> Any:
    _check_params(rule, arguments)
    results = _shaped_results(rule, *(jnp.asarray(x) if type(x) is list else x for x in arguments))
    return results if rule.returns_tuple else results[0]
