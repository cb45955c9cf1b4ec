"""The passes of a row-wise op."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..layout import _Layout
from ..rule import _Function
from .passes import _Pass
from .plan import _Plan


class _Stage(NamedTuple):
    """The kernel of a pass. It takes a head for every result of each kernel before it, and gives
    the gradients of the inputs and of all the earlier heads."""

    order: int
    operands: list[int | None]  # their positions in the pass, None where the pass has no such head
    per_row: list[bool]  # for each of those
    outputs: list[int | None]  # likewise for its results
    reduced: list[bool]


class _RowPass(_Pass):
    @functools.cached_property
    def stage(self) -> _Stage | None:
        """None past the op's order, and in forward mode."""
        rule, count = self.rule, self.count
        if not self.parent:
            operands, outputs = range(count), range(len(self.outputs))
            return _Stage(0, [*operands], rule.per_row[:count], [*outputs], rule.per_row[count:])
        before = self.parent.stage
        if not (before and self.wanted and before.order + 1 < len(rule.kernels)):
            return None
        heads = {i: head for head, i in enumerate(self.given, len(self.parent.operands))}
        wanted = {operand: i for i, operand in enumerate(self.wanted)}
        moving = [*range(len(rule.inputs)), *range(count, len(before.operands))]
        return _Stage(
            before.order + 1,
            [*before.operands, *map(heads.get, before.outputs)],
            [*before.per_row, *before.reduced],
            [wanted.get(before.operands[i]) for i in moving],
            [before.per_row[i] for i in moving],
        )

    @functools.cached_property
    def names(self) -> list[str]:
        return [*self.rule.variables, *(f"_head{i}" for i in range(self.count, len(self.operands)))]

    @functools.cached_property
    def graphs(self) -> Any:
        """The pass as formulas, for where it has no kernel."""
        if not self.parent:
            return self.rule.graphs(self.rule.stable)
        flags, before, names = self.rule.per_row, self.parent.graphs, self.names
        per_row = {name for name, like in zip(names, self.operands, strict=True) if flags[like]}
        new = dict(zip(self.given, names[len(self.parent.operands) :], strict=True))
        if self.wanted:
            return before.backward(new, [names[i] for i in self.wanted], per_row)
        tangents = {names[i]: tangent for i, tangent in new.items()}
        return before.forward(tangents, [flags[like] for like in self.outputs], per_row)

    def _line_up(self, layout: _Layout, position: int, x: Tensor) -> Tensor:
        """An operand, or one of the outputs after them."""
        like = (*self.operands, *self.outputs)[position]
        lined: Tensor = layout.line_up(torch, like, x)
        if position < len(self.operands) and layout.dropped[like] and not self.rule.per_row[like]:
            # That result is the first entry of a row of equal ones.
            return torch.nn.functional.pad(lined, (0, layout.shape[-1] - 1))
        return lined

    def _of_kernel(self, stage: _Stage, lined: Sequence[Tensor]) -> list[Tensor]:
        return [lined[0].new_zeros(()) if i is None else lined[i] for i in stage.operands]

    def _restored(self, layout: _Layout, like: int, lined: Tensor) -> Tensor:
        result: Tensor = layout.put_back(torch, like, lined)
        if like >= self.count:
            return result
        return result.sum_to_size(layout.padded[like]).reshape(layout.shapes[like])

    def natively(
        self, kernels: Any, plan: _Plan, operands: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> _Function | bool:
        if not (stage := self.stage):
            return False
        layout, first = plan.layout, len(operands)
        line_up = functools.partial(self._line_up, layout)
        # A gradient may be summed over the rows, unlike the first entries of a result's rows.
        gradients = {first + i: like for i, like in enumerate(self.outputs) if like < self.count}
        job = kernels.rows(
            stage.order,
            [*operands, *outputs],
            (stage.operands, [None if i is None else first + i for i in stage.outputs]),
            self.rule.labels,
            gradients,
            line_up,
            lambda position, x: self._restored(layout, self.outputs[position - first], x),
            plan.working,
            layout.shape,
            [(slot, math.prod(layout.runs(like))) for slot, like in gradients.items()],
        )

        def checked(tensors: Sequence[Any]) -> None:
            def operand(i: int) -> Tensor:
                is_number = isinstance(x := tensors[i], float)
                return line_up(i, torch.scalar_tensor(x, dtype=plan.working) if is_number else x)

            if job.fill(tensors):
                self.rule.check_labels(operand, layout.shape[-1])

        return checked

    def in_torch(self, plan: _Plan, operands: Sequence[Tensor]) -> list[Tensor]:
        rule, layout = self.rule, plan.layout
        lined = [self._line_up(layout, i, x) for i, x in enumerate(operands)]
        *batch, length = layout.shape
        is_readable = all(type(x) is Tensor and x.is_cpu for x in lined)
        if stage := self.stage:
            run = rule.rescued if is_readable and not torch._C._is_tracing() else rule.run
            found = run(stage.order, self._of_kernel(stage, lined), length, stage.per_row)
            results = [found[stage.outputs.index(i)] for i in range(len(self.outputs))]
        else:
            named = dict(zip(self.names, lined, strict=True))
            results = self.graphs.evaluate(named.get, lined[0], length, rule.arrays)
        results = [r if isinstance(r, Tensor) else lined[0].new_full((), r) for r in results]
        if is_readable:
            rule.check_labels(lined.__getitem__, length)
        else:
            for position in rule.labels:
                # No trip to the host. ONNX drops the assertion, and so gets a row of NaN.
                misses = rule.misses(position, lined.__getitem__, length)
                message = f"{rule.name}: {rule.variables[position]} is out of range"
                torch._assert_async(~misses.any(), ascii(message)[1:-1])
                results = [torch.where(misses, torch.nan, result) for result in results]
        return [
            self._restored(layout, like, result.expand(*batch, 1 if rule.per_row[like] else length))
            for like, result in zip(self.outputs, results, strict=True)
        ]
