"""The passes of an op with small fixed shapes, derived from its stored formulas."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from ..symbolic.expr import Expr, loads, variable
from ..symbolic.plain import Evaluator, expanded
from ..symbolic.rows import Levels, computed, pull_back
from ..symbolic.shapes import entries, entry_names


class EntryGraphs:
    """The names of each operand's entries, and the formulas of each output's."""

    def __init__(self, operands: Sequence[list[str]], outputs: Sequence[Sequence[Expr]]) -> None:
        self.operands, self.outputs = operands, outputs
        self.names = [name for operand in operands for name in operand]
        self.roots = [root for output in outputs for root in output]

    @classmethod
    def stored(
        cls, texts: Sequence[str], names: Sequence[str], shapes: Sequence[Sequence[int]]
    ) -> EntryGraphs:
        return cls(list(map(entry_names, names, shapes)), [entries(loads(t)) for t in texts])

    def after(self, given: Sequence[int], wanted: Sequence[int]) -> EntryGraphs:
        """The gradients of the operands at `wanted`, from those of the outputs at `given`. With no
        `wanted`, the tangents of the outputs from those of the operands at `given`."""
        count = len(self.operands)
        if not wanted:
            # Gradients are linear in their heads, so this is their gradient by the heads.
            back = self.after(range(len(self.outputs)), given)
            both = back.after(range(len(given)), range(count, len(back.operands)))
            return EntryGraphs([*self.operands, *both.operands[-len(given) :]], both.outputs)
        stem = f"_{self.names[-1]}"  # which no variable and no earlier head has
        heads = [entry_names(f"{stem}{i}", [len(self.outputs[i])]) for i in given]
        seeds = [
            (root, variable(name))
            for i, head in zip(given, heads, strict=True)
            for root, name in zip(self.outputs[i], head, strict=True)
        ]
        names = [name for i in wanted for name in self.operands[i]]
        levels = Levels([*self.names, *(head.name for _, head in seeds)])
        found = dict(zip(names, pull_back(seeds, names, levels), strict=True))
        gradients = [[found[name] for name in self.operands[i]] for i in wanted]
        return EntryGraphs([*self.operands, *heads], gradients)

    @functools.cached_property
    def evaluator(self) -> Evaluator:
        return Evaluator(list(map(expanded, computed(self.roots, Levels(self.names)))))
