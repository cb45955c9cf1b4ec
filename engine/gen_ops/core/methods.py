"""Gives `Tensor` the methods that it declares. They are ops, and ops are made of Tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import arithmetic, dispatch, gradients, indexing, linalg, reductions, shapes
from .tensor import Tensor


def _reflected(operator: Callable[[Any, Any], Tensor]) -> Callable[[Any, Any], Tensor]:
    return lambda self, other: operator(other, self)


def _backward(
    self: Tensor,
    head_grad: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
) -> None:
    """Fill `grad` of every attached Tensor that this one depends on."""
    gradients.backward([self], [head_grad], retain_graph, create_graph)


_OPERATORS: dict[str, Callable[[Any, Any], Tensor]] = {
    "add": arithmetic.add,
    "sub": arithmetic.subtract,
    "mul": arithmetic.multiply,
    "truediv": arithmetic.divide,
    "pow": arithmetic.power,
    "mod": lambda a, b: arithmetic.standard("mod", a, b),
    "matmul": linalg.matmul,
}
_METHODS: dict[str, Callable[..., Any]] = {
    **{f"__{name}__": operator for name, operator in _OPERATORS.items()},
    **{f"__r{name}__": _reflected(operator) for name, operator in _OPERATORS.items()},
    "__rmul__": arithmetic.multiply,  # which is quickest with the Tensor first
    "__neg__": arithmetic.negative,
    "__abs__": lambda x: arithmetic.standard("abs", x),
    "__getitem__": indexing.gather,
    "__setitem__": lambda x, key, value: x._become(indexing.replace(x, key, value)),
    "__array_ufunc__": dispatch.call_ufunc,
    "__array_function__": dispatch.call_function,
    "astype": shapes.astype,
    "reshape": lambda x, *shape: shapes.reshape(x, shape[0] if len(shape) == 1 else shape),
    "transpose": lambda x, *axes: shapes.transpose(x, axes[0] if len(axes) == 1 else axes or None),
    "sum": reductions.total,
    "mean": reductions.mean,
    "prod": reductions.prod,
    "max": reductions.largest,
    "min": reductions.smallest,
    "backward": _backward,
}
for name, method in _METHODS.items():
    setattr(Tensor, name, method)
