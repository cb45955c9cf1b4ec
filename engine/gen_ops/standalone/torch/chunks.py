"""The gradients of a tensor's chunks, written side by side.

The backward pass of `chunk` joins them with `cat`. Inductor drops a `cat` of what `split` has just
given, so a gate on the halves of one projection then costs no copy.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .arrays import _REGISTRY, _backend
from .compute import _Call, _compute


def _chunks_in(call: _Call, operands: Sequence[Tensor]) -> tuple[list[int], int] | None:
    """The outputs that are gradients of all the chunks of one tensor, in order, and their axis.

    A wrong guess changes nothing but the strides of those gradients.
    """
    is_first = not (call.step.parent and call.step.parent.parent)
    found = {k: operands[i] for k, i in enumerate(call.step.wanted) if is_first}
    for first in found.values():
        group = [k for k, x in found.items() if _have_one_layout(x, first)]
        for axis in range(1, first.ndim if group[1:] else 0):
            width = first.shape[axis] * first.stride(axis)
            if not _surely(first.stride(axis - 1) == len(group) * width):
                continue
            places = [found[k].storage_offset() for k in group]
            order = [sum(_surely(other < place) for other in places) for place in places]
            if sorted(order) == list(range(len(group))):
                return [group[order.index(k)] for k in range(len(group))], axis
    return None


def _surely(condition: Any) -> bool:
    """Of sizes that may be symbols, with no new guard on the graph."""
    return torch.fx.experimental.symbolic_shapes.statically_known_true(condition)


def _have_one_layout(x: Tensor, y: Tensor) -> bool:
    pairs = zip((*x.shape, *x.stride()), (*y.shape, *y.stride()), strict=False)
    return (x.dtype, x.ndim) == (y.dtype, y.ndim) and all(_surely(a == b) for a, b in pairs)


class _Joined:
    """An operator for compiled graphs alone, once autograd has had its turn. Its first result
    holds the outputs in `group`, and the other outputs follow."""

    def define(self, build: str, ops: dict[str, Any]) -> None:
        if not hasattr(torch.ops.gen_ops, name := f"joined_{build}"):
            schema = "(Tensor[] operands, str op, str path, int[] axes, ScalarType? dtype, "
            schema += "int[] group, int along) -> Tensor[]"
            _REGISTRY.define(name + schema, tags=[torch.Tag.pt2_compliant_tag])
            kernel = functools.partial(self._results, ops)
            _REGISTRY.impl(name, functools.partial(kernel, True), "CompositeExplicitAutograd")
            fake = functools.partial(kernel, False)
            torch.library.register_fake(f"gen_ops::{name}", fake, lib=_REGISTRY)
        self._operator = getattr(torch.ops.gen_ops, name).default

    @staticmethod
    def _results(ops: dict[str, Any], computes: bool, *args: Any) -> list[Tensor]:
        operands, name, path, axes, dtype, group, along = args
        call = _Call(ops[name], ops[name].value.at(path), tuple(axes), dtype, _backend())
        likes = [operands[i] for i in call.step.wanted]
        shape = [*likes[group[0]].shape]
        shape[along] *= len(group)
        whole = likes[group[0]].new_empty(shape)
        chunks = dict(zip(group, whole.tensor_split(len(group), along), strict=True))
        others = {k: torch.empty_like(x) for k, x in enumerate(likes) if k not in chunks}
        if computes:
            _compute(call, operands, [(chunks | others)[k] for k in range(len(likes))])
        return [whole, *others.values()]

    def __call__(
        self, call: _Call, operands: Sequence[Tensor], group: list[int], along: int
    ) -> list[Tensor]:
        step, wanted = call.step, call.step.wanted
        where = step.rule.name, step.path, call.axes, call.dtype
        whole, *others = self._operator(operands, *where, group, along)
        sizes = [operands[wanted[k]].shape[along] for k in group]
        chunks = whole.split_with_sizes(sizes, along)
        return [chunks[group.index(k)] if k in group else others.pop(0) for k in range(len(wanted))]


_joined = _Joined()
