"""Take gradients of a generated op through each target's own backward graph."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import pytest

from .. import autograd
from ..accuracy.measure import Array
from ..core.tensor import Tensor
from ..symbolic.naming import Wrt


@dataclass(frozen=True)
class Job:
    function: Callable[..., Any]  # of the inputs, data and params, in that order
    arguments: Sequence[Array | float]
    input_count: int
    wrts: Sequence[Wrt]
    heads: Sequence[Array]  # one for each order, and one more for the heads' own gradients


# For each partial: the gradient, then that gradient's gradient by each of its head gradients.
Gradients = dict[Wrt, list[Array]]


def _walk(job: Job, leaves: Sequence[Any], heads: Sequence[Any], grad: Callable[..., Any]) -> Any:
    """The walk on a tape. `grad(y, x, y_grad)` must itself be recorded."""

    @functools.cache
    def gradient(wrt: Wrt) -> Any:
        if not wrt:
            return job.function(*leaves)
        return grad(gradient(wrt[:-1]), leaves[wrt[-1]], heads[len(wrt) - 1])

    return {
        wrt: [gradient(wrt), *(grad(gradient(wrt), head, heads[-1]) for head in heads[: len(wrt)])]
        for wrt in job.wrts
    }


def through_engine(job: Job) -> Gradients:
    inputs = [Tensor(array) for array in job.arguments[: job.input_count]]
    heads = [Tensor(head) for head in job.heads]
    for tensor in (*inputs, *heads):
        tensor.attach_grad()

    def grad(y: Tensor, x: Tensor, y_grad: Tensor) -> Tensor:
        return autograd.grad(y, x, y_grad, create_graph=True, retain_graph=True)[0]

    with autograd.record():
        found = _walk(job, [*inputs, *job.arguments[job.input_count :]], heads, grad)
    return {wrt: [tensor.numpy() for tensor in tensors] for wrt, tensors in found.items()}


def through_torch(job: Job, device: str = "cpu") -> Gradients:
    torch = import_module("torch")

    def tensor(value: Array | float, tracked: bool) -> Any:
        is_array = isinstance(value, np.ndarray)
        return torch.tensor(value, device=device, requires_grad=tracked) if is_array else value

    def grad(y: Any, x: Any, y_grad: Any) -> Any:
        if not y.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(y, x, y_grad, create_graph=True, materialize_grads=True)[0]

    leaves = [tensor(value, i < job.input_count) for i, value in enumerate(job.arguments)]
    found = _walk(job, leaves, [tensor(head, True) for head in job.heads], grad)
    return {wrt: [t.detach().cpu().numpy() for t in tensors] for wrt, tensors in found.items()}


def through_jax(job: Job, device: str = "cpu") -> Gradients:
    jax = import_module("jax")

    def gradient(wrt: Wrt, values: list[Any]) -> Any:
        """`values` are the arguments and then the heads."""
        if not wrt:
            return job.function(*values[: len(job.arguments)])
        head = values[len(job.arguments) + len(wrt) - 1]
        return pulled_back(wrt[:-1], values, wrt[-1], head)

    def pulled_back(wrt: Wrt, values: list[Any], position: int, head: Any) -> Any:
        def of_one(value: Any) -> Any:
            return gradient(wrt, [*values[:position], value, *values[position + 1 :]])

        return jax.vjp(of_one, values[position])[1](head)[0]

    def everything(values: list[Any]) -> Any:
        heads = range(len(job.arguments), len(values))
        return [
            [gradient(w, values), *(pulled_back(w, values, h, values[-1]) for h in heads[: len(w)])]
            for w in job.wrts
        ]

    with jax.enable_x64(True), jax.default_device(jax.devices(device)[0]):
        found = jax.jit(everything)([*job.arguments, *job.heads])
    return {wrt: list(map(np.asarray, arrays)) for wrt, arrays in zip(job.wrts, found, strict=True)}


RUNNERS: Mapping[str, Callable[..., Gradients]] = {
    "c": through_engine,
    "numpy": through_engine,
    "torch": through_torch,
    "jax": through_jax,
}


def gpu_of(framework: str) -> str:
    """Its name for a GPU. Skips the test if it sees none."""
    library = pytest.importorskip(framework)
    if framework == "torch" and library.cuda.is_available():
        return "cuda"
    if framework == "jax" and library.default_backend() == "gpu":
        return "gpu"
    pytest.skip(f"{framework} sees no GPU")
