"""Elementwise ops on JAX arrays."""

from __future__ import annotations

import contextlib
import functools
import importlib
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .compiled import _FILES, _has_sources, _load
from .rule import _RULES, _Arrays, _Rule, _Wrt

_LEAST_SIZE = 2**12  # on a smaller array, XLA gains more by fusing the steps with their neighbours
_SLOW_TO_COMPILE: set[_Rule] = set()  # these take the kernels at any size; the file fills it in


def _library(name: str) -> Any:
    return _load("xla", name)


# A stored executable calls kernels that nothing in this process has lowered.
with contextlib.suppress(ImportError, AttributeError):  # from an older gen-ops
    if _has_sources() and _FILES.has_c:
        importlib.import_module("gen_ops.native.xla").serve(_library)


def _widen(x: Array) -> Array:
    return x.astype(float)


def _row_sum(x: Array) -> Array:
    return jnp.sum(x, -1, keepdims=True)


def _row_max(x: Array) -> Array:
    # XLA's maximum of a long row can overlook a NaN, and its compiled gradient always does.
    spoilt = jnp.where(jnp.isnan(x).any(-1, keepdims=True), jnp.nan, 1).astype(x.dtype)
    return jnp.max(x * spoilt, -1, keepdims=True, initial=-jnp.inf) * spoilt


_ARRAYS = _Arrays(
    jnp,
    _widen,
    constant=lambda like, number: jnp.asarray(number, like.dtype),
    astype=lambda x, dtype: x.astype(dtype),
    places=lambda _, length: jnp.arange(length),
    row_sum=_row_sum,
    row_max=_row_max,
)


def _leniently(function: Any) -> Any:
    """An op has its own rules for ranks and dtypes, which a strict setting must not refuse."""

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
            return function(*args, **kwargs)

    return run


@_leniently
def _in_jax(*variables: Array, name: str, index: int, wrts: Sequence[_Wrt]) -> list[Array]:
    shape = jnp.broadcast_shapes(*(variable.shape for variable in variables))
    partials = (_RULES[name].partial(index, wrt, variables) for wrt in wrts)
    return [jnp.broadcast_to(partial, shape).astype(variables[0].dtype) for partial in partials]


def _on_cpu(*variables: Array, name: str, index: int, wrts: Sequence[_Wrt]) -> list[Array]:
    size = math.prod(jnp.broadcast_shapes(*(variable.shape for variable in variables)))
    found: dict[_Wrt, Array] = {}
    rule = _RULES[name]
    if (size >= _LEAST_SIZE or (size and rule in _SLOW_TO_COMPILE)) and (kernels := _library(name)):
        generated = [wrt for wrt in wrts if wrt in rule.results[index].kernels]
        found = kernels.partials(index, len(rule.inputs), generated, variables)
    rest = [wrt for wrt in wrts if wrt not in found]
    found.update(zip(rest, _in_jax(*variables, name=name, index=index, wrts=rest), strict=True))
    return [found[wrt] for wrt in wrts]


def _lowering_for_cpu(in_jax: Any, on_cpu: Any) -> Any:
    def lower(context: Any, *operands: Any, **key: Any) -> Any:
        # An exported program may run with no Python, and so with no compiled kernels.
        function = in_jax if context.module_context.lowering_parameters.for_export else on_cpu
        return mlir.lower_fun(function)(context, *operands, **key)

    return lower


@_leniently
def _types_of(*variables: Any, wrts: Sequence[_Wrt], **_: Any) -> list[Any]:
    """Each is that of the variables' sum: its shape, dtype and sharding."""
    total = jax.make_jaxpr(lambda *arrays: sum(arrays[1:], arrays[0]))(*variables)
    return [total.out_avals[0]] * len(wrts)


def _batch_first(variables: Any, dims: Any) -> list[Array]:
    """With the mapped axis in front, where the arrays broadcast together."""
    pairs = list(zip(variables, dims, strict=True))
    rank = max(x.ndim - (dim is not None) for x, dim in pairs)
    return [
        x if dim is None else jnp.expand_dims(jnp.moveaxis(x, dim, 0), range(1, 2 + rank - x.ndim))
        for x, dim in pairs
    ]


def _batch(variables: Any, dims: Any, **key: Any) -> tuple[list[Array], list[int]]:
    results = _partials.bind(*_batch_first(variables, dims), **key)
    return results, [0] * len(results)


@_leniently
def _jvp(variables: Any, tangents: Any, *, name: str, index: int, wrts: Sequence[_Wrt]) -> Any:
    """The slopes are partials again, so this is the rule for every op and order."""
    rule = _RULES[name]
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]
    for i in moving:
        if i >= len(rule.inputs):
            raise rule.no_gradient(i)
    slopes = {(wrt, i): rule.canonical(index, (*wrt, i)) for wrt in wrts for i in moving}
    needed = tuple(dict.fromkeys([*wrts, *slopes.values()]))
    results = _partials.bind(*variables, name=name, index=index, wrts=needed)
    found = dict(zip(needed, results, strict=True))
    terms = [[tangents[i] * found[slopes[wrt, i]] for i in moving] for wrt in wrts]
    return [found[wrt] for wrt in wrts], [sum(rest, first) for first, *rest in terms]


# A primitive, because `scan` drops a `custom_jvp` rule once it has used it: a second derivative
# would then come from differentiating the kernel. Its partials can share a pass.
_partials = Primitive("gen_ops_partials")
_partials.multiple_results = True
_partials.def_impl(_in_jax)
_partials.def_abstract_eval(_types_of)
ad.primitive_jvps[_partials] = _jvp
batching.primitive_batchers[_partials] = _batch
mlir.register_lowering(_partials, mlir.lower_fun(_in_jax))
mlir.register_lowering(_partials, _lowering_for_cpu(_in_jax, _on_cpu), platform="cpu")


def _dtypes(arrays: Sequence[Array]) -> list[Any]:
    """What each array asks for. Python numbers and masks follow the others."""
    dtypes = [x.dtype for x in arrays if not jax.typeof(x).weak_type and x.dtype != bool]
    return [d if jnp.issubdtype(d, jnp.floating) else jnp.result_type(float) for d in dtypes]


def _prepare(rule: _Rule, arguments: Sequence[Any]) -> tuple[list[Array], Any]:
    """The arrays in the dtype to compute in, and the dtype to return."""
    arrays = list(map(jnp.asarray, arguments))  # which `jit` has done, unless it is disabled
    for name, array in zip(rule.variables, arrays, strict=True):
        if jnp.iscomplexobj(array):
            raise TypeError(f"{rule.name}: {name} is {array.dtype}, not a real type")
    dtype = jnp.result_type(*(_dtypes(arrays[: len(rule.inputs)]) or _dtypes(arrays)), float)
    working = "float64" if dtype.itemsize == 8 else "float32"
    return [array.astype(working) for array in arrays], dtype


def _check_params(rule: _Rule, arguments: Sequence[Any]) -> None:
    for name, argument in zip(rule.variables, arguments, strict=True):
        is_known = not isinstance(argument, jax.core.Tracer)
        if name in rule.domains and is_known and jnp.ndim(argument) == 0:
            rule.check_domain(name, float(argument))


@functools.partial(jax.jit, static_argnums=0)
@_leniently
def _results(rule: _Rule, *arrays: Array) -> tuple[Array, ...]:
    variables, dtype = _prepare(rule, arrays)
    return tuple(
        _partials.bind(*variables, name=rule.name, index=index, wrts=((),))[0].astype(dtype)
        for index in range(len(rule.results))
    )


def _apply_all(rule: _Rule, *arguments: Any) -> tuple[Any, ...]:
    _check_params(rule, arguments)
    return tuple(_results(rule, *arguments))


def _apply(rule: _Rule, *arguments: Any) -> Array:
    result: Array = _apply_all(rule, *arguments)[0]
    return result
