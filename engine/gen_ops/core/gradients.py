"""`grad` and `backward`: checking what was asked, starting the walk and handing out its results."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from operator import attrgetter

import numpy as np

from .arrays import Array, filled
from .graph import Node, recording, serials, set_recording
from .seeds import LISTS, HeadGrads, Tensors, not_tensors, seeded
from .tensor import Tensor, wrap
from .trace import Gradients
from .walk import ancestry, walk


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
    seeds, borrowed = seeded(heads, head_grads, create_graph)
    targets: list[Node] = []
    oldest, any_late = math.inf, False
    for variable in variables if isinstance(variables, LISTS) else (variables,):
        if not isinstance(variable, Tensor):
            raise not_tensors("variables", variable)
        if (target := variable._node) is None:
            raise RuntimeError(
                f"variable {len(targets)} was not recorded: call attach_grad() on it, then compute "
                "the heads inside `with autograd.record():`"
            )
        targets.append(target)
        if target.serial < oldest:
            oldest = target.serial
        if target.attachment and target.attachment.late:
            any_late = True
    nodes, _ = ancestry(seeds, oldest)
    if any_late:
        _check_attached_in_time(targets, nodes)
    return _propagate(seeds, nodes, targets, borrowed, retain_graph, create_graph)


def backward(
    heads: Tensors,
    head_grads: HeadGrads = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Fill `.grad` of every attached Tensor that `heads` depend on. Arguments are as for `grad`."""
    seeds, borrowed = seeded(heads, head_grads, create_graph)
    nodes, found = ancestry(seeds)
    # In a fixed order, which later walks through the results will add their terms in.
    marked = sorted((node for node in found if node.attachment), key=attrgetter("serial"))
    attached = {
        node: (tensor, node.attachment.adds)
        for node in marked
        if node.attachment and (tensor := node.attachment.tensor()) is not None
    }
    results = _propagate(seeds, nodes, list(attached), borrowed, retain_graph, create_graph)
    with set_recording(create_graph):
        for (tensor, adds), result in zip(attached.values(), results, strict=True):
            tensor._grad = tensor._grad + result if adds and tensor._grad is not None else result


def _check_attached_in_time(targets: Sequence[Node], nodes: Sequence[Node]) -> None:
    for position, target in enumerate(targets):
        is_newer = not nodes or nodes[-1].serial < target.serial
        if target.attachment and target.attachment.late and is_newer:
            raise RuntimeError(
                f"variable {position} was not recorded, since attach_grad() came after its use: "
                "attach it first, then record the computation again"
            )


def _propagate(
    grads: dict[Node, Tensor],
    nodes: Sequence[Node],
    targets: Sequence[Node],
    borrowed: Sequence[Array],
    retain_graph: bool | None,
    create_graph: bool,
) -> list[Tensor]:
    start = next(serials)
    token = None if recording.get() is create_graph else recording.set(create_graph)
    try:
        walk(nodes, grads, {*targets}, create_graph if retain_graph is None else retain_graph)
    finally:
        if token:
            recording.reset(token)
    results = []
    used: set[Node] = set()
    for target in targets:
        result = grads[target] if target in grads else wrap(filled(0, target.shape, target.dtype))
        data, node = result._data, result._node
        if not create_graph:
            for array in borrowed:  # it may have passed through the walk unchanged
                data = data.copy() if np.may_share_memory(data, array) else data
            results.append(wrap(data, None, "cut"))
        elif node and node.serial > start and node not in used and _leads_to(node, target, targets):
            used.add(node)
            results.append(wrap(data, node))  # it is nobody else's, and leads to its variable
        else:
            results.append(_tied(result, target))
    return results


def _leads_to(node: Node, target: Node, targets: Sequence[Node]) -> bool:
    """Whether it plainly does: directly, or through a node that several gradients share."""
    if target.parents and len(targets) > 1:  # the others may have been computed from this one
        return False
    if target in node.parents:
        return True
    shared = node.parents[0] if len(node.parents) == 1 else None
    return shared is not None and target in shared.parents


def _tied(result: Tensor, variable: Node) -> Tensor:
    """Make even a constant gradient lead to its variable, so that its `backward` writes zeros."""
    return wrap(result._data, Node(result._data, (result._node, variable), _tied_rule))


def _tied_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    return grad if node.parents[0] in wanted else None, None
