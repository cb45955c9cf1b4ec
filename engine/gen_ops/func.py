"""Gradients as functions, with JAX's signatures.

Arguments and results may be nested in tuples, lists and dicts. Arrays in give arrays out. Inside
another transform or `autograd.record()` the results are Tensors, which can be differentiated again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from . import autograd
from .core import trees
from .core.arrays import filled
from .core.graph import Node
from .core.shapes import stack
from .core.tensor import Operand, Tensor, wrap
from .core.trace import as_tensor
from .core.trees import Tree

__all__ = ["grad", "hessian", "hvp", "jacobian", "jvp", "value_and_grad", "vjp"]

Fun: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | Sequence[int]


def grad(fun: Fun, argnums: Argnums = 0, has_aux: bool = False) -> Fun:
    """The gradient of a scalar function. With `has_aux`, `fun` and it both return `(_, aux)`."""
    both = value_and_grad(fun, argnums, has_aux)

    @functools.wraps(fun, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, result = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return gradient


def value_and_grad(fun: Fun, argnums: Argnums = 0, has_aux: bool = False) -> Fun:
    """A function that returns `(value, gradient)`, or `((value, aux), gradient)`."""

    @functools.wraps(fun, updated=())
    def both(*args: Any, **kwargs: Any) -> Any:
        run = _Run(*_focused(fun, argnums, args, kwargs), has_aux)
        if not (isinstance(run.output, Tensor) and run.output.size == 1):
            found = f"shape {run.output.shape}" if isinstance(run.output, Tensor) else "no array"
            raise TypeError(
                f"grad needs a function that returns a scalar, and this one returns {found}: sum "
                "its result, use jacobian, or set has_aux=True if it returns (scalar, aux)"
            )
        gradient = trees.rebuilt(run.input, run.pull([None], retain=False))
        return run.export(((run.output, run.aux) if has_aux else run.output, gradient))

    return both


def vjp(fun: Fun, *primals: Tree, has_aux: bool = False) -> tuple[Any, ...]:
    """`(output, pullback)`, then any `aux`. The pullback gives a gradient for each primal."""
    run = _Run(lambda args: fun(*args), primals, has_aux)

    def pullback(cotangent: Tree) -> Any:
        head_grads = _like(run.output, cotangent, "the cotangent")
        return run.export(trees.rebuilt(run.input, run.pull(head_grads, retain=True)))

    return run.export(run.output), pullback, *([run.export(run.aux)] if has_aux else [])


def jvp(
    fun: Fun, primals: Sequence[Tree], tangents: Sequence[Tree], has_aux: bool = False
) -> tuple[Any, ...]:
    """`(output, its tangent)`, then any `aux`."""
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise TypeError(
            "primals and tangents are tuples with one item for each argument: (x,), (v,)"
        )
    run = _Run(lambda args: fun(*args), primals, has_aux)
    directions = _like(run.input, tangents, "the tangents")
    nested = autograd.is_recording()
    with autograd.record():
        # The pullback is linear in its cotangent, so its own gradient is the pushforward.
        cotangents = [_variable(wrap(filled(0, y.shape, y.dtype))) for y in run.outputs]
        pulled = run.pull(cotangents, retain=True)
    pushed = autograd.grad(pulled, cotangents, directions, create_graph=nested)
    results = run.output, trees.rebuilt(run.output, pushed), *([run.aux] if has_aux else [])
    return tuple(map(run.export, results))


def hvp(fun: Fun, primals: Tree = None, tangents: Tree = None) -> Any:
    """The Hessian of a scalar function times a vector.

    Call it as `hvp(f, x, v)`, or with tuples as for `jvp`. `hvp(f)` is a function of
    `(x, v, *args)`, which `scipy.optimize.minimize` takes as `hessp`.
    """
    if primals is None and tangents is None:
        return lambda x, v, *args: hvp(lambda x: fun(x, *args), (x,), (v,))
    if not isinstance(primals, tuple):
        primals, tangents = (primals,), (tangents,)
    argnums = 0 if len(primals) == 1 else range(len(primals))
    return jvp(grad(fun, argnums), primals, tangents)[1]


def jacobian(fun: Fun, argnums: Argnums = 0, has_aux: bool = False) -> Fun:
    """Each block has its output's axes, then its input's. It takes a backward pass for each row."""

    @functools.wraps(fun, updated=())
    def matrix(*args: Any, **kwargs: Any) -> Any:
        run = _Run(*_focused(fun, argnums, args, kwargs), has_aux)
        blocks = trees.map_leaves(lambda y: trees.rebuilt(run.input, run.blocks(y)), run.output)
        return run.export((blocks, run.aux) if has_aux else blocks)

    return matrix


def hessian(fun: Fun, argnums: Argnums = 0, has_aux: bool = False) -> Fun:
    """The Jacobian of the Jacobian."""
    return jacobian(jacobian(fun, argnums, has_aux), argnums, has_aux)


class _Run:
    """One recorded call of a function of one tree."""

    def __init__(self, fun: Callable[[Tree], Any], argument: Tree, has_aux: bool) -> None:
        self._took_tensors = any(isinstance(leaf, Tensor) for leaf in trees.leaves(argument))
        with autograd.record():
            self.input = trees.map_leaves(_variable, argument)
            self.inputs = trees.leaves(self.input)
            # `fun` may rebind or update what it is given.
            returned = fun(trees.map_leaves(Tensor.copy, self.input))
            if has_aux and not (isinstance(returned, tuple | list) and len(returned) == 2):
                raise TypeError("with has_aux=True the function must return a pair (output, aux)")
            output = returned[0] if has_aux else returned
            self.aux = returned[1] if has_aux else None
            if output is None:
                raise TypeError("the function returned None, which has no gradient")
            self.output = trees.map_leaves(lambda y: as_tensor(y).copy(), output)
            self.outputs = trees.leaves(self.output)

    def pull(self, head_grads: Sequence[Operand | None], retain: bool) -> list[Tensor]:
        return self._pull(self.outputs, head_grads, retain)

    def blocks(self, output: Tensor) -> list[Tensor]:
        """The Jacobian of one output for each input."""
        units = (np.eye(1, output.size, i).reshape(output.shape) for i in range(output.size))
        rows = [self._pull([output], [unit], retain=True) for unit in units]
        if not rows:
            return [Tensor(np.zeros(output.shape + x.shape, x.dtype)) for x in self.inputs]
        return [
            stack(column).reshape(output.shape + x.shape)
            for x, column in zip(self.inputs, zip(*rows, strict=True), strict=True)
        ]

    def _pull(
        self, heads: Sequence[Tensor], head_grads: Sequence[Operand | None], retain: bool
    ) -> list[Tensor]:
        nested = autograd.is_recording()
        return autograd.grad(heads, self.inputs, head_grads, retain or nested, create_graph=nested)

    def export(self, tree: Tree) -> Tree:
        def leaf(value: Any) -> Any:
            if not isinstance(value, Tensor) or autograd.is_recording():
                return value
            return wrap(value._data, None, "cut") if self._took_tensors else np.array(value)[()]

        return trees.map_leaves(leaf, tree)


def _variable(value: Operand) -> Tensor:
    """A node of its own, so that an enclosing transform's use of the same value is not counted."""
    tensor = as_tensor(value).copy()
    return tensor if tensor._node else wrap(tensor._data, Node(tensor._data))


def _focused(
    fun: Fun, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]
) -> tuple[Callable[[Tree], Any], Tree]:
    """`fun` as a function of the arguments that `argnums` names, and those arguments."""
    several = isinstance(argnums, Sequence)
    asked = list(argnums) if isinstance(argnums, Sequence) else [argnums]
    if not all(-len(args) <= position < len(args) for position in asked):
        raise TypeError(f"argnums is {argnums}, but the call has {len(args)} positional arguments")
    positions = [position % len(args) for position in asked]
    if len(set(positions)) < len(positions):
        raise ValueError(f"argnums {argnums} names an argument twice")

    def focused(tree: Tree) -> Any:
        replaced = dict(zip(positions, tree if several else [tree], strict=True))
        return fun(*(replaced.get(i, arg) for i, arg in enumerate(args)), **kwargs)

    return focused, tuple(args[i] for i in positions) if several else args[positions[0]]


def _like(pattern: Tree, tree: Tree, what: str) -> list[Tensor]:
    """The leaves of `tree`, which must have the structure and the shapes of `pattern`."""
    found = [as_tensor(leaf) for leaf in trees.matching_leaves(pattern, tree, what)]
    for given, model in zip(found, trees.leaves(pattern), strict=True):
        if given.shape != model.shape:
            raise ValueError(f"{what} should have shape {model.shape}, not {given.shape}")
    return found
