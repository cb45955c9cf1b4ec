"""NumPy's functions on Tensors. What is not listed here raises, so no gradient is dropped."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from . import arithmetic, linalg, reductions, shapes
from .tensor import Axes, Operand, Tensor, values
from .trace import as_tensor

# Ufuncs of NumPy and of scipy.special, by name, and the standard op that each one is.
_SAME_NAME = """
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt ceil cos cosh degrees erf erfc erfcx
    erfinv exp exp2 expm1 exprel floor gamma gammaln hypot log log10 log1p log2 log_ndtr logaddexp
    logit maximum minimum ndtr radians reciprocal rint sign sin sinh sqrt square tan tanh trunc
    xlog1py xlogy
"""
_STANDARD = {name: name for name in _SAME_NAME.split()} | {
    "absolute": "abs",
    "deg2rad": "radians",
    "expit": "sigmoid",
    "fabs": "abs",
    "log_expit": "log_sigmoid",
    "psi": "digamma",
    "rad2deg": "degrees",
    "remainder": "mod",
}
_UFUNCS: dict[str, Callable[..., Tensor]] = {
    **{name: functools.partial(arithmetic.standard, op) for name, op in _STANDARD.items()},
    "add": arithmetic.add,
    "divide": arithmetic.divide,
    "matmul": linalg.matmul,
    "multiply": arithmetic.multiply,
    "negative": arithmetic.negative,
    "positive": Tensor.copy,
    "power": arithmetic.power,
    "subtract": arithmetic.subtract,
}

# These have no gradient to lose, and give plain arrays.
_QUERIES = {
    *(np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal),
    *(np.isfinite, np.isinf, np.isnan, np.signbit, np.allclose, np.isclose, np.array_equal),
    *(np.all, np.any, np.argmax, np.argmin, np.argsort, np.count_nonzero, np.nonzero),
    *(np.ndim, np.shape, np.size, np.result_type, np.ones_like, np.zeros_like),
}


def call_ufunc(_: Tensor, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    name = ufunc.__name__
    if "out" in kwargs:
        raise TypeError(
            f"{name} cannot write a Tensor's result into `out`: for `array += tensor` write "
            "`array = array + tensor`, or use tensor.numpy()"
        )
    if method != "__call__":
        raise _unsupported(f"{name}.{method}")
    if ufunc in _QUERIES:
        return ufunc(*map(values, args), **kwargs)
    if name not in _UFUNCS or kwargs:
        raise _unsupported(f"{name} with {', '.join(kwargs)}" if kwargs else name)
    return _UFUNCS[name](*args)


def call_function(
    _: Tensor,
    function: Callable[..., Any],
    __: object,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    if function in _QUERIES:
        return function(*map(values, args), **{key: values(v) for key, v in kwargs.items()})
    name = f"{function.__module__}.{function.__name__}"
    if function not in _FUNCTIONS:
        raise _unsupported(name)
    try:
        _signature(_FUNCTIONS[function]).bind(*args, **kwargs)
    except TypeError as error:
        raise _unsupported(f"this form of {name} ({error})") from None
    return _FUNCTIONS[function](*args, **kwargs)


_signature = functools.cache(inspect.signature)


def _unsupported(what: str) -> TypeError:
    return TypeError(
        f"{what} is not supported for Tensors: build it from supported ops, give it a rule with "
        "autograd.Function, or call it on tensor.numpy() if no gradient is needed"
    )


def _reshaping(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """For a function that changes the shape and keeps the order."""

    def apply(x: Operand, axis: Any = None) -> Tensor:
        x = as_tensor(x)
        result = function(x._data) if axis is None else function(x._data, axis)
        return shapes.reshape(x, result.shape)

    return apply


def _picking(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """For a function whose every result is one element of its first argument."""

    def apply(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not isinstance(x, Tensor) or "out" in kwargs:
            raise _unsupported(f"this form of numpy.{function.__name__}")
        return x.ravel()[function(np.arange(x.size).reshape(x.shape), *args, **kwargs)]

    return apply


def _permuting(function: Callable[..., Any]) -> Callable[..., Tensor]:
    """For a function that reorders axes: on an array of shape (0, 1, ...) it shows the order."""

    def apply(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return shapes.transpose(x, function(np.empty(range(x.ndim)), *args, **kwargs).shape)

    return apply


def _hstack(parts: Iterable[Operand]) -> Tensor:
    tensors = [_FUNCTIONS[np.atleast_1d](part) for part in parts]
    return shapes.concatenate(tensors, min(tensors[0].ndim - 1, 1))


def _vstack(parts: Iterable[Operand]) -> Tensor:
    return shapes.concatenate(map(_FUNCTIONS[np.atleast_2d], parts))


def _splitting(function: Callable[..., Any]) -> Callable[..., list[Tensor]]:
    def apply(x: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
        before = (slice(None),) * (axis % x.ndim)
        pieces = function(np.arange(x.shape[axis]), indices_or_sections)
        return [x[*before, piece] for piece in pieces]

    return apply


def _clip(
    x: Operand, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Tensor:
    low = next(bound for bound in (a_min, min, -np.inf) if bound is not None)
    high = next(bound for bound in (a_max, max, np.inf) if bound is not None)
    return arithmetic.standard("clip", x, low, high)


def _diag(x: Tensor, k: int = 0) -> Tensor:
    positions = np.diag(np.arange(1, x.size + 1).reshape(x.shape), k)
    return shapes.concatenate([np.zeros(1, x.dtype), x.ravel()])[positions]


def _diff(x: Tensor, n: int = 1, axis: int = -1) -> Tensor:
    before = (slice(None),) * (axis % x.ndim)
    for _ in range(n):
        x = x[*before, 1:] - x[*before, :-1]
    return x


def _sort(x: Tensor, axis: int = -1) -> Tensor:
    return _picking(np.take_along_axis)(x, np.argsort(x._data, axis, kind="stable"), axis)


def _trace(x: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return reductions.total(_FUNCTIONS[np.diagonal](x, offset, axis1, axis2), -1)


def _var(x: Tensor, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    centred = x - x.mean(axis, keepdims=True)
    squares = (centred * centred).sum(axis, keepdims=keepdims)
    return squares / (x.size // max(squares.size, 1) - ddof)


def _std(x: Tensor, axis: Axes = None, *, ddof: int = 0, keepdims: bool = False) -> Tensor:
    return _root(_var(x, axis, ddof=ddof, keepdims=keepdims))


def _norm(x: Tensor, ord: int | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    if not (ord is None or (ord == 2 and (x.ndim == 1 or isinstance(axis, int)))):
        raise _unsupported("a norm other than the Euclidean one")
    return _root((x * x).sum(axis, keepdims=keepdims))


def _root(squares: Tensor) -> Tensor:
    """A norm has slope 0 at 0."""
    return shapes.where(squares == 0, 0, arithmetic.standard("sqrt", squares))


_FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {
    **{f: _reshaping(f) for f in (np.atleast_1d, np.atleast_2d, np.expand_dims, np.squeeze)},
    **{f: _picking(f) for f in (np.diagonal, np.flip, np.repeat, np.roll, np.tile)},
    **{f: _picking(f) for f in (np.take, np.take_along_axis)},
    **{f: _permuting(f) for f in (np.matrix_transpose, np.moveaxis, np.swapaxes)},
    **{f: _splitting(f) for f in (np.array_split, np.split)},
    np.amax: reductions.largest,
    np.amin: reductions.smallest,
    np.astype: shapes.astype,
    np.broadcast_to: shapes.broadcast_to,
    np.clip: _clip,
    np.concatenate: shapes.concatenate,
    np.copy: Tensor.copy,
    np.cumsum: reductions.cumsum,
    np.diag: _diag,
    np.diff: _diff,
    np.dot: linalg.dot,
    np.hstack: _hstack,
    np.linalg.norm: _norm,
    np.max: reductions.largest,
    np.mean: reductions.mean,
    np.min: reductions.smallest,
    np.outer: linalg.outer,
    np.prod: reductions.prod,
    np.ravel: Tensor.ravel,
    np.reshape: shapes.reshape,
    np.sinc: lambda x: arithmetic.standard("sinc", x),
    np.sort: _sort,
    np.stack: shapes.stack,
    np.std: _std,
    np.sum: reductions.total,
    np.tensordot: linalg.tensordot,
    np.trace: _trace,
    np.transpose: shapes.transpose,
    np.var: _var,
    np.vstack: _vstack,
    np.where: shapes.where,
}
