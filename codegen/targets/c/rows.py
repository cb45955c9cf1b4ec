"""A row kernel as passes over one row, each ending in the reductions that the next one needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gen_ops.symbolic.expr import CONDITIONS
from gen_ops.symbolic.primitives import PRIMITIVES

from ...program import Argument, Constant, Dtype, Operand, Program, RowKernel, Rows, Temporary
from ...spec import OpSpec
from ..rows import KernelNames
from .spelling import REAL, SUFFIX, Printer, identifier

_REDUCTIONS = ("row_sum", "row_max", "row_peak")
_WORTH_KEEPING = 6  # multiplications; anything cheaper is computed again in a later pass
_MEMORY_COST = 8  # of streaming one row, in multiplications


@dataclass(frozen=True)
class Reduction:
    kind: str  # "sum", "max" or "peak"
    name: str
    term: str


@dataclass
class Pass:
    before: list[str] = field(default_factory=list)  # steps that are one number a row
    escapes: list[str] = field(default_factory=list)  # conditions that hand the row over
    prefetches: list[int] = field(default_factory=list)  # arrays whose next row it asks for
    marks: list[tuple[str, str]] = field(default_factory=list)  # (one-hot row, its label)
    flags: list[str] = field(default_factory=list)  # conditions that the whole row shares
    body: list[str] = field(default_factory=list)
    reductions: list[Reduction] = field(default_factory=list)
    cost: int = 0


class RowFunction:
    """What the template needs to write one kernel in one dtype."""

    def __init__(
        self,
        spec: OpSpec,
        rows: Rows,
        kernel: RowKernel,
        program: Program,
        names: KernelNames,
        dtype: Dtype,
    ) -> None:
        self.name, self.real, self.suffix = (
            f"{kernel.name}_{SUFFIX[dtype]}",
            REAL[dtype],
            SUFFIX[dtype],
        )
        self._kernel, self._program, self._steps = kernel, program, program.steps
        self._names = [f"v_{identifier(name)}" for name in names.arguments]
        self._outputs = [f"out_{identifier(name)}" for name in names.results]
        self._printer = Printer(program, dtype, self._names)
        self._first = 1 + len(rows.labels)  # the position of the first operand
        variables = [variable.name for variable in spec.variables]
        self._labels = [variables.index(label) for label in rows.labels]
        self._varies: set[Operand] = {Argument(i) for i in range(1, self._first)}
        self._varies |= {
            Argument(self._first + i) for i, one in enumerate(kernel.per_row) if not one
        }
        self._ready: dict[Operand, int] = {}  # the first pass that can use each step
        self._kept: list[Operand] = []
        self.cost = _MEMORY_COST * [*kernel.per_row, *kernel.reduced].count(False) + 1
        self._zeros = [
            i for i, r in enumerate(kernel.program.results) if kernel.order and r == Constant(0)
        ]
        self.kinds = "".join("r1"[one] for one in kernel.per_row)
        self.kinds += "".join(
            "0" if i in self._zeros else "r1"[one] for i, one in enumerate(kernel.reduced)
        )
        self.operands, self.results = len(kernel.per_row), len(kernel.reduced)
        self.passes = self._schedule()
        self.cost += sum(each.cost for each in self.passes)
        self.scratch = len(self._kept)
        self.declarations = list(self._declarations())
        self._spread_prefetches()
        self.ending = [
            f"*{output} = {self._printer.operand(result)};"
            for output, result, one in self._results()
            if one
        ]

    def _results(self) -> Iterator[tuple[str, Operand, bool]]:
        results = zip(self._outputs, self._program.results, self._kernel.reduced, strict=False)
        return (result for i, result in enumerate(results) if i not in self._zeros)

    def _schedule(self) -> list[Pass]:
        for position, step in enumerate(self._steps):
            value, reduces = Temporary(position), step.op in _REDUCTIONS
            self._ready[value] = max(self._ready.get(o, 0) for o in step.operands) + reduces
            if not reduces and not self._varies.isdisjoint(step.operands):
                self._varies.add(value)
        count = max(self._ready.values(), default=0) + 1
        roots: list[list[Operand]] = [[] for _ in range(count)]
        for step in self._steps:
            if step.op in _REDUCTIONS:
                roots[self._ready.get(step.operands[0], 0)].append(step.operands[0])
        for _, result, one in self._results():
            if not one:
                roots[self._ready.get(result, 0)].append(result)
        made: set[Operand] = set()
        plans = []
        for wanted in roots:
            plans.append(self._plan(wanted, made))
            made.update(map(Temporary, plans[-1][0]))
        return [self._pass(index, *plan) for index, plan in enumerate(plans)]

    def _plan(
        self, roots: Sequence[Operand], made: set[Operand]
    ) -> tuple[list[int], list[Operand]]:
        """The steps that a pass computes, and the rows that it loads."""
        wanted, steps, loads = set(roots) & self._varies, [], []
        for position, step in reversed(list(enumerate(self._steps))):
            value = Temporary(position)
            if value not in wanted:
                continue
            if value in made and step.op not in CONDITIONS and self._is_costly(value):
                loads.append(value)
                self._kept += [] if value in self._kept else [value]
            else:
                steps.append(position)
                wanted.update(self._varies.intersection(step.operands))
        arguments = sorted(o.position for o in wanted if isinstance(o, Argument))
        return steps[::-1], [*map(Argument, arguments), *loads[::-1]]

    def _is_costly(self, root: Operand) -> bool:
        cost, waiting = 0, [root]
        while waiting and cost < _WORTH_KEEPING:
            value = waiting.pop()
            if isinstance(value, Temporary) and value in self._varies:
                if value in self._kept:
                    cost += _WORTH_KEEPING * (value == root)
                else:
                    cost += self._cost(value.position)
                    waiting += self._steps[value.position].operands
        return cost >= _WORTH_KEEPING

    def _cost(self, position: int) -> int:
        op = self._steps[position].op
        return PRIMITIVES[op].cost if op in PRIMITIVES else 1

    def _pass(self, index: int, steps: list[int], loads: list[Operand]) -> Pass:
        spell, result = self._printer.operand, Pass()
        for position, step in enumerate(self._steps):
            value = Temporary(position)
            if step.op in _REDUCTIONS:
                if self._ready[value] == index + 1:
                    kind = step.op.removeprefix("row_")
                    result.reductions.append(Reduction(kind, spell(value), spell(step.operands[0])))
            elif value not in self._varies and self._ready[value] == index:
                result.before += self._printer.statements([position], {})
        escapes = self._program.results[len(self._outputs) :]
        result.escapes += [spell(c) for c in escapes if self._ready.get(c, 0) == index]
        for row in loads:
            name = spell(row)
            is_mark = isinstance(row, Argument) and row.position < self._first
            if isinstance(row, Argument) and is_mark:
                result.marks.append((f"all_{name}", f"label{row.position - 1}"))
            result.body.append(
                f"const {self.real} {name} = all_{name}[{'lane' if is_mark else 'i'}];"
            )
        # A compiler may not vectorise a loop that mixes a row's condition with its elements'.
        operands = (operand for position in steps for operand in self._steps[position].operands)
        result.flags += map(spell, dict.fromkeys(filter(self._is_row_condition, operands)))
        result.body += self._printer.statements(steps, {})
        made = set(map(Temporary, steps))
        result.body += [f"all_{spell(v)}[i] = {spell(v)};" for v in self._kept if v in made]
        result.body += [
            f"{output}[i] = {spell(value)};"
            for output, value, one in self._results()
            if not one and self._ready.get(value, 0) == index
        ]
        result.cost = sum(map(self._cost, steps)) + len(loads)
        return result

    def _spread_prefetches(self) -> None:
        """Memory would stand idle during all passes but the first and the last."""
        unread = {i for i in range(self.operands) if Argument(self._first + i) not in self._read()}
        for array in (i for i, kind in enumerate(self.kinds) if kind == "r" and i not in unread):
            roomiest = max(self.passes, key=lambda p: p.cost / (1 + len(p.prefetches)))
            roomiest.prefetches.append(array)

    def _read(self) -> set[Operand]:
        return {*self._program.results, *(o for step in self._steps for o in step.operands)}

    def _is_row_condition(self, operand: Operand) -> bool:
        is_step = isinstance(operand, Temporary) and self._steps[operand.position].op in CONDITIONS
        return is_step and operand not in self._varies

    def _declarations(self) -> Iterator[str]:
        real = self.real
        used = {operand.position for operand in self._read() if isinstance(operand, Argument)}
        if 0 in used:
            yield f"const {real} {self._names[0]} = ({real})length;"
        for index, operand in enumerate(self._labels):
            if 1 + index in used:
                yield f"const int64_t label{index} = *(const int64_t *)arrays[{operand}];"
        for i, one in enumerate(self._kernel.per_row):
            name, stored = self._names[self._first + i], "int64_t" if i in self._labels else real
            if self._first + i not in used:
                continue
            if one:
                yield f"const {real} {name} = ({real})*(const {stored} *)arrays[{i}];"
            else:
                yield f"const {real} *const all_{name} = (const {real} *)arrays[{i}];"
        written = [*self._outputs, *(f"all_{self._printer.operand(v)}" for v in self._kept)]
        for i, name in enumerate(written, self.operands):
            if i - self.operands not in self._zeros:
                yield f"{real} *const {name} = ({real} *)arrays[{i}];"
