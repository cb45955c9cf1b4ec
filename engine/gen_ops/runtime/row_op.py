"""A row-wise op, as a generated package exports it."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from ..containers import Unwrapping
from ..containers.call import PLAIN, outermost
from ..core.arrays import Shape
from ..core.shapes import reshape, transpose
from ..core.tensor import Tensor
from ..symbolic import naming
from . import arguments as prepare
from .definition import RowResult
from .op import BaseOp, P
from .row_layout import Layout, check_label, integers, lay_out
from .row_rule import RowKernel, Stage

_PLANS = 64
_asarray = np.asarray


class RowOp(BaseOp[P]):
    """An op that works along an axis. Arrays give arrays, and Tensors give Tensors."""

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        is_usual = not kwargs and len(args) == self._required
        bound: Sequence[Any] = args + self._defaults if is_usual else self._bind(*args, **kwargs)
        *arguments, axis = bound
        if not PLAIN.issuperset(map(type, arguments)) and outermost(arguments) and axis is not None:
            counts = len(self.inputs), len(self._results)
            call = Unwrapping(self.__name__, self._evaluate, *counts, axis, self._roles[0])
            results = call(*arguments)
        else:
            results = self._evaluate(axis, *arguments)
        return results if self._definition.returns_tuple else results[0]

    def _evaluate(self, axis: int, *arguments: Any) -> tuple[Any, ...]:
        labels, operands = self._roles[0], [*arguments]
        for position in labels:
            operands[position] = 0
        if arrays := self._ready.arrays(operands):
            dtype = arrays[0].dtype
            operands = operands if type(operands[0]) is Tensor else []
        else:
            arrays, operands, dtype = self._converted(operands, arguments)
        for position in labels:
            arrays[position] = integers(self._definition, position, arguments[position])
        shapes = [operator.index(axis)]
        for array in arrays:
            shapes.append(array.shape)
        layout, wanted, is_plain = self._plan(*shapes)
        shape, stage = layout.shape, self._stage
        for position in layout.numbers:  # a Tensor may hold a NumPy scalar
            arrays[position] = _asarray(arrays[position])
        for position in labels:
            check_label(self._definition, position, arrays[position], shape[-1])
            arrays[position] = arrays[position][..., None]
        for position, padded, order in layout.moves:
            arrays[position] = arrays[position].reshape(padded).transpose(order)
            if operands and position < len(self.inputs):
                operands[position] = _moved(operands[position], padded, order)
        if operands and self._is_one_a_row and dtype is arrays[0].dtype:
            return (stage.one_a_row(operands, arrays, shape),)
        if operands:
            results = stage.apply(operands, arrays, shape, wanted)
        else:
            results = list(stage.kernel(arrays, arrays[0].dtype, shape, wanted))
        if not is_plain or dtype is not arrays[0].dtype:
            for i, result in enumerate(self._results):
                results[i] = _restored(results[i], result, layout, dtype)
        return tuple(results)

    @functools.cached_property
    def _plan(self) -> Callable[..., tuple[Layout, Sequence[Shape], bool]]:
        """For an axis and shapes: the layout, the results' shapes, and whether those can stay."""

        @functools.lru_cache(_PLANS)
        def plan(axis: int, *shapes: Shape) -> tuple[Layout, Sequence[Shape], bool]:
            layout = lay_out(self.__name__, self._definition.variables, shapes, *self._roles, axis)
            is_plain = not layout.restore and all(_is_row(r, layout) for r in self._results)
            return layout, [layout.shape] * len(self._results), is_plain

        return plan

    @property
    def labels(self) -> tuple[str, ...]:
        """The data that index a row."""
        return self._definition.labels

    def derivative(self, *inputs: str, **_: object) -> NoReturn:
        raise TypeError(
            f"{self.__name__} is row-wise, so its derivatives are not elementwise: use "
            "gen_ops.func.grad, vjp or jacobian, or record it with gen_ops.autograd"
        )

    derivatives = derivative

    @property
    def __signature__(self) -> inspect.Signature:
        signature = super().__signature__
        *others, axis = signature.parameters.values()
        return signature.replace(parameters=[*others, axis.replace(annotation=int)])

    def _converted(
        self, operands: Sequence[Any], arguments: Sequence[Any]
    ) -> tuple[list[Any], list[Any], np.dtype[Any]]:
        """The kernel's arrays, the graph's operands if any is a Tensor, and the results' dtype."""
        values = prepare.checked_values(self._definition, operands)
        dtype = prepare.result_dtype(values, len(self.inputs))
        working = prepare.working_dtype(dtype)
        if not any(isinstance(argument, Tensor) for argument in arguments):
            return [prepare.cast(value, working) for value in values], [], dtype
        tensors = prepare.as_operands(operands, values, working)
        return [tensor._data for tensor in tensors], tensors, dtype

    @functools.cached_property
    def _roles(self) -> tuple[tuple[int, ...], int]:
        """The positions of the labels, and of the first param."""
        names = self._definition.variables
        return tuple(map(names.index, self.labels)), len(names) - len(self._definition.params)

    @functools.cached_property
    def _results(self) -> Sequence[RowResult]:
        return self._definition.results

    @functools.cached_property
    def _is_one_a_row(self) -> bool:
        """As a loss is."""
        return len(self._results) == 1 and not self._results[0].spread_by

    @functools.cached_property
    def _stage(self) -> Stage:
        inputs = range(len(self.inputs))
        return Stage(self._kernel, 0, inputs, len(self._definition.variables), len(self._results))

    def _kernel(self, order: int) -> RowKernel:
        if order <= self.order:
            return self._backend.row_kernel(naming.row_kernel(order))
        from .row_plain import plain_kernel

        return plain_kernel(self._definition, order)


def _moved(operand: Any, shape: Shape, order: Shape) -> Any:
    return transpose(reshape(operand, shape), order) if isinstance(operand, Tensor) else operand


def _is_row(result: RowResult, layout: Layout) -> bool:
    """Whether, in this call, something that it reads outside reductions varies along the row."""
    length = layout.shape[-1]
    return any(not length or layout.shapes[i][-1:] == (length,) for i in result.spread_by)


def _restored(data: Any, result: RowResult, layout: Layout, dtype: np.dtype[Any]) -> Any:
    """A kernel's result with its row back in place, or without one if it is one number a row."""
    if not result.spread_by:
        data = data.reshape(layout.shape[:-1])
    elif not _is_row(result, layout):
        data = data[..., 0]
    elif layout.restore:
        data = data.transpose(layout.restore)
    if isinstance(data, Tensor):
        return data if data._data.dtype is dtype else data.astype(dtype)
    return prepare.cast(data, dtype)[()]
