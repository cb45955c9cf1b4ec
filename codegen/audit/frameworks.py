"""The few things that an audit needs from an autodiff framework."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import Any, Protocol, TypeAlias

import numpy as np
from gen_ops import Tensor, autograd
from gen_ops.accuracy.measure import Array

from ..errors import BadInput, Problem

Function: TypeAlias = Callable[..., Any]


class Framework(Protocol):
    def session(self) -> AbstractContextManager[object]:
        """Everything else is called inside this."""

    def array(self, values: Array, differentiable: bool) -> Any: ...

    def numpy(self, array: Any) -> Array:
        """Raises `TypeError` for what is not one of the framework's arrays."""

    def backward(self, function: Function, arguments: Sequence[Any], head: Any) -> Sequence[Any]:
        """The gradient for each of `arguments`, which can be differentiated again."""


class Engine:
    def session(self) -> AbstractContextManager[object]:
        return autograd.record()

    def array(self, values: Array, differentiable: bool) -> Any:
        if values.dtype.kind == "i":  # labels
            return values
        tensor = Tensor(values)
        if differentiable:
            tensor.attach_grad()
        return tensor

    def numpy(self, array: Any) -> Array:
        return np.asarray(_checked(array, Tensor, "gen_ops.Tensor").numpy())

    def backward(self, function: Function, arguments: Sequence[Any], head: Any) -> Sequence[Any]:
        return autograd.grad(function(*arguments), arguments, head, create_graph=True)


class Torch:
    def __init__(self) -> None:
        self._torch = import_module("torch")

    def session(self) -> AbstractContextManager[object]:
        return nullcontext()

    def array(self, values: Array, differentiable: bool) -> Any:
        return self._torch.tensor(values, requires_grad=differentiable)

    def numpy(self, array: Any) -> Array:
        return np.asarray(_checked(array, self._torch.Tensor, "torch.Tensor").numpy(force=True))

    def backward(self, function: Function, arguments: Sequence[Any], head: Any) -> Sequence[Any]:
        output = function(*arguments)
        if not output.requires_grad:
            return [self._torch.zeros_like(argument) for argument in arguments]
        gradients: Sequence[Any] = self._torch.autograd.grad(
            output, arguments, head, create_graph=True, materialize_grads=True
        )
        return gradients


class Jax:
    def __init__(self) -> None:
        self._jax = import_module("jax")

    @contextmanager
    def session(self) -> Iterator[None]:
        with self._jax.enable_x64(True):
            yield

    def array(self, values: Array, differentiable: bool) -> Any:
        return self._jax.numpy.asarray(values)

    def numpy(self, array: Any) -> Array:
        return np.asarray(_checked(array, self._jax.Array, "jax.Array"))

    def backward(self, function: Function, arguments: Sequence[Any], head: Any) -> Sequence[Any]:
        output, pullback = self._jax.vjp(function, *arguments)
        gradients: Sequence[Any] = pullback(head.astype(output.dtype))
        return gradients


def _checked(array: Any, kind: type, name: str) -> Any:
    if not isinstance(array, kind):
        raise TypeError(f"it returned a {type(array).__name__}, not a {name}")
    return array


def open_framework(name: str) -> Framework:
    kinds: dict[str, Callable[[], Framework]] = {"torch": Torch, "jax": Jax, "engine": Engine}
    try:
        return kinds[name]()
    except ImportError as error:
        raise BadInput(Problem(f"{error}; `pip install 'gen-ops[{name}]'` brings it")) from None
