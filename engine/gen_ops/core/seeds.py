"""Where a backward walk starts: the heads, each with its checked head gradient."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from .arrays import Array, filled
from .graph import Node, set_recording
from .tensor import Operand, Tensor, wrap

Tensors: TypeAlias = Tensor | Sequence[Tensor]
HeadGrads: TypeAlias = "Operand | Sequence[Operand | None] | None"
LISTS = (list, tuple)


def seeded(
    heads: Any, head_grads: Any, create_graph: bool
) -> tuple[dict[Node, Tensor], list[Array]]:
    """The gradient of each head that depends on something, and the caller's arrays among them."""
    if type(heads) is Tensor and type(head_grads) is Tensor:
        heads, head_grads = (heads,), (head_grads,)
    elif not (type(heads) is type(head_grads) is list and len(heads) == len(head_grads)):
        heads, head_grads = _paired(heads, head_grads)
    seeds: dict[Node, Tensor] = {}
    borrowed = []
    position = 0  # `zip` or `enumerate` would cost as much as the checks
    for head in heads:
        if not isinstance(head, Tensor):
            raise not_tensors("heads", head)
        node, seed = head._node, head_grads[position]
        if node is None and head._history != "recorded":
            raise RuntimeError(
                f"head {position} was not recorded: compute it inside `with autograd.record():` "
                "after attach_grad(), and if it comes from a gradient, take that gradient with "
                "create_graph=True"
            )
        position += 1
        if seed is None:
            seed = wrap(filled(1, head.shape, head.dtype))
        elif not isinstance(seed, Tensor):
            if is_borrowed := isinstance(seed, np.ndarray) and not create_graph:
                borrowed.append(seed)
            seed = Tensor(seed, head.dtype, copy=not is_borrowed)
        if seed._data.shape != (node.shape if node else head.shape):
            raise ValueError(
                f"a head gradient has shape {seed.shape} but its head has shape {head.shape}: give "
                "it the head's shape, or leave it out for ones"
            )
        if node is None:
            continue
        if node in seeds or seed._data.dtype is not node.dtype:
            with set_recording(create_graph):
                seed = seed if seed.dtype == node.dtype else seed.astype(node.dtype)
                seed = seeds[node] + seed if node in seeds else seed
        seeds[node] = seed
    return seeds, borrowed


def not_tensors(what: str, given: object) -> TypeError:
    return TypeError(f"{what} must be a Tensor or a list of them, not {type(given).__name__}")


def _paired(heads: Any, head_grads: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    listed = heads if isinstance(heads, LISTS) else (heads,)
    if head_grads is None:
        return listed, [None] * len(listed)
    if not isinstance(head_grads, LISTS) or (
        listed is not heads and not _holds_one_gradient(head_grads)
    ):
        head_grads = [head_grads]
    if len(head_grads) != len(listed):
        raise ValueError(
            f"there are {len(listed)} heads and {len(head_grads)} head gradients: pass one for "
            "each head, with None for ones"
        )
    return listed, head_grads


def _holds_one_gradient(items: Sequence[Any]) -> bool:
    """Tells `[gradient]` from a gradient typed as a list of numbers."""
    return len(items) == 1 and (items[0] is None or isinstance(items[0], Tensor | np.ndarray))
