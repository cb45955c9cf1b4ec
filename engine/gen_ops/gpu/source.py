"""The text of a kernel, from its steps and its tiling. `launch.py` binds the names that it uses."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ..symbolic.expr import Expr, fold, postorder, variable
from .maths import BRANCH, REDUCTIONS
from .passes import in_passes, without
from .tiling import Part, Tiling, power_of_two

COLUMN, LENGTH = variable("column"), variable("length")
_INDENT = "    "
_CACHE_LINE = 32  # in parts of a sum


class Source(NamedTuple):
    text: str
    numbers: dict[str, int]  # the kernel's parameters after its arrays
    programs: int
    warps: int
    registers: int | None = None  # the most that a thread may have


def operand(position: int) -> Expr:
    return variable(f"x{position}")


def _read(node: Expr) -> Sequence[Expr]:
    return node.args[1:] if node.op == BRANCH else node.args


class _Body:
    """Statements. A step is written once in the block that first needs it."""

    def __init__(self, functions: dict[Expr, str], texts: list[str], is_scalar: bool) -> None:
        self.lines: list[str] = []
        self.names: dict[Expr, str] = {}
        self.leaves: dict[Expr, str] = {}  # how to get each variable that has no name yet
        self._functions, self._texts, self._is_scalar = functions, texts, is_scalar
        self._depth, self._count = 1, itertools.count()

    def write(self, line: str) -> None:
        self.lines.append(_INDENT * self._depth + line)

    @contextmanager
    def block(self, head: str | None) -> Iterator[None]:
        outside, depth = dict(self.names), self._depth
        if head:
            self.write(head)
            self._depth += 1
        yield
        self.names, self._depth = outside, depth

    def fresh(self, text: str, stem: str = "t") -> str:
        self.write(f"{(name := f'{stem}{next(self._count)}')} = {text}")
        return name

    def value(self, root: Expr) -> str:
        for node in postorder([root], lambda node: () if node in self.names else _read(node)):
            if node not in self.names:
                self.names[node] = self.fresh(self.step(node, [*map(self.names.get, _read(node))]))
        return self.names[root]

    def step(self, node: Expr, args: list[str | None]) -> str:
        if node.op == BRANCH:
            form = "{}({})" if self._is_scalar else "each({}, {})"
            return form.format(self._branch(node), ", ".join(map(str, args)))
        shape = "(SCALAR," if self._is_scalar else "((1, 1),"
        return self.leaves.get(node) or node.op.replace("(ONE,", shape).format(*args)

    def _branch(self, node: Expr) -> str:
        """Out of line, so that the rare steps cost the kernel neither registers nor cache."""
        results = node.args[0].args
        if node.args[0] not in self._functions:
            given = [f"a{k}" for k in range(len(node.args) - 2 - len(results))]
            body = _Body(self._functions, self._texts, is_scalar=True)
            body.names = {variable(name): name for name in given}
            body.write(f"return {', '.join([*map(body.value, results)])}")
            name, arguments = f"rare{len(self._functions)}", ", ".join(given)
            ys = ", ".join(f"y{k}" for k in range(len(results)))
            self._functions[node.args[0]] = f"{name}_if"
            self._texts += [
                "\n".join([f"@out_of_line\ndef {name}({arguments}):", *body.lines]),
                f"@branch\ndef {name}_if(condition, {ys}, {arguments}):\n    if condition:\n"
                f"        {ys} = {name}({arguments})\n    return {ys}",
            ]
        return self._functions[node.args[0]]


class Writer(_Body):
    """One launch's kernel. The operands that are `by_value` are numbers, and not pointers."""

    def __init__(self, tiling: Tiling, by_value: Mapping[int, str], real: str) -> None:
        super().__init__({}, [], is_scalar=False)
        self._tiling, self._by_value, self._real = tiling, by_value, real
        self._index = "tl.int64" if tiling.is_wide else "tl.int32"
        self._numbers = {"height": tiling.size("inner"), "length": tiling.size("column")}
        self._along_rows, self._along_columns = {COLUMN}, {COLUMN}
        self._varying: dict[Expr, bool] = {}
        self.leaves[LENGTH] = "tl.full((1, 1), length, tl.int64)"
        self.names[COLUMN] = "column"
        for i, strides in enumerate(tiling.operands):
            pointer, mask = self._place(f"x{i}", strides)
            loaded = f"tl.load({pointer}{mask and mask + ', other=1'})"
            number = f"tl.full((1, 1), x{i}, {by_value.get(i)})"
            self.leaves[operand(i)] = number if i in by_value else loaded
            if "in_batch" in mask:
                self._along_rows.add(operand(i))
            if "in_row" in mask:
                self._along_columns.add(operand(i))

    def kernel(self, name: str, results: Sequence[Expr], checks: Mapping[Expr, str]) -> Source:
        """`results` has one for each part. `checks` are conditions that stop the kernel."""
        tiling, pairs = self._tiling, list(zip(self._tiling.parts, results, strict=True))
        self.write(f"program = tl.program_id(0).to({self._index})")
        self.write(f"zero = tl.full((1, 1), 0, {self._index})")
        self._split("program", [*tiling.axes("outer"), "chunk", "block"])
        if not tiling.is_long:
            self._columns("block * COLUMNS")
        # A long row's sums do not fit in registers, so those grow in their parts.
        kept = [(p, r) for p, r in pairs if p.over_rows and not (tiling.is_long and _has_row(p))]
        for node in postorder(results if kept and not tiling.is_long else (), _read):
            if node in self.leaves and node not in self._along_rows:
                self.value(node)
        totals = {}
        for part, _ in kept:
            shape = "(ROWS, 1)" if tiling.is_long or not _has_row(part) else "(ROWS, COLUMNS)"
            totals[part.output] = self.fresh(f"tl.full({shape}, 0, {self._real})", "total")
        is_loop = any(part.over_rows for part in tiling.parts)
        self._numbers |= {"steps": tiling.steps} if is_loop else {}
        with self.block("for step in range(steps):" if is_loop else None):
            first = "(chunk * steps + step)" if is_loop else "chunk"
            self.write(f"inner = {first} * ROWS + tl.arange(0, ROWS)[:, None]")
            self.write("in_batch = inner < height")
            self._split("inner", tiling.axes("inner"))
            rows = [(p, r) for p, r in pairs if _has_row(p) and p.output not in totals]
            if tiling.is_long:
                self._walk([*results, *checks], rows)
            else:
                self._store_rows(rows)
            for condition, message in checks.items():
                self.write(f"check(~({self.value(condition)} & in_batch), {message!a})")
            for part, result in pairs:
                if total := totals.get(part.output):
                    self.write(f"{total} += tl.where(in_batch, {self.value(result)}, 0)")
                elif not _has_row(part):
                    self._store(part, self.value(result))
        for part, _ in kept:
            self._store(part, f"add_up({totals[part.output]}, 0, keep_dims=True)")
        arrays = [f"x{i}" for i in range(len(tiling.operands))]
        arrays = [f"{x}: {t}" if (t := self._by_value.get(i)) else x for i, x in enumerate(arrays)]
        numbers = self._numbers | {"ROWS": tiling.rows, "COLUMNS": tiling.columns}
        head = _head(name, [*arrays, *(f"y{part.output}" for part in tiling.parts)], numbers)
        text = "\n\n\n".join([*self._texts, "\n".join([head, *self.lines])])
        steps = len(postorder(results, _read)) * (2 if self._real == "tl.float64" else 1)
        threads = tiling.threads(steps, has_calls=bool(self._texts))
        return Source(text + "\n", numbers, tiling.programs, *threads)

    def step(self, node: Expr, args: list[str | None]) -> str:
        if node.op == "row_sum":
            return f"add_up(tl.where(in_row, {args[0]}, 0), 1, keep_dims=True)"
        if node.op == "row_peak":
            return f'largest(tl.where(in_row, {args[0]}, float("-inf")), 1, keep_dims=True)'
        return super().step(node, args)

    def _split(self, index: str, axes: Sequence[str]) -> None:
        for axis in reversed(axes[1:]):
            self._numbers[f"{axis}_size"] = self._tiling.sizes[axis]
            self.write(f"{axis} = {index} % {axis}_size")
            index += f" // {axis}_size"
        for axis in axes[:1]:
            self.write(f"{axis} = {index}")

    def _columns(self, start: str) -> None:
        self.write(f"column = zero + {start} + tl.arange(0, COLUMNS)[None, :]")
        self.write("in_row = column < length")
        self._split("column", self._tiling.axes("column"))

    def _place(self, array: str, strides: Mapping[str, int]) -> tuple[str, str]:
        """The pointers to a tile of the array, and their `mask` argument."""
        self._numbers |= {f"{array}_{axis}": stride for axis, stride in strides.items()}
        pointer = " + ".join([array, "zero", *(f"{axis} * {array}_{axis}" for axis in strides)])
        masks = {"inner": "in_batch", "column": "in_row"}
        mask = " & ".join(m for g, m in masks.items() if any(a.startswith(g) for a in strides))
        return pointer, mask and f", mask={mask}"

    def _store(self, part: Part, value: str, also: str = "") -> None:
        pointer, mask = self._place(array := f"y{part.output}", part.strides)
        self.write(f"tl.store({pointer}, narrow({value}, {array}){mask}{also})")

    def _store_rows(self, pairs: Sequence[tuple[Part, Expr]]) -> None:
        for part, result in pairs:
            value = self.value(result)
            if part.over_rows:
                pointer, mask = self._place(f"y{part.output}", part.strides)
                so_far = f"tl.load({pointer}{mask} & (zero + step > 0) & in_batch, other=0)"
                value = self.fresh(f"{so_far} + {value}")
            self._store(part, value, " & in_batch" * part.over_rows)

    def _walk(self, roots: Sequence[Expr], pairs: Sequence[tuple[Part, Expr]]) -> None:
        """The passes along a long row, which give every reduction and store `pairs`."""
        passes, results = in_passes(roots), [result for _, result in pairs]
        adds = any(part.over_rows for part, _ in pairs)
        gate, early = without(passes[-1] if passes and not adds else (), results, self._varies)
        for group in passes[: -1 if gate else None]:
            with self._reducing(group):
                pass
        span = "0, length"
        if gate:
            low, high = (self.fresh(f"tl.full((1, COLUMNS), -1, {self._index})") for _ in "lh")
            with self._reducing(passes[-1], [gate, *early]):
                self._store_rows([(p, root) for (p, _), root in zip(pairs, early, strict=True)])
                self.write(f"{high} = tl.where({self.value(gate)} & in_row, column, {high})")
                self.write(f"{low} = tl.where({low} < 0, {high}, {low})")
            first = f"length - largest(tl.where({low} < 0, 0, length - {low}), None)"
            span = f"({first}) // COLUMNS * COLUMNS, largest({high}, None) + 1"
            self.write("barrier()")  # another thread may store over what this one stored
        if pairs:
            with self._pass(results, span):
                self._store_rows(pairs)
        if adds:
            self.write("barrier()")  # another thread may load what this one stored

    @contextmanager
    def _reducing(self, group: Sequence[Expr], others: Sequence[Expr] = ()) -> Iterator[None]:
        lanes = {}
        for node in group:
            start = "0" if node.op == "row_sum" else 'float("-inf")'
            lanes[node] = self.fresh(f"tl.full((1, COLUMNS), {start}, {self._real})", "lanes")
        with self._pass([*(node.args[0] for node in group), *others]):
            for node, so_far in lanes.items():
                term = self.value(node.args[0])
                taken = f", {so_far} + " if node.op == "row_sum" else f" & ({term} > {so_far}), "
                self.write(f"{so_far} = tl.where(in_row{taken}{term}, {so_far})")
            yield
        for node, so_far in lanes.items():
            across = "add_up" if node.op == "row_sum" else "largest"
            self.names[node] = self.fresh(f"{across}({so_far}, 1, keep_dims=True)")

    def _varies(self, root: Expr) -> bool:
        def visit(node: Expr, args: list[bool]) -> bool:
            return node in self._along_columns or (node.op not in REDUCTIONS and any(args))

        return fold(root, visit, self._varying)

    @contextmanager
    def _pass(self, roots: Sequence[Expr], span: str = "0, length") -> Iterator[None]:
        for node in postorder(roots, lambda node: () if node in self.names else _read(node)):
            if not self._varies(node):
                self.value(node)
        with self.block(f"for start in range({span}, COLUMNS):"):
            self._columns("start")
            yield


def _has_row(part: Part) -> bool:
    return any(axis.startswith("column") for axis in part.strides)


def _head(name: str, arrays: Iterable[str], numbers: Iterable[str]) -> str:
    parameters = [*arrays, *(f"{n}: tl.constexpr" if n.isupper() else n for n in numbers)]
    return f"@kernel\ndef {name}({', '.join(parameters)}):"


def sum_of_parts(sums: Sequence[tuple[int, int]], tile: int) -> Source:
    """The second launch. `sums` has the count of parts and the size of each output."""
    numbers: dict[str, int] = {}
    lines, programs = [], 0
    for k, (count, size) in enumerate(sums):
        width = min(power_of_two(size), max(tile // power_of_two(count), _CACHE_LINE), tile)
        numbers |= {f"count{k}": count, f"size{k}": size, f"WIDTH{k}": width}
        programs = max(programs, -(-size // width))
        lines.append(_SUM.format(k=k, depth=tile // width))
    arrays = [f"{array}{k}" for k in range(len(sums)) for array in "xy"]
    text = _head("sum_of_parts", arrays, numbers) + "".join(lines)
    return Source(text + "\n", numbers, programs, 4)


_SUM = """
    first{k} = tl.program_id(0).to(tl.int64) * WIDTH{k}
    if first{k} < size{k}:
        place{k} = first{k} + tl.arange(0, WIDTH{k})[None, :]
        total{k} = tl.full(({depth}, WIDTH{k}), 0, tl.float64)
        for start{k} in range(0, count{k}, {depth}):
            part{k} = start{k} + tl.arange(0, {depth})[:, None].to(tl.int64)
            inside{k} = (part{k} < count{k}) & (place{k} < size{k})
            total{k} += tl.load(x{k} + part{k} * size{k} + place{k}, mask=inside{k}, other=0)
        sum{k} = add_up(total{k}, 0, keep_dims=True).to(x{k}.dtype.element_ty)
        tl.store(y{k} + place{k}, narrow(sum{k}, y{k}), mask=place{k} < size{k})"""
