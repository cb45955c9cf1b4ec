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
from ..core.tensor import Tensor, is_differentiated, wrap
from ..core.trace import to_save
from .definition import Definition

_ndarray = np.ndarray  # `np.name` is looked up slowly


class Ready:
    """Finds the kernels' arguments if a call needs no casting or copying, as most do not.

    Such a call has only Tensors or only arrays, of one dtype, and Python numbers after the first.
    """

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._inputs = len(definition.inputs)
        self._first_param = self._inputs + len(definition.data)
        # A literal or a default is the same object in each call, so it is checked and cast once.
        self._last: list[tuple[object, Any]] = [(self, None)] * len(definition.variables)
        self._later = tuple(range(1, len(definition.variables)))

    def arrays(self, arguments: Sequence[Any]) -> list[Any] | None:
        array = arguments[0]
        if (kind := type(array)) is Tensor:
            array = array._data
        elif kind is not _ndarray:
            return None
        dtype, arrays = array.dtype, [array]
        if dtype is not FLOAT32 and dtype not in (FLOAT64, FLOAT32):
            return None
        for position in self._later:
            array = arguments[position]
            if type(array) is kind and position < self._first_param:
                if kind is Tensor:
                    if position >= self._inputs and array._node:
                        return None
                    array = array._data
                if array.dtype is not dtype and array.dtype != dtype:
                    return None
            elif array is (last := self._last[position])[0] and last[1].dtype is dtype:
                array = last[1]
            elif type(array) in PYTHON_NUMBERS:
                array = self._remember(position, array, dtype)
            else:
                return None
            arrays.append(array)
        return arrays

    def _remember(self, position: int, number: float, dtype: np.dtype[Any]) -> Any:
        if position >= self._first_param:
            _check_param(self._definition, self._definition.variables[position], number)
        array = cast(number, dtype)
        self._last[position] = number, array
        return array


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
    for name, value in zip(definition.params, values[-len(definition.params) :], strict=False):
        _check_param(definition, name, value)
    return values


def _named(definition: Definition, position: int) -> str:
    return f"{definition.name}: {definition.variables[position]}"


def _check_param(definition: Definition, name: str, value: Any) -> None:
    domain = definition.domains.get(name)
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
