"""`check_grad`: any engine function's backward graph against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from .. import autograd
from ..core import trees
from ..core.arrays import FLOAT64, Array, Shape
from ..core.function import NotDifferentiable
from ..core.tensor import Tensor, values
from ..core.trace import as_tensor
from .differences import Estimate, estimates, rounding_noise

_TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 2e-2}


class GradientError(AssertionError):
    """A gradient disagrees with finite differences, or cannot be compared with them."""


def check_grad(
    f: Callable[..., Any],
    inputs: Any,
    order: int = 2,
    inputs_to_check: Iterable[int] | None = None,
    no_grad_set: Iterable[int] | None = None,
    max_relative_error: float | None = None,
) -> None:
    """Raise `GradientError` unless the gradients of `f(*inputs)` are right up to `order`.

    Each order is compared, element by element, with extrapolated differences of the order below,
    under random head gradients whose own gradients are checked too. Only the positions in
    `inputs_to_check` are differentiated (default: all), and never those in `no_grad_set`.

    `max_relative_error` defaults to 1e-9 for float64, 1e-4 for float32 and 2e-2 for float16. There
    is no absolute tolerance beyond the rounding that is measured in `f` itself.
    """
    if order < 1:
        raise ValueError(f"order is 1 or more, not {order}")
    if max_relative_error is not None and not 0 < max_relative_error < np.inf:
        raise ValueError(f"max_relative_error must be positive, not {max_relative_error}")
    arguments = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    positions = _positions(len(arguments), inputs_to_check, no_grad_set)
    variables = tuple(_Variable(f"input {i}", Tensor(values(arguments[i]))) for i in positions)
    function = _Function(f, arguments, positions, variables)
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"), autograd.pause():
        for level in range(1, order + 1):
            gradient = function.gradient(rng)
            try:
                _Comparison(function, gradient, max_relative_error, rng).run()
            except NotDifferentiable as error:
                raise GradientError(f"order {level}: {error}") from error
            function = gradient


def _positions(count: int, chosen: Iterable[int] | None, left: Iterable[int] | None) -> list[int]:
    excluded = set(() if left is None else left)
    wanted = set(range(count)) - excluded if chosen is None else set(chosen)
    if unknown := (wanted | excluded) - set(range(count)):
        raise ValueError(f"{unknown} should be positions of arguments, from 0 to {count - 1}")
    if both := wanted & excluded:
        raise ValueError(f"{both} cannot be in both inputs_to_check and no_grad_set")
    if not wanted:
        raise ValueError("there is no input left to check")
    return sorted(wanted)


@dataclass(frozen=True)
class _Variable:
    name: str
    value: Tensor


def _flat(tensors: Iterable[Tensor]) -> Array:
    return np.concatenate([tensor.numpy().ravel() for tensor in tensors], dtype=FLOAT64)


@dataclass(frozen=True)
class _Function:
    """`f` or one of its gradients, from one flat vector of inputs and head gradients to another."""

    f: Callable[..., Any]
    arguments: Sequence[Any]
    positions: Sequence[int]
    variables: tuple[_Variable, ...]
    heads: tuple[slice, ...] = ()  # which of the variables are each order's head gradients

    @property
    def point(self) -> Array:
        return _flat(variable.value for variable in self.variables)

    def __call__(self, point: Array) -> Array:
        return _flat(self.outputs(point, widen=True))

    def outputs(self, point: Array, widen: bool) -> list[Tensor]:
        """In float64 if `widen`, and otherwise in the dtypes that the user gave."""
        tensors, start = [], 0
        for variable in self.variables:
            part = point[start : (start := start + variable.value.size)]
            dtype = FLOAT64 if widen else variable.value.dtype
            tensors.append(Tensor(part.reshape(variable.value.shape), dtype))
            tensors[-1].attach_grad()
        with autograd.record():
            checked = {i: x.copy() for i, x in zip(self.positions, tensors, strict=False)}
            returned = self.f(
                *(checked.get(i, _constant(arg, widen)) for i, arg in enumerate(self.arguments))
            )
            outputs = [as_tensor(leaf).copy() for leaf in trees.leaves(returned)]
        if not outputs:
            raise ValueError("the function returned nothing to check")
        for level, heads in enumerate(self.heads, 1):
            more = level < len(self.heads)
            outputs = autograd.grad(outputs, tensors[: heads.start], tensors[heads], None, more)
        return outputs

    def gradient(self, rng: np.random.Generator) -> _Function:
        order = len(self.heads) + 1
        heads = tuple(
            _Variable(f"input g{order}[{i}] (a head gradient of order {order})", _head(output, rng))
            for i, output in enumerate(self.outputs(self.point, widen=False))
        )
        span = slice(len(self.variables), len(self.variables) + len(heads))
        return replace(self, variables=self.variables + heads, heads=(*self.heads, span))

    def locate(self, index: int) -> tuple[_Variable, Shape]:
        for variable in self.variables:
            if index < variable.value.size:
                break
            index -= variable.value.size
        return variable, tuple(map(int, np.unravel_index(index, variable.value.shape)))


def _head(output: Tensor, rng: np.random.Generator) -> Tensor:
    """Away from 0 and 1, where a head gradient that is squared or left out would not show."""
    return Tensor(
        rng.uniform(0.4, 0.8, output.shape) * rng.choice([-1, 1], output.shape), output.dtype
    )


def _constant(argument: Any, widen: bool) -> Any:
    """An argument that is not checked. Labels, masks and options go in as they are."""
    data = values(argument)
    if isinstance(data, np.ndarray | np.floating) and data.dtype.kind == "f":
        return Tensor(data, FLOAT64 if widen else None)
    return argument


class _Comparison:
    """One order. Differences are taken in float64, and a narrower run is held to the wide one."""

    def __init__(
        self,
        function: _Function,
        gradient: _Function,
        tolerance: float | None,
        rng: np.random.Generator,
    ) -> None:
        self.function, self.gradient, self.rng = function, gradient, rng
        self.point = function.point
        self.weights = gradient.point[self.point.size :]
        self.values = function(self.point)
        self.narrowest = np.finfo(_narrowest(variable.value for variable in gradient.variables))
        self.tolerance = tolerance or _TOLERANCES[self.narrowest.dtype.name]
        # Coarser than float64's only if `f` itself casts its result.
        of_f = replace(function, heads=()).outputs(self.point, widen=True)
        self.eps = float(np.finfo(_narrowest(of_f)).eps)
        self.noise = rounding_noise(function, self.point, self.eps, rng)

    def run(self) -> None:
        if np.isnan(self.values).any():
            raise GradientError("the function gives NaN here: choose inputs inside its domain")
        point = self.gradient.point
        slopes = self.gradient(point)
        noise = rounding_noise(self.gradient, point, self.eps, self.rng)
        for index in np.flatnonzero(np.isfinite(self.point)):
            self._check_element(int(index), slopes[index], noise[index])
        if self.narrowest.dtype != FLOAT64:
            narrow = _flat(self.gradient.outputs(point, widen=False))
            rounding = noise * (float(self.narrowest.eps) / self.eps)
            floor = 2 * rounding + 16 * float(self.narrowest.smallest_subnormal)
            close = np.abs(narrow - slopes) <= self.tolerance * np.abs(slopes) + floor
            for index in np.flatnonzero(~close)[:1]:
                self._fail(int(index), narrow[index], slopes[index])

    def _check_element(self, index: int, slope: float, noise: float) -> None:
        def along(x: float) -> Array:
            point = self.point.copy()
            point[index] = x
            return self.function(point)

        settled: Estimate | None = None
        for estimate in estimates(along, self.point[index], self.weights, self.noise, self.eps):
            # Rounding grows as the step shrinks, until it would excuse anything. Smaller steps
            # are still tried, in case the first that settled stepped over a narrow feature.
            allowed = self.tolerance * estimate.scale + (settled or estimate).rounding + noise
            if estimate.error <= allowed / 2:
                if abs(slope - estimate.slope) <= allowed:
                    return
                if settled is None and self._is_below_rounding(index, slope, estimate, allowed):
                    return
                settled = settled or estimate
        self._fail(index, slope, settled.slope if settled else None)

    def _is_below_rounding(self, index: int, slope: float, seen: Estimate, allowed: float) -> bool:
        """Whether the mismatch comes from outputs whose slope is too small to move them."""
        masked = np.concatenate([self.point, self.weights * seen.moved])
        visible = self.gradient(masked)[index]
        still = ~seen.moved & np.isfinite(self.values)
        hidden = np.abs(self.weights) * (self.noise + self.eps * np.abs(self.values))
        limit = hidden[still].sum() / seen.step
        return bool(abs(visible - seen.slope) <= allowed and abs(slope - visible) <= limit)

    def _fail(self, index: int, slope: float, expected: float | None) -> NoReturn:
        variable, element = self.function.locate(index)
        found = (
            "do not settle, so the function is not smooth there"
            if expected is None
            else f"give {expected:.12g} (max_relative_error is {self.tolerance:g})"
        )
        raise GradientError(
            f"order {len(self.gradient.heads)}, {variable.name}, element {element}: "
            f"the backward graph gives {slope:.12g}, and finite differences {found}"
        )


def _narrowest(tensors: Iterable[Tensor]) -> np.dtype[Any]:
    return min((tensor.dtype for tensor in tensors), key=lambda dtype: dtype.itemsize)
