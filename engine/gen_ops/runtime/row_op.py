"""A row-wise op, as a generated package exports it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..containers import Unwrapping
from ..containers.call import PLAIN, outermost
from ..core.arrays import Shape
from ..core.tensor import Tensor
from ..standalone.layout import _axes_of, _Layout
from ..standalone.rows import _RowRule
from ..symbolic import naming
from . import arguments as prepare
from .definition import RowResult
from .op import BaseOp, P
from .row_layout import check_labels, integers, rule_of
from .row_plain import plain_kernel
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
            call = Unwrapping(
                self.__name__, self._evaluate, *counts, axis, tuple(self._rule.labels)
            )
            results = call(*arguments)
        else:
            results = self._evaluate(axis, *arguments)
        return results if self._definition.returns_tuple else results[0]

    def _evaluate(self, axis: Any, *arguments: Any) -> tuple[Any, ...]:
        rule, operands = self._rule, [*arguments]
        labels = rule.labels
        for position in labels:
            operands[position] = 0
        if arrays := self._ready.arrays(operands):
            dtype = arrays[0].dtype
            operands = operands if type(operands[0]) is Tensor else []
        else:
            arrays, operands, dtype = self._converted(operands, arguments)
        for position in labels:
            arrays[position] = integers(self._definition, position, arguments[position])
        shapes: list[Any] = [(axis,) if type(axis) is int else _axes_of(self.__name__, axis)]
        for array in arrays:
            shapes.append(array.shape)
        layout, wanted, moved, is_plain = self._plan(*shapes)
        shape, stage = layout.shape, self._stage
        for position in moved:  # a Tensor may hold a NumPy scalar
            arrays[position] = layout.line_up(np, position, _asarray(arrays[position]))
            if operands and position < len(self.inputs) and isinstance(operands[position], Tensor):
                operands[position] = layout.line_up(np, position, operands[position])
        if labels:
            check_labels(rule, arrays, shape[-1])
        if operands and self._is_one_a_row and dtype is arrays[0].dtype:
            return (stage.one_a_row(operands, arrays, shape),)
        if operands:
            results = stage.apply(operands, arrays, shape, wanted)
        else:
            results = list(stage.kernel(arrays, arrays[0].dtype, shape, wanted))
        if not is_plain or dtype is not arrays[0].dtype:
            for i, result in enumerate(results):
                results[i] = _as_dtype(layout.put_back(np, len(arrays) + i, result), dtype)
        return tuple(results)

    @functools.cached_property
    def _plan(self) -> Callable[..., tuple[_Layout, Sequence[Shape], Sequence[int], bool]]:
        """For axes and shapes: the layout, the kernel's results' shapes, the arguments that are
        not ready, and whether the results are."""

        @functools.lru_cache(_PLANS)
        def plan(axes: Shape, *shapes: Shape) -> Any:
            ndim = max(len(s) for i, s in enumerate(shapes) if i not in self._rule.labels)
            for axis in axes if ndim else ():
                normalize_axis_index(axis, ndim, self.__name__)  # for NumPy's own error
            layout = self._rule.lay_out(shapes, axes)
            ready = [layout.is_last and s and not layout.dropped[i] for i, s in enumerate(shapes)]
            moved = [i for i, is_ready in enumerate(ready) if not is_ready]
            is_plain = layout.is_last and not any(layout.dropped[len(shapes) :])
            return layout, [layout.shape] * len(self._results), moved, is_plain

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
        return signature.replace(
            parameters=[*others, axis.replace(annotation=int | tuple[int, ...])]
        )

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
    def _rule(self) -> _RowRule:
        return rule_of(self._definition)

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
        return plain_kernel(self._rule, order)


def _as_dtype(data: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(data, Tensor):
        return data if data._data.dtype is dtype else data.astype(dtype)
    return prepare.cast(data, dtype)[()]
