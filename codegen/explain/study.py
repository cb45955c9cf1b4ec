"""The story of one result of an op: its derivatives, branches, landmarks and cost."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from gen_ops.accuracy.reference import Reference, Truth
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.caveat import summarised
from gen_ops.symbolic.primitives import PRIMITIVES
from gen_ops.symbolic.text import to_text

from ..graph.machine import to_machine
from ..notation.tidy import tidy
from ..program import Dtype, Op, Partial, Program, Result
from ..schedule.lower import lower
from ..stabilise import subject_of
from .branches import Branch, Branches, branch_of
from .floats import graph
from .landmarks import Landmark, Landmarks
from .lines import lines

_COSTLY = 6  # multiplications


@dataclass(frozen=True)
class PartialStory:
    label: str
    formula: str  # tidied
    branches: tuple[Branch, ...]
    operations: str


@dataclass(frozen=True)
class AtomStory:
    name: str
    formula: str
    branches: tuple[Branch, ...]


@dataclass(frozen=True)
class LineStory:
    setting: str  # the variables that were held still
    landmarks: tuple[Landmark, ...]


@dataclass(frozen=True)
class Story:
    """Of one result of an op."""

    partials: tuple[PartialStory, ...]
    lines: tuple[LineStory, ...]
    caveats: tuple[str, ...]
    atoms: tuple[AtomStory, ...] = ()


class Study:
    """One result of an op, beside its reference."""

    def __init__(self, subject: Subject, result: Result) -> None:
        self.subject, self.result = subject, result
        self.truth: Callable[[Row], Truth] = functools.cache(Reference(subject))

    def story(self, dtype: Dtype) -> Story:
        return Story(self.partials(dtype), self.lines(), self.warnings(), self.atoms(dtype))

    def warnings(self) -> tuple[str, ...]:
        return tuple(summarised([self.result.caveats], self.subject.domains))

    def atoms(self, dtype: Dtype) -> tuple[AtomStory, ...]:
        outlines = filter(None, (partial.outlines[dtype] for partial in self.result.partials))
        return tuple(
            AtomStory(atom.name, atom.text, tuple(map(branch_of, atom.pieces)))
            for atom in dict.fromkeys(atom for outline in outlines for atom in outline.atoms)
        )

    def partials(self, dtype: Dtype) -> tuple[PartialStory, ...]:
        branches = Branches(self.subject, self.result, dtype, self.truth)
        return tuple(
            PartialStory(
                label=partial.label,
                formula=self.derivatives.get(self._wrt(partial), partial.text),
                branches=branches.of(partial),
                operations=self._operations(partial, dtype),
            )
            for partial in self.result.partials
        )

    def lines(self) -> tuple[LineStory, ...]:
        found = (
            LineStory(line.setting, tuple(Landmarks(line, self.result, self.truth)))
            for line in lines(self.subject)
        )
        return tuple(story for story in found if story.landmarks)

    @functools.cached_property
    def derivatives(self) -> dict[tuple[str, ...], str]:
        """Each one tidied, by the inputs that it is taken by."""
        return {
            self._wrt(partial): to_text(tidy(partial.graph)) for partial in self.result.partials[1:]
        }

    def _wrt(self, partial: Partial) -> tuple[str, ...]:
        return tuple(self.subject.inputs[i] for i in partial.wrt)

    def _operations(self, partial: Partial, dtype: Dtype) -> str:
        names, kernel = self.subject.names, partial.kernel
        naive = lower([to_machine(graph(partial.plain, names))], names)
        full, usual = kernel.full[dtype], kernel.usual[dtype]
        tests = " with the tests for rare inputs" * bool(usual)
        return f"{_count(usual or full)}{tests}; the naive form has {_count(naive)}"


def studies(op: Op) -> list[Study]:
    """None for a row-wise op."""
    pairs = zip(op.spec.results, op.results, strict=False)
    return [Study(subject_of(op.spec, formula), result) for formula, result in pairs]


def _count(program: Program) -> str:
    ops = Counter(step.op for step in program.steps if step.op in PRIMITIVES)
    costly = [f"{n} {op}" for op, n in sorted(ops.items()) if PRIMITIVES[op].cost >= _COSTLY]
    return f"{len(program.steps)} ({', '.join(costly)})" if costly else str(len(program.steps))
