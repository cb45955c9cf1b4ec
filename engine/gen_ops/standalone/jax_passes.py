"""A row-wise op and each of its backward passes as a primitive, for the compiled kernels to run.

Where they cannot, and in forward mode, it is what JAX derives from the stable formula.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .jax import _LEAST_SIZE, _leniently, _library, _lowering_for_cpu
from .rule import _RULES


class _JaxPass(NamedTuple):
    """Pass k + 1 takes the operands of pass k and a head for each of its results, and gives the
    gradients of those operands. All of the arrays have the same number of axes."""

    name: str
    axis: int
    dtype: Any  # of the op's results
    counts: tuple[int, ...]  # of the operands of this pass's ancestors

    def moving(self, count: int) -> list[int]:
        """Those of `count` operands that have a gradient."""
        rule = _RULES[self.name]
        return [*range(len(rule.inputs)), *range(len(rule.variables), count)]

    def of_moving(self, operands: Sequence[Any]) -> tuple[Any, list[Any]]:
        """The pass as a function of those, and their values."""
        moving = self.moving(len(operands))

        def function(*arrays: Array) -> Any:
            given = dict(zip(moving, arrays, strict=True))
            return _pass_in_jax(*(given.get(i, x) for i, x in enumerate(operands)), step=self)

        return function, [operands[i] for i in moving]


@_leniently
def _pass_in_jax(*operands: Array, step: _JaxPass) -> list[Array]:
    if step.counts:
        count, before = step.counts[-1], step._replace(counts=step.counts[:-1])
        function, moving = before.of_moving(operands[:count])
        return list(jax.vjp(function, *moving)[1](list(operands[count:])))
    rule: Any = _RULES[step.name]
    working = jnp.promote_types(step.dtype, "float32")
    lined = [
        jnp.moveaxis(x if i in rule.labels else x.astype(working), step.axis, -1)
        for i, x in enumerate(operands)
    ]
    *batch, length = jnp.broadcast_shapes(*(x.shape for x in lined))
    results = zip(rule.run(0, lined, length, rule.per_row), rule.per_row[len(lined) :], strict=True)
    whole = (jnp.broadcast_to(y, (*batch, 1 if is_one else length)) for y, is_one in results)
    return [jnp.moveaxis(y, -1, step.axis).astype(step.dtype) for y in whole]


def _pass_types(*operands: Any, step: _JaxPass) -> list[Any]:
    if step.counts:
        return [operands[i] for i in step.moving(step.counts[-1])]
    rule: Any = _RULES[step.name]

    @_leniently
    def alike(*arrays: Array) -> list[Array]:
        whole = sum(arrays[1:], arrays[0]).astype(step.dtype)
        one = whole.sum(step.axis, keepdims=True)
        return [one if is_one else whole for is_one in rule.per_row[len(arrays) :]]

    return list(jax.make_jaxpr(alike)(*operands).out_avals)


@_leniently
def _pass_on_cpu(*operands: Array, step: _JaxPass) -> list[Array]:
    rule: Any = _RULES[step.name]
    size = math.prod(jnp.broadcast_shapes(*(x.shape for x in operands)))
    if size >= _LEAST_SIZE and (kernels := _library(step.name)):
        types = _pass_types(*map(jax.typeof, operands), step=step)
        working = jnp.promote_types(step.dtype, "float32")
        if found := kernels.rows(
            len(step.counts), operands, rule.labels, types, step.axis, working
        ):
            return list(found)
    return list(_pass_in_jax(*operands, step=step))


def _pass_jvp(operands: Any, tangents: Any, *, step: _JaxPass) -> tuple[Any, Any]:
    moved = (ad.instantiate_zeros(tangents[i]) for i in step.moving(len(operands)))
    results = _row_pass.bind(*operands, step=step)
    return results, _row_tangents.bind(*operands, *moved, step=step, count=len(operands))


def _tangents_in_jax(*arrays: Array, step: _JaxPass, count: int) -> list[Array]:
    return list(jax.jvp(*step.of_moving(arrays[:count]), list(arrays[count:]))[1])


def _tangents_jvp(arrays: Any, tangents: Any, *, step: _JaxPass, count: int) -> Any:
    moving = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, ad.Zero)]

    def function(*moved: Array) -> list[Array]:
        given = dict(zip(moving, moved, strict=True))
        return _tangents_in_jax(
            *(given.get(i, x) for i, x in enumerate(arrays)), step=step, count=count
        )

    return jax.jvp(function, [arrays[i] for i in moving], [tangents[i] for i in moving])


def _transposed(heads: Any, *arrays: Any, step: _JaxPass, count: int) -> list[Any]:
    after = step._replace(counts=(*step.counts, count))
    grads = _row_pass.bind(*arrays[:count], *map(ad.instantiate_zeros, heads), step=after)
    pairs = zip(arrays[count:], grads, strict=True)
    return [None] * count + [grad if ad.is_undefined_primal(x) else None for x, grad in pairs]


def _batched(primitive: Any, arrays: Any, dims: Any, *, step: _JaxPass, **rest: Any) -> Any:
    pairs = list(zip(arrays, dims, strict=True))
    # A gradient belongs to one example, even of an operand that they all share.
    size = next(x.shape[d] for x, d in pairs if d is not None) if step.counts or rest else 1
    mapped = [
        jnp.broadcast_to(x, (size, *x.shape)) if dim is None else jnp.moveaxis(x, dim, 0)
        for x, dim in pairs
    ]
    results = primitive.bind(*mapped, step=step._replace(axis=step.axis + 1), **rest)
    return results, [0] * len(results)


def _primitive(name: str, in_jax: Any, types: Any, jvp: Any) -> Primitive:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(in_jax)
    primitive.def_abstract_eval(types)
    ad.primitive_jvps[primitive] = jvp
    batching.primitive_batchers[primitive] = functools.partial(_batched, primitive)
    mlir.register_lowering(primitive, mlir.lower_fun(in_jax))
    return primitive


def _tangent_types(*arrays: Any, step: _JaxPass, count: int) -> list[Any]:
    return _pass_types(*arrays[:count], step=step)


_row_pass = _primitive("gen_ops_row_pass", _pass_in_jax, _pass_types, _pass_jvp)
_row_tangents = _primitive("gen_ops_row_tangents", _tangents_in_jax, _tangent_types, _tangents_jvp)
ad.primitive_transposes[_row_tangents] = _transposed
mlir.register_lowering(_row_pass, _lowering_for_cpu(_pass_in_jax, _pass_on_cpu), platform="cpu")
