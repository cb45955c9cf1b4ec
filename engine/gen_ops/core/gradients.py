"""`grad` and `backward`: checking what was asked, starting the walk and handing out its results."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from .arrays import filled
from .graph import Gradients, Node, recording
from .tensor import Operand, Tensor
from .trace import wrap
from .walk import ancestry, walk

Tensors: TypeAlias = Tensor | Sequence[Tensor]
HeadGrads: TypeAlias = "Operand | Sequence[Operand | None] | None"


@contextmanager
def set_recording(state: bool) -> Iterator[None]:
    token = recording.set(state)
    try:
        yield
    finally:
        recording.reset(token)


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
    targets = [_variable_node(v, i) for i, v in enumerate(_listed(variables, "variables"))]
    oldest = min((target.serial for target in targets), default=0)
    nodes = ancestry((node for node, _ in seeds), oldest)
    for position, target in enumerate(targets):
        if target.attachment and target.attachment.late and _is_newer(target, nodes):
            raise RuntimeError(
                f"variable {position} was not recorded, since attach_grad() came after its use: "
                "attach it first, then record the computation again"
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
    nodes = ancestry(node for node, _ in seeds)
    attached = {
        node: (tensor, node.attachment.adds)
        for node in nodes
        if node.attachment and (tensor := node.attachment.tensor()) is not None
    }
    results = _propagate(seeds, nodes, list(attached), head_grads, retain_graph, create_graph)
    with set_recording(create_graph):
        for (tensor, adds), result in zip(attached.values(), results, strict=True):
            tensor._grad = tensor._grad + result if adds and tensor._grad is not None else result


def _listed(tensors: Tensors, what: str) -> list[Tensor]:
    listed: list[Any] = list(tensors) if isinstance(tensors, list | tuple) else [tensors]
    for tensor in listed:
        if not isinstance(tensor, Tensor):
            raise TypeError(
                f"{what} must be a Tensor or a list of them, not {type(tensor).__name__}"
            )
    return listed


def _variable_node(variable: Tensor, position: int) -> Node:
    if variable._node is None:
        raise RuntimeError(
            f"variable {position} was not recorded: call attach_grad() on it, then compute the "
            "heads inside `with autograd.record():`"
        )
    return variable._node


def _is_newer(node: Node, ancestry: Sequence[Node]) -> bool:
    return not ancestry or ancestry[-1].serial < node.serial


def _seeds(heads: Tensors, head_grads: Any, create_graph: bool) -> list[tuple[Node, Tensor]]:
    """Each head that depends on something, with its head gradient."""
    listed = _listed(heads, "heads")
    if head_grads is None:
        head_grads = [None] * len(listed)
    elif not isinstance(head_grads, list | tuple) or (
        isinstance(heads, Tensor) and not _holds_one_gradient(head_grads)
    ):
        head_grads = [head_grads]
    if len(head_grads) != len(listed):
        raise ValueError(
            f"there are {len(listed)} heads and {len(head_grads)} head gradients: pass one for "
            "each head, with None for ones"
        )
    seeds = []
    for position, (head, given) in enumerate(zip(listed, head_grads, strict=True)):
        if head._node is None and head._history != "recorded":
            raise RuntimeError(
                f"head {position} was not recorded: compute it inside `with autograd.record():` "
                "after attach_grad(), and if it comes from a gradient, take that gradient with "
                "create_graph=True"
            )
        seed = _seed(head, given, create_graph)
        if head._node is not None:
            seeds.append((head._node, seed))
    return seeds


def _holds_one_gradient(items: Sequence[Any]) -> bool:
    """Tells `[gradient]` from a gradient typed as a list of numbers."""
    return len(items) == 1 and (items[0] is None or isinstance(items[0], Tensor | np.ndarray))


def _seed(head: Tensor, given: Operand | None, create_graph: bool) -> Tensor:
    if given is None:
        return wrap(filled(1, head.shape, head.dtype))
    borrow = isinstance(given, np.ndarray) and not create_graph
    seed = given if isinstance(given, Tensor) else Tensor(given, head.dtype, copy=not borrow)
    if seed.shape != head.shape:
        raise ValueError(
            f"a head gradient has shape {seed.shape} but its head has shape {head.shape}: give it "
            "the head's shape, or leave it out for ones"
        )
    return seed


def _propagate(
    seeds: Sequence[tuple[Node, Tensor]],
    nodes: Sequence[Node],
    targets: Sequence[Node],
    head_grads: object,
    retain_graph: bool | None,
    create_graph: bool,
) -> list[Tensor]:
    grads: dict[Node, Tensor] = {}
    with set_recording(create_graph):
        for node, seed in seeds:
            seed = seed if seed.dtype == node.dtype else seed.astype(node.dtype)
            grads[node] = grads[node] + seed if node in grads else seed
        walk(nodes, grads, set(targets), create_graph if retain_graph is None else retain_graph)
    results = [grads[t] if t in grads else wrap(filled(0, t.shape, t.dtype)) for t in targets]
    if create_graph:
        return [_tied(result, target) for result, target in zip(results, targets, strict=True)]
    given = head_grads if isinstance(head_grads, list | tuple) else [head_grads]
    borrowed = [array for array in given if isinstance(array, np.ndarray)]
    return [wrap(_apart_from(result._data, borrowed), None, "cut") for result in results]


def _apart_from(data: Any, borrowed: Sequence[Any]) -> Any:
    """A head gradient is used with no copy, and can pass through the walk unchanged."""
    return data.copy() if any(np.may_share_memory(data, array) for array in borrowed) else data


def _tied(result: Tensor, variable: Node) -> Tensor:
    """Make even a constant gradient lead to its variable, so that its `backward` writes zeros."""
    return wrap(result._data, Node(result._data, (result._node, variable), _tied_rule))


def _tied_rule(grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
    return grad if node.parents[0] in wanted else None, None
