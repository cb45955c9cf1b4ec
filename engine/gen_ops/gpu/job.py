"""The launches of one pass, ready to run on any tensors of the layouts that it was planned for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .launch import Launcher, is_interpreted
from .source import Source


class Plan(NamedTuple):
    sources: list[tuple[Source, list[int]]]  # each with its outputs
    parts: dict[int, tuple[int, int]]  # their count and size, for each output that is added up last


class Kept(NamedTuple):
    """What the value's kernel leaves for those of the gradients."""

    is_quick: bool
    reductions: int
    shape: tuple[int, ...]  # of each


class Job:
    """The operands at `numbers` are passed by value. The outputs at `strays` are on the CPU."""

    def __init__(
        self,
        plan: Plan,
        device: torch.device,
        working: torch.dtype,
        numbers: Sequence[int],
        strays: Sequence[int],
        kept: Kept | None,
    ) -> None:
        self._launches = [(Launcher(source, device), chosen) for source, chosen in plan.sources]
        self._adding_up = self._launches.pop()[0] if plan.parts else None
        self._sizes = {i: count * size for i, (count, size) in plan.parts.items()}
        self._where: dict[str, Any] = {"dtype": working, "device": device}
        self._numbers, self._strays, self._kept = numbers, strays, kept
        self.is_lasting = device.type != "cpu" and not is_interpreted(device)

    def __call__(
        self, operands: Sequence[Any], outputs: Sequence[Tensor], notes: list[Any] | None
    ) -> None:
        """An operand that is passed by value may be a Python float."""
        arrays, results = [*operands, *(notes or ())[1:]], [*outputs]
        for i in self._numbers:
            if isinstance(x := arrays[i], Tensor):
                arrays[i] = x.item() if x.is_floating_point() else int(x)
        for i in self._strays:
            results[i] = torch.empty_like(outputs[i], device=self._where["device"])
        if (kept := self._kept) and notes is not None:
            totals = [torch.empty(kept.shape, **self._where) for _ in range(kept.reductions)]
            notes += kept.is_quick, *totals
            results += totals
        written, pairs = results.copy(), list[Tensor]()
        for i, size in self._sizes.items():
            written[i] = torch.empty(size, **self._where)
            pairs += written[i], results[i]
        for launch, chosen in self._launches:
            launch([*arrays, *map(written.__getitem__, chosen)])
        if self._adding_up:
            self._adding_up(pairs)
        for i in self._strays:
            outputs[i].copy_(results[i])
