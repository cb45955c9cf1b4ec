"""From the arguments of a call to operands of one dtype, or to an error that names the argument."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    PYTHON_NUMBERS,
    float_dtype,
    quietly,
    real_array,
)
from ..core.tensor import Tensor
from ..core.trace import is_differentiated, to_save, wrap
from .definition import Definition


def ready_arrays(definition: Definition, arguments: Sequence[Any]) -> list[Any] | None:
    """The kernels' arguments if a call needs no casting or copying, as most do not.

    Such a call has Tensors of one dtype, float32 or float64, and Python numbers after the first.
    """
    first = arguments[0]
    if type(first) is not Tensor or (dtype := first._data.dtype).itemsize < FLOAT32.itemsize:
        return None
    arrays: list[Any] = []
    for argument in arguments:
        if type(argument) in PYTHON_NUMBERS:
            arrays.append(quietly().run(np.array, argument, dtype))
        elif type(argument) is not Tensor or argument._data.dtype != dtype:
            return None
        elif argument._node is None or len(arrays) < len(definition.inputs):
            arrays.append(argument._data)
        else:
            return None
    if definition.params and definition.domains:
        _check_params(definition, arguments)
    return arrays


def checked_values(definition: Definition, arguments: Sequence[Any]) -> list[Any]:
    """Each argument as an array or a Python number."""
    values = []
    for position, argument in enumerate(arguments):
        if type(argument) in PYTHON_NUMBERS:
            values.append(argument)
        elif isinstance(argument, Tensor):
            if position >= len(definition.inputs) and is_differentiated(argument):
                raise TypeError(
                    f"{_named(definition, position)} gets no gradient, but it is being "
                    "differentiated: declare it under `inputs`, or detach it"
                )
            values.append(argument._data)
        else:
            try:
                values.append(real_array(argument))
            except TypeError as error:
                raise TypeError(f"{_named(definition, position)}: {error}") from None
    if definition.params:
        _check_params(definition, values)
    return values


def _named(definition: Definition, position: int) -> str:
    return f"{definition.name}: {definition.variables[position]}"


def _check_params(definition: Definition, values: Sequence[Any]) -> None:
    for position, name in enumerate(definition.params, len(values) - len(definition.params)):
        value, domain = values[position], definition.domains.get(name)
        if domain and not getattr(value, "ndim", 0) and value not in domain:
            raise ValueError(f"{definition.name}: {name} = {value} is outside its domain {domain}")


def result_dtype(values: Sequence[Any], inputs: int) -> np.dtype[Any]:
    """The inputs decide. If they are all Python numbers, they follow the other arrays."""
    dtype = _widest(values[:inputs])
    if dtype is None:
        dtype = _widest(values[inputs:])
    return FLOAT64 if dtype is None else dtype


def _widest(values: Sequence[Any]) -> np.dtype[Any] | None:
    widest = None
    for value in values:
        if type(value) not in PYTHON_NUMBERS and value.dtype.kind != "b":
            dtype = float_dtype(value.dtype)
            if widest is None or dtype.itemsize > widest.itemsize:
                widest = dtype
    return widest


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return FLOAT32 if dtype is FLOAT16 else dtype


def cast(value: Any, dtype: np.dtype[Any]) -> Any:
    if type(value) in PYTHON_NUMBERS:
        return quietly().run(np.array, value, dtype)
    return value if value.dtype == dtype else quietly().run(value.astype, dtype)


def as_operands(
    arguments: Sequence[Any], values: Sequence[Any], dtype: np.dtype[Any]
) -> list[Tensor]:
    """Tensors of `dtype` that a node can save."""
    will_save = any(map(is_differentiated, arguments))
    operands = []
    for argument, value in zip(arguments, values, strict=True):
        if isinstance(argument, Tensor):
            operands.append(argument if value.dtype == dtype else argument.astype(dtype))
        else:
            data = cast(value, dtype)
            operands.append(wrap(to_save(argument, data) if will_save and data is value else data))
    return operands


def check_shapes(definition: Definition, values: Sequence[Any]) -> None:
    """Explains a kernel's failure to broadcast in the op's own names."""
    shapes = [np.shape(value) for value in values]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        named = zip(definition.variables, shapes, strict=True)
        listed = ", ".join(f"{name} {shape}" for name, shape in named if shape)
        raise ValueError(f"{definition.name}: these shapes do not broadcast: {listed}") from None
