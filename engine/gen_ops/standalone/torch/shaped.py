"""The passes of an op with small fixed shapes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..compiled import _load
from ..rule import _Function
from .passes import _Pass
from .plan import _Plan


class _ShapedPass(_Pass):
    @functools.cached_property
    def sweep(self) -> Any:
        return self.parent.sweep.after(self.given, self.wanted) if self.parent else self.rule.value

    def _summed(self, plan: _Plan, results: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(self.outputs, results, strict=True)
        return [result.sum_to_size(plan.layout.shapes[like]) for like, result in pairs]

    def natively(
        self, kernels: Any, plan: _Plan, operands: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> bool:
        if not (all(x.is_cpu for x in operands) and (own := _load("shaped", self.rule.name))):
            return False

        def launch(stage: Any, order: int, taken: Sequence[Any], targets: Sequence[Any]) -> bool:
            if is_there := bool(own.has(order)):
                own.run(stage, order, taken, targets, plan.layout.whole, torch.get_num_threads())
            return is_there

        return self.filled(launch, plan, operands, outputs)

    def filled(
        self, launch: _Function, plan: _Plan, operands: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> bool:
        """`launch` runs a stage's kernel into contiguous targets, and says whether there is one."""
        device = next((x.device for x in operands if not x.is_cpu), operands[0].device)
        batch, spare = plan.layout.whole, dict(enumerate(outputs))

        def run(stage: Any, order: int, taken: Sequence[Any], places: Any) -> list[Any] | None:
            targets = []
            for place, core in zip(places, stage.output_cores, strict=True):
                x, shape = spare.pop(place, None), (*batch, *core)
                found = x is not None and x.is_contiguous() and (x.shape, x.dtype, x.device)
                is_ready = place is None or found == (shape, plan.working, device)
                targets.append(x if is_ready else taken[0].new_empty(shape, device=device))
            return targets if launch(stage, order, taken, targets) else None

        results = self.sweep.natively([x.to(plan.working) for x in operands], run)
        for output, result in zip(
            outputs, self._summed(plan, results) if results else (), strict=False
        ):
            if result.data_ptr() != output.data_ptr():
                output.copy_(result)
        return results is not None

    def in_torch(self, plan: _Plan, operands: Sequence[Tensor]) -> list[Tensor]:
        return self._summed(plan, self.sweep.evaluate(operands, plan.layout.whole))
