"""A row kernel as passes over one row, each ending in the reductions that the next one needs."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ...program import FAR, Argument, Constant, Operand, Program, RowKernel, Rows, Step, Temporary
from ...spec import OpSpec
from ..programs import is_condition, operands
from ..rows import KernelNames
from .hoisting import cost
from .row_printer import RowPrinter
from .selection import selected
from .spelling import identifier

_REDUCTIONS = ("row_sum", "row_max", "row_peak")
_TESTING = ("pow", "mod", "is_far")  # these compare an exponent, or their operands
_WORTH_KEEPING = 6  # multiplications; anything cheaper is computed again in a later pass
_LONG_STEP, _LONG_PASS = 12, 200  # an `exp` or the like; and a pass that is slow to compile
_DEAREST_BUNDLE = 5  # times the cost of the form for ordinary rows
_PASS_DEPTH = 4  # levels of indentation
_MEMORY_COST = 8  # of streaming one row, in multiplications


@dataclass
class Pass:
    before: list[str]  # steps that are one number a row, and tests that hand the row over
    # Each is an array, and the half of each group of its next row that the pass asks for.
    prefetches: list[tuple[int, int]] = field(default_factory=list)
    marks: list[tuple[str, str]] = field(default_factory=list)  # (one-hot row, its label)
    flags: list[str] = field(default_factory=list)  # conditions that the whole row shares
    spread: list[str] = field(default_factory=list)  # likewise numbers, which a function tests
    body: list[str] = field(default_factory=list)
    reductions: list[tuple[str, str]] = field(default_factory=list)  # (kind, name)
    cost: int = 0
    is_costly: bool = False  # whether it waits on a long chain of steps


class RowFunction:
    """What the template needs to write one kernel."""

    def __init__(
        self, spec: OpSpec, rows: Rows, kernel: RowKernel, program: Program, names: KernelNames
    ) -> None:
        self.name = kernel.name
        # A row's bits may not depend on whether the run time tried `usual` on it.
        self.tries_usual = kernel.usual is not None and not kernel.rounds_alike
        # A row that fails in a bundle is computed alone, which takes as long as ten in full.
        costs = [cost(p, range(len(p.steps))) for p in (kernel.program, kernel.usual) if p]
        is_whole = kernel.fails_short_rows and costs[0] <= _DEAREST_BUNDLE * costs[-1]
        self.bundled = f"{'usual' if self.tries_usual and not is_whole else 'row'}_{self.name}"
        self._names = [f"v_{identifier(name)}" for name in names.arguments]
        self._outputs = [f"out_{identifier(name)}" for name in names.results]
        self._first = 1 + len(rows.labels)  # the position of the first operand
        variables = [variable.name for variable in spec.variables]
        self._labels = [variables.index(label) for label in rows.labels]
        self._varies: set[Operand] = {Argument(i) for i in range(1, self._first)}
        self._varies |= {
            Argument(self._first + i) for i, one in enumerate(kernel.per_row) if not one
        }
        for position, step in enumerate(program.steps):
            if step.op not in _REDUCTIONS and not self._varies.isdisjoint(step.operands):
                self._varies.add(Temporary(position))
        program = self._without_calls(program) if program is kernel.usual else program
        self._kernel, self._program, self._steps = kernel, program, program.steps
        self._printer = RowPrinter(selected(program), self._names)
        self._printer.share(
            a for a in operands(program) if isinstance(a, Argument) and a not in self._varies
        )
        self._numbers: list[str] = []  # the row's own, which a later block reads
        self._ready: dict[Operand, int] = {}  # the first pass that can use each step
        self._kept: list[Operand] = []
        self.cost = _MEMORY_COST * [*kernel.per_row, *kernel.reduced].count(False) + 1
        self._zeros = [
            i for i, r in enumerate(kernel.program.results) if kernel.order and r == Constant(0)
        ]
        self.kinds = "".join(
            "l" if i in self._labels else "r1"[one] for i, one in enumerate(kernel.per_row)
        )
        self.kinds += "".join(
            "0" if i in self._zeros else "r1"[one] for i, one in enumerate(kernel.reduced)
        )
        self.operands, self.results = len(kernel.per_row), len(kernel.reduced)
        self.passes = self._schedule()
        self.cost += sum(each.cost for each in self.passes)
        self.scratch = len(self._kept)
        self.declarations = list(self._declarations())
        self._spread_prefetches()
        ending = [
            (f"GEN_GIVE({output}, {{}});", result) for output, result, one in self._results() if one
        ]
        self.ending = self._printer.statements(ending, given=self._ready, depth=2)

    def _without_calls(self, program: Program) -> Program:
        """With the forms that vectorise, and a last result for where one of them does not hold."""
        steps, far = list(program.steps), list[Operand]()

        def add(op: str, *read: Operand, varies: bool = True) -> Operand:
            steps.append(Step(op, read))
            self._varies.update([Temporary(len(steps) - 1)] * varies)
            return Temporary(len(steps) - 1)

        for position, (op, read) in enumerate((s.op, s.operands) for s in program.steps):
            if op in FAR and Temporary(position) in self._varies:
                steps[position] = Step(f"{op}_near", read)
                places = add("select", add(FAR[op], *read), Constant(1), Constant(0))
                far.append(
                    add("lt", Constant(0), add("row_sum", places, varies=False), varies=False)
                )
        return replace(program, steps=tuple(steps), results=(*program.results, *far))

    def _results(self) -> Iterator[tuple[str, Operand, bool]]:
        results = zip(
            self._outputs, self._printer.program.results, self._kernel.reduced, strict=False
        )
        return (result for i, result in enumerate(results) if i not in self._zeros)

    def _schedule(self) -> list[Pass]:
        for position, step in enumerate(self._steps):
            value, reduces = Temporary(position), step.op in _REDUCTIONS
            self._ready[value] = max(self._ready.get(o, 0) for o in step.operands) + reduces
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
            if value in made and not is_condition(self._program, value) and self._is_costly(value):
                loads.append(value)
                self._kept += [] if value in self._kept else [value]
            else:
                steps.append(position)
                wanted.update(self._varies.intersection(step.operands))
        arguments = sorted(o.position for o in wanted if isinstance(o, Argument))
        return steps[::-1], [*map(Argument, arguments), *loads[::-1]]

    def _is_costly(self, root: Operand) -> bool:
        total, waiting = 0, [root]
        while waiting and total < _WORTH_KEEPING:
            value = waiting.pop()
            if isinstance(value, Temporary) and value in self._varies:
                if value in self._kept:
                    total += _WORTH_KEEPING * (value == root)
                else:
                    total += cost(self._program, [value.position])
                    waiting += self._steps[value.position].operands
        return total >= _WORTH_KEEPING

    def _before(self, index: int) -> list[str]:
        """The steps that are one number a row, once the reductions that they read are known."""
        steps = {Temporary(p): step for p, step in enumerate(self._printer.program.steps)}
        now = [
            v for v, step in steps.items() if step.op not in _REDUCTIONS and v not in self._varies
        ]
        now = [value for value in now if self._ready[value] == index]
        results, escapes = self._program.results, self._program.results[len(self._outputs) :]
        later = {*results[: len(self._outputs)]}
        later |= {o for v, step in steps.items() if v not in now for o in step.operands}
        uses = [("GEN_GIVE_UP_IF({});", c) for c in escapes if self._ready.get(c, 0) == index]
        named = [value for value in now if value in later]
        self._numbers += self._printer.share(named)
        return self._printer.statements(uses, steps.keys() - now, named, depth=2)

    def _pass(self, index: int, steps: list[int], loads: list[Operand]) -> Pass:
        label, result = self._printer.label, Pass(self._before(index))
        loaded = []
        for row in loads:
            is_mark = isinstance(row, Argument) and row.position < self._first
            if isinstance(row, Argument) and is_mark:
                result.marks.append((f"all_{label(row)}", f"label{row.position - 1}"))
            form = "{0} = all_{0}[lane]" if is_mark else "{0} = GEN_READ(all_{0})"
            loaded.append(form.format(label(row)))
        result.body += [f"const gen_real {', '.join(loaded)};"] * bool(loaded)
        read = dict.fromkeys(o for position in steps for o in self._steps[position].operands)
        shared = [o for o in read if is_condition(self._program, o) and o not in self._varies]
        tests = (s for s in map(self._steps.__getitem__, steps) if s.op.startswith(_TESTING))
        tested = dict.fromkeys(o for step in tests for o in step.operands[step.op == "pow" :])
        spread = [o for o in tested if o not in self._varies and not isinstance(o, Constant)]
        result.flags, result.spread = list(map(label, shared)), list(map(label, spread))
        made: set[Operand] = set(map(Temporary, steps))
        uses: list[tuple[str, Operand]]
        uses = [(f"GEN_WRITE(all_{label(x)}, {{}});", x) for x in self._kept if x in made]
        uses += [
            (f"GEN_WRITE({output}, {{}});", value)
            for output, value, one in self._results()
            if not one and self._ready.get(value, 0) == index
        ]
        for position, step in enumerate(self._printer.program.steps):
            if step.op in _REDUCTIONS and self._ready[Temporary(position)] == index + 1:
                kind = step.op.removeprefix("row_")
                [name] = self._printer.share([Temporary(position)])
                result.reductions.append((kind, name))
                uses.append((f"GEN_TAKE({kind}, {name}, {{}});", step.operands[0]))
        self._printer.in_lanes = {*shared, *spread}
        result.body += self._printer.statements(uses, self._ready.keys() - made, depth=_PASS_DEPTH)
        self._printer.in_lanes = ()
        result.cost = cost(self._program, steps) + len(loads)
        dearest = max((cost(self._program, [position]) for position in steps), default=0)
        result.is_costly = dearest >= _LONG_STEP and result.cost < _LONG_PASS
        return result

    def _spread_prefetches(self) -> None:
        """Memory would stand idle during all passes but the first and the last."""
        read = operands(self._program)
        unread = {i for i in range(self.operands) if Argument(self._first + i) not in read}
        arrays = [i for i, kind in enumerate(self.kinds) if kind == "r" and i not in unread]
        halves = [(array, half) for half in (0, 1) for array in arrays]
        counts = [0] * len(self.passes)
        for _ in halves:
            counts[
                max(range(len(counts)), key=lambda i: self.passes[i].cost / (1 + counts[i]))
            ] += 1
        # Only the call says which arrays are broadcast, so each is spread over several passes.
        for each, count in zip(self.passes, counts, strict=True):
            each.prefetches, halves = halves[:count], halves[count:]

    def _declarations(self) -> Iterator[str]:
        used = {o.position for o in operands(self._program) if isinstance(o, Argument)}
        if 0 in used:
            yield f"GEN_LENGTH({self._names[0]});"
        for index, operand in enumerate(self._labels):
            if 1 + index in used:
                yield f"GEN_LABEL(label{index}, {operand});"
        arrays = []
        for i, one in enumerate(self._kernel.per_row):
            name = self._names[self._first + i]
            if self._first + i in used and one:
                stored = "int64_t" if i in self._labels else "gen_real"
                yield f"GEN_GIVEN({stored}, {name}, {i});"
            elif self._first + i in used:
                arrays.append(f"all_{name} = {i}")
        names = enumerate([*self._outputs, *(f"all_{self._printer.label(v)}" for v in self._kept)])
        arrays += [f"{x} = {self.operands + i}" for i, x in names if i not in self._zeros]
        count = self.operands + self.results + self.scratch
        yield from [f"GEN_ARRAYS({count}, {', '.join(arrays)});"] * bool(arrays)
        yield from [f"gen_each {', '.join(self._numbers)};"] * bool(self._numbers)
