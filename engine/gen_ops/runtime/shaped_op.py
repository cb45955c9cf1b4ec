"""An op with small fixed shapes, as a generated package exports it."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np

from ..containers.call import PLAIN, kind_of
from ..core.arrays import Shape
from ..core.tensor import Tensor
from ..standalone.numpy import _ARRAYS
from ..standalone.shaped import _ShapedRule
from ..symbolic.naming import Wrt
from . import arguments as prepare
from .op import Differentiable, P
from .row_rule import RowKernel, Stage

_RECYCLED_SIZE = 1 << 12


class ShapedOp(Differentiable[P]):
    """An op on vectors and matrices in the last axes. Arrays give arrays, and Tensors Tensors.

    A derivative has the result's axes, then those of each input that is named.
    """

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        is_usual = not kwargs and len(args) == self._required
        arguments = args + self._defaults if is_usual else self._bind(*args, **kwargs)
        return self._evaluate(((),), arguments)[0]

    def _evaluate(self, wrts: Sequence[Wrt], arguments: Sequence[Any]) -> Sequence[Any]:
        if not PLAIN.issuperset(map(type, arguments)) and "lazy" in map(kind_of, arguments):
            raise TypeError(f"{self.__name__} has shapes, so map it over a Dask array's blocks")
        values = prepare.checked_values(self._definition, arguments)
        dtype = prepare.result_dtype(values, len(self.inputs))
        working = prepare.working_dtype(dtype)
        operands: list[Any]
        if any(isinstance(argument, Tensor) for argument in arguments):
            operands = prepare.as_operands(arguments, values, working)
        else:
            operands = [prepare.cast(value, working) for value in values]
        batch = self._batch(*(x.shape for x in operands))
        found = []
        for wrt in wrts:
            run = self._run
            results = self._rule.derivative(wrt, operands, run) if wrt else run(0, operands, batch)
            results = [_as_dtype(result, dtype) for result in results]
            found.append(tuple(results) if self.returns_tuple else results[0])
        return found

    def _run(self, order: int, operands: Sequence[Any], batch: Shape | None = None) -> Any:
        stage, sweep = self._stage, self._rule.stage(order)
        for _ in range(order):
            stage = stage._next
        arrays = [x._data if isinstance(x, Tensor) else x for x in operands]
        batch = sweep.batch(arrays) if batch is None else batch
        wanted = [batch] * len(sweep.outputs)
        if isinstance(operands[0], Tensor):
            return stage.apply(operands, arrays, batch, wanted)
        return stage.kernel(arrays, arrays[0].dtype, batch, wanted)

    @functools.cached_property
    def _batch(self) -> Any:
        """From the arguments' shapes, the one that their leading axes broadcast to."""
        return functools.lru_cache(64)(lambda *shapes: self._rule.lay_out(shapes).whole)

    @functools.cached_property
    def _rule(self) -> _ShapedRule:
        """For shapes alone. The rule in `numpy_ops` has the formulas."""
        own = self._definition
        rule = _ShapedRule(
            own.name, _ARRAYS, own.cores, inputs=own.inputs, data=own.data, params=[*own.params]
        )
        for result in own.results:
            rule.add_result(result.formula)
        return rule

    @functools.cached_property
    def _stage(self) -> Stage:
        own = self._definition
        return Stage(self._kernel, 0, range(len(own.inputs)), len(own.variables), len(own.results))

    def _kernel(self, order: int) -> RowKernel:
        sweep, files, compiled = self._rule.stage(order), self._definition.files, None
        if self.backend == "c":
            native = import_module("gen_ops.native")
            library = native.load(self._definition.source, files.read)
            compiled = import_module("gen_ops.native.shaped").Kernels(library)

        def kernel(arrays: Sequence[Any], dtype: Any, batch: Shape, wanted: Any) -> list[Any]:
            # A gradient that is missing comes as a single 0.
            pairs = zip(arrays, sweep.cores, strict=True)
            operands = [None if x is None or x.ndim < len(core) else x for x, core in pairs]
            if not (compiled and compiled.has(order)):
                with np.errstate(all="ignore"):
                    plain = files.numpy_ops._RULES[self.__name__].stage(order)
                    return list(plain.evaluate(operands, batch))
            is_large = math.prod(batch) >= _RECYCLED_SIZE
            empty = functools.partial(native.recycling, np.empty) if is_large else np.empty
            outputs = zip(wanted, sweep.output_cores, strict=True)
            targets = [None if w is None else empty(batch + core, dtype) for w, core in outputs]
            compiled.run(sweep, order, operands, targets, batch)
            return targets

        return kernel


def _as_dtype(data: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(data, Tensor):
        return data if data._data.dtype is dtype else data.astype(dtype)
    return prepare.cast(data, dtype)[()]
