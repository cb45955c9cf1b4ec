"""`Function`: an op whose gradient rule is written by hand."""

from __future__ import annotations

import copy
from collections.abc import Container, Sequence
from typing import Any, NoReturn

import numpy as np

from . import trees
from .arrays import broadcasts_to
from .graph import Node, recording, set_recording
from .tensor import Tensor, wrap
from .trace import Gradients, as_tensor, derive


class Function:
    """Subclass it with `forward` and `backward`, then call an instance or `apply`.

    `forward(self, *args)` is not recorded, and returns a Tensor, an array or a tuple of them.
    `backward(self, *output_grads)` returns a gradient, or None, for each positional argument.
    Each call has its own copy of `self`, so it may keep what it likes there.

    For higher orders, build `backward` from Tensor ops on its arguments and on saved inputs and
    outputs. Differentiating through anything else that `forward` computed raises.
    """

    saved_tensors: tuple[Any, ...] = ()

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a forward method")

    def backward(self, *output_grads: Tensor) -> Any:
        raise NotImplementedError(f"{type(self).__name__} needs a backward method")

    def save_for_backward(self, *tensors: Any) -> None:
        self.saved_tensors = tensors

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        return cls()(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _refuse_hidden_tensors(self, args, kwargs)
        context = copy.copy(self)
        own = [_snapshot(arg) for arg in args]
        with set_recording(False):
            returned = type(self).forward(context, *own, **kwargs)
            several = isinstance(returned, tuple | list)
            outputs = [as_tensor(output) for output in (returned if several else [returned])]
        call = _Call(context, outputs, given=[own, kwargs, vars(self)])
        joined = derive(call.joined, args, call.rule)
        return tuple(call.split(joined)) if several else joined.reshape(outputs[0].shape)


def _snapshot(value: Any) -> Any:
    """`value` as it is now, whatever its owner does to it later."""
    if isinstance(value, Tensor):
        return wrap(value._data, value._node, value._history)
    return value.copy() if isinstance(value, np.ndarray) and recording.get() else value


def _refuse_hidden_tensors(function: Function, args: Sequence[Any], kwargs: object) -> None:
    hidden = trees.leaves([[a for a in args if not isinstance(a, Tensor)], kwargs, vars(function)])
    if recording.get() and any(isinstance(leaf, Tensor) and leaf._node for leaf in hidden):
        raise TypeError(
            f"{type(function).__name__} gives gradients only to Tensors that are positional "
            "arguments: pass this one that way, or detach it"
        )


class _Call:
    """One call of a Function. Its outputs are slices of one node, so `backward` runs once."""

    def __init__(self, context: Function, outputs: Sequence[Tensor], given: trees.Tree) -> None:
        self.context = context
        self.name = type(context).__name__
        self.outputs = outputs
        known = set(map(id, trees.leaves(given)))
        # Floats that `forward` computed with NumPy may vary with its inputs, unseen.
        self.keeps_raw_floats = any(
            isinstance(kept, np.ndarray | np.generic) and kept.dtype.kind == "f"
            for kept in trees.leaves(vars(context))
            if id(kept) not in known
        )
        flat = [output._data.reshape(-1) for output in outputs]
        self.joined = np.concatenate(flat) if len(flat) > 1 else flat[0]

    def split(self, joined: Tensor) -> list[Tensor]:
        ends = np.cumsum([0, *(output.size for output in self.outputs)])
        return [
            joined[ends[i] : ends[i + 1]].reshape(output.shape).astype(output.dtype)
            for i, output in enumerate(self.outputs)
        ]

    def rule(self, grad: Tensor, node: Node, wanted: Container[Node | None]) -> Gradients:
        context = self._recorded_context(node) if recording.get() else self.context
        returned = type(context).backward(context, *self.split(grad))
        shares = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(shares) > len(node.parents) or any(node.parents[len(shares) :]):
            raise ValueError(
                f"{self.name}.backward returned {len(shares)} gradients for {len(node.parents)} "
                "arguments: return one for each, with None where there is none"
            )
        return [
            self._checked(share, parent, grad, node) if parent and parent in wanted else None
            for share, parent in zip(shares, node.parents, strict=False)
        ]

    def _recorded_context(self, node: Node) -> Function:
        """The context, with what `forward` kept joined to the graph."""
        linked = self.split(wrap(self.joined, node))
        outputs = {id(old): new for old, new in zip(self.outputs, linked, strict=True)}

        def relink(kept: Any) -> Any:
            if id(kept) in outputs and kept._node is None:
                return outputs[id(kept)]
            is_cut = isinstance(kept, Tensor) and kept._node is None and kept._history == "cut"
            return self._opaque(kept, node.parents) if is_cut else kept

        context = copy.copy(self.context)
        vars(context).update(trees.map_leaves(relink, vars(context)))
        return context

    def _checked(self, share: Any, parent: Node, grad: Tensor, node: Node) -> Tensor | None:
        if share is None:
            return None
        tensor = as_tensor(share)
        if not broadcasts_to(parent.shape, tensor.shape):
            raise ValueError(
                f"{self.name}.backward returned a gradient of shape {tensor.shape} for an argument "
                f"of shape {parent.shape}"
            )
        if recording.get() and tensor._node is None and tensor._history != "recorded":
            return self._opaque(tensor, [grad._node, *node.parents])
        if recording.get() and self.keeps_raw_floats:
            return tensor + self._opaque(Tensor(0, tensor.dtype), node.parents)
        return tensor

    def _opaque(self, value: Tensor, sources: Sequence[Node | None]) -> Tensor:
        """`value`, which depends on `sources` in a way that is not known."""
        name = self.name

        def refuse(*_: object) -> NoReturn:
            raise NotDifferentiable(
                f"{name}.backward cannot be differentiated: build it from Tensor ops on its "
                "arguments and saved inputs and outputs, and save constants as detached Tensors"
            )

        return wrap(value._data, Node(value._data, sources, refuse))


class NotDifferentiable(RuntimeError):
    """A hand-written rule was asked for a higher order than it can give."""
