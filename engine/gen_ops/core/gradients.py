"""`grad` and `backward`: checking what was asked, starting the walk and handing out its results."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from contextlib import ContextDecorator
from typing import Any, TypeAlias

import numpy as np

from .arrays import filled
from .graph import Gradients, Node, recording, serials
from .tensor import Operand, Tensor
from .trace import wrap
from .walk import ancestry, walk

Tensors: TypeAlias = Tensor | Sequence[Tensor]
HeadGrads: TypeAlias = "Operand | Sequence[Operand | None] | None"
_LISTS = (list, tuple)


class set_recording(ContextDecorator):
    """A class, since `contextmanager` costs as much as an op on a small array."""

    def __init__(self, state: bool) -> None:
        self._state = state

    def __enter__(self) -> None:
        self._token = recording.set(self._state)

    def __exit__(self, *_: object) -> None:
        recording.reset(self._token)

    def _recreate_cm(self) -> set_recording:
        """Each call of a decorated function needs its own token."""
        return set_recording(self._state)


def grad(
    heads: Tensors,
    variables: Tensors,
    head_grads: HeadGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> list[Tensor]:
    """The gradient of `heads` for each of `variables`. It leaves every `.grad` alone.

    A missing head gradient is ones. With `create_graph` the results can be differentiated in turn.
    The graph is freed unless `retain_graph` is true, which by default follows `create_graph`.
    """
    seeds = _seeds(heads, head_grads, create_graph)
    targets: list[Node] = []
    oldest = math.inf
    for variable in _listed(variables, "variables"):
        if (target := variable._node) is None:
            raise RuntimeError(
                f"variable {len(targets)} was not recorded: call attach_grad() on it, then compute "
                "the heads inside `with autograd.record():`"
            )
        targets.append(target)
        if target.serial < oldest:
            oldest = target.serial
    nodes = ancestry(seeds, oldest)
    for target in targets:
        if target.attachment and target.attachment.late and _is_newer(target, nodes):
            raise RuntimeError(
                f"variable {targets.index(target)} was not recorded, since attach_grad() came "
                "after its use: attach it first, then record the computation again"
            )
    return _propagate(seeds, nodes, targets, head_grads, retain_graph, create_graph)


def backward(
    heads: Tensors,
    head_grads: HeadGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Fill `.grad` of every attached Tensor that `heads` depend on. Arguments are as for `grad`."""
    seeds = _seeds(heads, head_grads, create_graph)
    nodes = ancestry(seeds)
    attached = {
        node: (tensor, node.attachment.adds)
        for node in nodes
        if node.attachment and (tensor := node.attachment.tensor()) is not None
    }
    results = _propagate(seeds, nodes, list(attached), head_grads, retain_graph, create_graph)
    with set_recording(create_graph):
        for (tensor, adds), result in zip(attached.values(), results, strict=True):
            tensor._grad = tensor._grad + result if adds and tensor._grad is not None else result


def _listed(tensors: Any, what: str) -> Sequence[Tensor]:
    listed = tensors if isinstance(tensors, _LISTS) else (tensors,)
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"{what} must be a Tensor or a list of them, not {type(tensor).__name__}"
            )
    return listed


def _is_newer(node: Node, ancestry: Sequence[Node]) -> bool:
    return not ancestry or ancestry[-1].serial < node.serial


def _seeds(heads: Tensors, head_grads: Any, create_graph: bool) -> dict[Node, Tensor]:
    """The head gradient of each head that depends on something."""
    listed = _listed(heads, "heads")
    if head_grads is None:
        head_grads = [None] * len(listed)
    elif not isinstance(head_grads, _LISTS) or (
        listed is not heads and not _holds_one_gradient(head_grads)
    ):
        head_grads = [head_grads]
    if len(head_grads) != len(listed):
        raise ValueError(
            f"there are {len(listed)} heads and {len(head_grads)} head gradients: pass one for "
            "each head, with None for ones"
        )
    seeds: dict[Node, Tensor] = {}
    for position, head in enumerate(listed):
        node = head._node
        if node is None and head._history != "recorded":
            raise RuntimeError(
                f"head {position} was not recorded: compute it inside `with autograd.record():` "
                "after attach_grad(), and if it comes from a gradient, take that gradient with "
                "create_graph=True"
            )
        seed = _seed(head, head_grads[position], create_graph)
        if node is None:
            continue
        if node in seeds or seed._data.dtype is not node.dtype:
            with set_recording(create_graph):
                seed = seed if seed.dtype == node.dtype else seed.astype(node.dtype)
                seed = seeds[node] + seed if node in seeds else seed
        seeds[node] = seed
    return seeds


def _holds_one_gradient(items: Sequence[Any]) -> bool:
    """Tells `[gradient]` from a gradient typed as a list of numbers."""
    return len(items) == 1 and (items[0] is None or isinstance(items[0], Tensor | np.ndarray))


def _seed(head: Tensor, given: Operand | None, create_graph: bool) -> Tensor:
    if given is None:
        return wrap(filled(1, head.shape, head.dtype))
    if isinstance(given, Tensor):
        seed = given
    else:
        seed = Tensor(given, head.dtype, copy=create_graph or not isinstance(given, np.ndarray))
    if seed._data.shape != head._data.shape:
        raise ValueError(
            f"a head gradient has shape {seed.shape} but its head has shape {head.shape}: give it "
            "the head's shape, or leave it out for ones"
        )
    return seed


def _propagate(
    grads: dict[Node, Tensor],
    nodes: Sequence[Node],
    targets: Sequence[Node],
    head_grads: object,
    retain_graph: bool | None,
    create_graph: bool,
) -> list[Tensor]:
    start, token = next(serials), recording.set(create_graph)
    try:
        walk(nodes, grads, set(targets), create_graph if retain_graph is None else retain_graph)
    finally:
        recording.reset(token)
    results = []
    for target in targets:
        result = grads[target] if target in grads else wrap(filled(0, target.shape, target.dtype))
        node = result._node
        if not create_graph:
            result = wrap(_apart_from(result._data, head_grads), None, "cut")
        elif len(targets) == 1 and node and node.serial > start and target in node.parents:
            result = wrap(result._data, node)  # it is nobody else's, and leads to its variable
        else:
            result = _tied(result, target)
        results.append(result)
    return results


def _apart_from(data: Any, head_grads: object) -> Any:
    """A head gradient is used with no copy, and can pass through the walk unchanged."""
    for given in head_grads if isinstance(head_grads, _LISTS) else (head_grads,):
        if type(given) is not Tensor and _is_view(data, given):
            return data.copy()
    return data


def _is_view(data: Any, given: object) -> bool:
    return isinstance(given, np.ndarray) and np.may_share_memory(data, given)


def _tied(result: Tensor, variable: Node) -> Tensor:
    """Make even a constant gradient lead to its variable, so that its `backward` writes zeros."""
    return wrap(result._data, Node(result._data, (result._node, variable), _tied_rule))


def _tied_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    return grad if node.parents[0] in wanted else None, None
