"""Elementwise ops on NumPy arrays."""

from __future__ import annotations

import functools
import importlib
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from .maths import _Maths
from .rule import _RULES, _Arrays, _Function, _is_float32, _kernel_name, _Rule, _Wrt

Array = NDArray[np.floating[Any]]
_BLOCK = 2**14  # elements at a time, so that a kernel's many temporaries stay in the cache
_P = ParamSpec("_P")
_R_co = TypeVar("_R_co", covariant=True)


class _Special:
    """`scipy.special`, imported by the first op that needs it."""

    def __getattr__(self, name: str) -> _Function:
        return lambda x: getattr(importlib.import_module("scipy.special"), name)(x)


_special = _Special()


def _widen(x: Any) -> Any:
    return x.astype(np.float64)


def _row_sum(x: Any) -> Any:
    # NumPy adds in pairs, which keeps a long sum accurate, only along contiguous memory.
    return np.ascontiguousarray(x).sum(-1, keepdims=True)


def _row_max(x: Any) -> Any:
    return x.max(-1, keepdims=True, initial=-np.inf)


_ARRAYS = _Arrays(
    np,
    _widen,
    constant=lambda like, number: like.dtype.type(number),
    astype=lambda x, dtype: x.astype(dtype),
    places=lambda _, length: np.arange(length),
    row_sum=_row_sum,
    row_max=_row_max,
)
_MATHS = _Maths(_ARRAYS, np.log1p, _special.gammaln, _special.i1e)
_sigmoid, _softplus, _polygamma = _MATHS.sigmoid, _MATHS.softplus, _MATHS.polygamma
_rescued = _MATHS.rescued


def _erfc(x: Any) -> Any:
    # SciPy's rounds x*x inside an exponential, so in float64 it is off by that many roundings.
    if _is_float32(x) or not np.any(x > 3):
        return _special.erfc(x)
    size = np.clip(x, 3, 30)
    high = np.round(size * 64) / 64  # whose square is exact
    tail = _special.erfcx(size) * np.exp((high - size) * (high + size)) * np.exp(-high * high)
    return np.where(x > 3, tail, _special.erfc(x))


def _run(rule: _Rule, index: int, wrts: Sequence[_Wrt], *variables: Any) -> tuple[Any, ...]:
    """Fresh arrays of partial derivatives, from variables of one dtype."""
    shape = np.broadcast(*variables).shape
    outputs = [np.empty(shape, variables[0].dtype) for _ in wrts]
    blocks: Any = [(*variables, *outputs)]
    if math.prod(shape) > _BLOCK:
        modes: Any = [["readonly"]] * len(variables) + [["writeonly"]] * len(outputs)
        blocks = np.nditer(blocks[0], ["external_loop", "buffered"], modes, buffersize=_BLOCK)
    with np.errstate(all="ignore"):
        for block in blocks:
            # A scalar stays one, so that steps which depend on it alone are done once.
            values = [part if v.ndim else v for v, part in zip(variables, block, strict=False)]
            for wrt, output in zip(wrts, block[len(variables) :], strict=True):
                output[...] = rule.partial(index, wrt, values)
    return tuple(outputs)


def _kernels(rule: _Rule) -> dict[str, _Function]:
    """A function for each partial, for each input's orders together, and for the gradient."""
    kernels: dict[str, _Function] = {}
    inputs = range(len(rule.inputs))
    for index, result in enumerate(rule.results):
        orders = range(max(map(len, result.kernels), default=0) + 1)
        groups: dict[Any, list[_Wrt]] = {wrt: [wrt] for wrt in result.kernels}
        groups |= {f"chain{i}": [(i,) * order for order in orders] for i in inputs}
        if inputs[1:] and orders[1:]:
            groups["gradient"] = [(i,) for i in inputs]
        for name, wrts in groups.items():
            kernels[_kernel_name(index, name)] = functools.partial(_run, rule, index, wrts)
    return kernels


def _dtypes(arguments: Sequence[Any]) -> list[Any]:
    """What each argument asks for. Python numbers and masks follow the others."""
    dtypes = [np.asarray(a).dtype for a in arguments if type(a) not in (int, float)]
    return [dtype if dtype.kind == "f" else np.float64 for dtype in dtypes if dtype.kind != "b"]


def _prepare(rule: _Rule, arguments: Sequence[Any]) -> tuple[list[Any], Any]:
    """The arguments in the dtype to compute in, and the dtype to return."""
    arrays = [np.asarray(float(a) if type(a) is int else a) for a in arguments]
    for name, array in zip(rule.variables, arrays, strict=True):
        if array.dtype.kind not in "biuf" or array.dtype.itemsize > 8:
            raise TypeError(f"{rule.name}: {name} is {array.dtype}, not a real type up to float64")
        if name in rule.domains and array.ndim == 0:
            rule.check_domain(name, float(array))
    dtype = np.result_type(*(_dtypes(arguments[: len(rule.inputs)]) or _dtypes(arguments)), 0.0)
    with np.errstate(all="ignore"):
        return [a.astype(np.promote_types(dtype, "float32"), copy=False) for a in arrays], dtype


def _partials(rule: _Rule, wrts: Sequence[_Wrt], arguments: Sequence[Any]) -> tuple[Any, ...]:
    variables, dtype = _prepare(rule, arguments)
    with np.errstate(all="ignore"):
        found: Any = (_run(rule, i, wrts, *variables) for i in range(len(rule.results)))
        if derivative := getattr(rule, "derivative", None):  # of an op with shapes
            found = zip(*(derivative(wrt, variables) for wrt in wrts), strict=True)
        results = [[x.astype(dtype, copy=False)[()] for x in outputs] for outputs in found]
    return tuple(zip(*results, strict=True) if rule.returns_tuple else results[0])


def _apply(rule: _Rule, *arguments: Any) -> Array:
    return cast(Array, _partials(rule, [()], arguments)[0])


def _apply_all(rule: _Rule, *arguments: Any) -> tuple[Any, ...]:
    return tuple(_partials(rule, [()], arguments)[0])


def _apply_shaped(rule: _Rule, *arguments: Any) -> Any:
    return _partials(rule, [()], arguments)[0]


def _several(op: _Function, wrts: Sequence[_Wrt], /, *args: Any, **kwargs: Any) -> Any:
    bound = inspect.signature(op).bind(*args, **kwargs)
    bound.apply_defaults()
    return _partials(_RULES[op.__name__], wrts, list(bound.arguments.values()))


def _one(op: _Function, wrt: _Wrt, /, *args: Any, **kwargs: Any) -> Any:
    return _several(op, [wrt], *args, **kwargs)[0]


class _Op(Protocol[_P, _R_co]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _R_co: ...
    def derivative(self, *names: str) -> Callable[_P, _R_co]: ...
    def derivatives(self, name: str, order: int = 2) -> Callable[_P, tuple[_R_co, ...]]: ...


def _op(function: Callable[_P, _R_co]) -> _Op[_P, _R_co]:
    rule = _RULES[function.__name__]

    def position(name: str) -> int:
        if name not in rule.inputs:
            raise ValueError(f"{rule.name}: {name!r} is not one of the inputs {rule.inputs}")
        return rule.inputs.index(name)

    def derivative(*names: str) -> _Function:
        """The partial derivative by the inputs named, as a function of the op's arguments."""
        return functools.partial(_one, function, tuple(map(position, names)))

    def derivatives(name: str, order: int = 2) -> _Function:
        """A function that gives the value and each derivative by one input up to `order`."""
        if order < 0:
            raise ValueError(f"{rule.name}: the order is {order}, but must be 0 or more")
        wrts = [(position(name),) * k for k in range(order + 1)]
        return functools.partial(_several, function, wrts)

    function.__dict__.update(derivative=derivative, derivatives=derivatives)
    return cast("_Op[_P, _R_co]", function)
