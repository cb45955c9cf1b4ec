"""One op's kernels. Stored packages call `Kernels`, so its methods keep their signatures."""

from __future__ import annotations

import functools
import math
import re
import tomllib
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from ..symbolic.expr import (
    FALSE,
    INF,
    ZERO,
    Expr,
    all_of,
    call,
    loads,
    postorder,
    select,
    variable,
)
from ..symbolic.plain import expanded, guarded_partial
from ..symbolic.rows import REDUCTIONS
from ..symbolic.scaled import FLOAT64_TOP, Scaler
from . import launch
from .header import Header, Unsupported
from .job import Job, Kept, Plan
from .maths import Maths
from .source import COLUMN, LENGTH, Writer, operand, sum_of_parts
from .tiling import Limits, Strides, tilings

# A kernel's name. Past the op's order: its formula, its variables, and those to differentiate by.
Partial: TypeAlias = str | tuple[str, tuple[str, ...], tuple[int, ...]]
# For each output, its terms: a partial, and the operands that multiply it.
Sums: TypeAlias = tuple[tuple[tuple[Partial, tuple[int, ...]], ...], ...]
_PLANS_KEPT = 256  # for each op
_read = functools.lru_cache(8)(lambda text: tomllib.loads(text.decode()))
_header = functools.lru_cache(8)(lambda text: Header(text.decode()))


class RowPass(NamedTuple):
    kernel: str
    operands: tuple[int | None, ...]  # for each of the kernel's, the call's own, or None for 0
    outputs: tuple[int, ...]  # for each of the call's, the kernel's own
    reduced: tuple[bool, ...]  # for each of those, whether it is one number a row
    # The call's operands and then outputs that stand for the first entry of a row.
    firsts: tuple[bool, ...]
    # Whether the value's reductions follow its outputs, or a gradient's operands.
    has_totals: bool = False


class Kernels:
    """Both methods give a job that fills `outputs`, or None if Triton lacks a step. A tensor has
    the axes of `shape`, or length 1 in their place, and an output that has it is summed so."""

    def __init__(self, name: str, programs: bytes, header: bytes) -> None:
        self._name, self._table, self._header = name, _read(programs)[name], _header(header)
        roots = iter(loads(self._table["steps"]).args)
        self._roots = {(b, k): next(roots) for b in (32, 64) for k in self._table["kernels"]}
        self._misses = dict(zip(self._table.get("labels", ()), roots, strict=True))
        self._plan = functools.lru_cache(_PLANS_KEPT)(self._new_plan)

    def elementwise(
        self,
        sums: Sums,
        operands: Sequence[Tensor],
        outputs: Sequence[Tensor],
        working: torch.dtype,
        shape: tuple[int, ...],
    ) -> Job | None:
        return self._job(sums, (), _is_quick(outputs), operands, outputs, working, shape)

    def rows(
        self,
        stage: tuple[Any, ...],
        axes: tuple[int, ...],
        notes: list[Any] | None,
        operands: Sequence[Tensor],
        outputs: Sequence[Tensor],
        working: torch.dtype,
        shape: tuple[int, ...],
    ) -> Job | None:
        """One call of the op and all of its gradients may share `notes`. For long rows the value
        leaves its reductions there, which saves a pass for each."""
        work, is_quick = RowPass(*stage), _is_quick(outputs)
        is_long = math.prod(shape[axis] for axis in axes) > launch.limits(outputs[0].device).row
        kept = None
        if notes:
            is_quick, *totals = notes  # the peak must equal the entry that it came from
            work, operands = work._replace(has_totals=True), [*operands, *totals]
        elif notes is not None and work.kernel == "value" and is_long:
            batch = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
            kept = Kept(is_quick, len(self._totals(8 * working.itemsize)), batch)
            totals = [torch.empty(batch, dtype=working, device="meta")] * kept.reductions
            work, outputs = work._replace(has_totals=True), [*outputs, *totals]
        return self._job(work, axes, is_quick, operands, outputs, working, shape, kept)

    def has(self, kernel: str) -> bool:
        return kernel in self._table["kernels"]

    def _totals(self, bits: int) -> list[Expr]:
        return [node for node in postorder([self._roots[bits, "value"]]) if node.op in REDUCTIONS]

    def _job(
        self,
        work: Sums | RowPass,
        axes: tuple[int, ...],
        is_quick: bool,
        operands: Sequence[Tensor],
        outputs: Sequence[Tensor],
        working: torch.dtype,
        shape: tuple[int, ...],
        kept: Kept | None = None,
    ) -> Job | None:
        device = next((x.device for x in operands if not x.is_cpu), operands[0].device)
        numbers: dict[int, str] = {}
        for i, x in enumerate(operands):
            if x.is_cpu and x.numel() == 1 and not launch.is_interpreted(device):
                numbers[i] = "tl.float64" if x.is_floating_point() else "tl.int64"
            elif x.device != device:
                raise RuntimeError(f"{self._name}: its tensors are on {device} and on {x.device}")
        limits, arrays = launch.limits(device), len(operands) + len(outputs)
        plan = self._plan(
            work,
            axes,
            shape,
            tuple(map(_strides, operands)),
            tuple(map(_strides, outputs)),
            tuple(numbers.items()),
            8 * working.itemsize,
            is_quick,
            limits if axes else limits.for_elements(arrays, isinstance(work, RowPass)),
        )
        strays = [i for i, y in enumerate(outputs) if y.is_cpu and device.type != "cpu"]
        return plan and Job(plan, device, working, list(numbers), strays, kept)

    def _new_plan(
        self,
        work: Sums | RowPass,
        axes: tuple[int, ...],
        shape: tuple[int, ...],
        operands: tuple[Strides, ...],
        outputs: tuple[Strides, ...],
        numbers: tuple[tuple[int, str], ...],
        bits: int,
        is_quick: bool,
        limits: Limits,
    ) -> Plan | None:
        try:
            results, reduced, checks = self._steps(work, len(operands), bits, is_quick)
        except Unsupported as step:
            message = f"{self._name} runs as torch ops, since Triton lacks a form of {step}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None
        plan = Plan([], {})
        kernel = work.kernel if isinstance(work, RowPass) else "partials"
        name = f"op_{re.sub('[^A-Za-z0-9]', '_', self._name)}_{kernel}"
        for tiling in tilings(shape, axes, operands, outputs, limits):
            roots = []
            for part in tiling.parts:
                is_summed = part.over_columns and not reduced[part.output]
                root = results[part.output]
                roots.append(call("row_sum", root) if is_summed else root)
                # A long row adds to its part in memory, which must be as wide as the arithmetic.
                if part.pieces > 1 or (part.over_rows and tiling.is_long):
                    pairs = zip(shape, outputs[part.output], strict=True)
                    plan.parts[part.output] = part.pieces, math.prod(n for n, s in pairs if s)
            source = Writer(tiling, dict(numbers), f"tl.float{bits}").kernel(name, roots, checks)
            plan.sources.append((source, [part.output for part in tiling.parts]))
        if plan.parts:
            plan.sources.append((sum_of_parts([*plan.parts.values()], limits.tile), []))
        return plan

    @functools.lru_cache(_PLANS_KEPT)  # noqa: B019
    def _steps(
        self, work: Sums | RowPass, count: int, bits: int, is_quick: bool
    ) -> tuple[list[Expr], Sequence[bool], dict[Expr, str]]:
        """Each output, whether it is one number a row, and the conditions that are errors."""
        maths = Maths(self._header, bits, is_quick)
        values = [maths.apply("cast", operand(i)) for i in range(count)]
        if isinstance(work, RowPass):
            return self._row_steps(work, maths, values, bits)
        partials = dict.fromkeys(partial for terms in work for partial, _ in terms)
        names = [each for each in partials if isinstance(each, str)]
        beyond = [each for each in partials if not isinstance(each, str)]
        wanted, variables = [*beyond, *names], self._table["variables"]
        values += [_plain(maths, values[:variables], *each) for each in beyond]

        def term(partial: Partial, heads: Sequence[int]) -> Expr:
            factors = [*map(operand, heads), operand(count + wanted.index(partial))]
            is_used = all_of(call("ne", head, 0) for head in factors[:-1])
            return select(is_used, functools.reduce(Expr.__mul__, factors), 0)

        sums = [sum((term(*each) for each in terms), ZERO) for terms in work]
        roots = [self._roots[bits, name] for name in names]
        return _with_partials(maths, sums, roots, values, variables), [False] * len(sums), {}

    def _row_steps(
        self, work: RowPass, maths: Maths, values: list[Expr], bits: int
    ) -> tuple[list[Expr], Sequence[bool], dict[Expr, str]]:
        def first(value: Expr) -> Any:
            return maths.apply("select", maths.step("{} == {}", COLUMN, 0), value, 0.0)

        totals = self._totals(bits) if work.has_totals else []
        kept, known = (totals, []) if work.kernel == "value" else ([], totals)
        count = len(values) - len(known)
        given = dict(zip(known, values[count:], strict=True))
        values = [
            first(x) if one else x for x, one in zip(values[:count], work.firsts, strict=False)
        ]
        given |= _bound([0.0 if i is None else values[i] for i in work.operands])
        given[variable("length")] = maths.apply("cast", LENGTH)
        for i in self._misses:
            is_there = maths.step("{} == {}", COLUMN, operand(i))
            given[variable(f"at{i}")] = maths.apply("cast", is_there)
        kernel = self._roots[bits, work.kernel]
        results = maths.lower([kernel.args[i] for i in work.outputs], given)
        if kernel.op == "guarded":
            wide = [self._roots[64, work.kernel].args[i] for i in work.outputs]
            total = abs(sum((kernel.args[i] for i in work.outputs), ZERO))
            is_lost = call("or", kernel.args[-1], call("not", call("lt", total, INF)))
            read = [given[operand(k)] for k in range(len(work.operands))]
            [is_lost] = maths.lower([is_lost], given)
            results = maths.branch(
                is_lost, results, read, lambda *xs: maths.in_float64(wide, _bound(xs))
            )
        firsts = work.firsts[len(values) :]
        results = [first(y) if one else y for y, one in zip(results, firsts, strict=True)]
        checks = {}
        for i, is_read in self._misses.items():
            label = maths.step("{}.to(tl.int64)", operand(i))
            outside = maths.step("({} < {}) | ({} >= {})", label, 0, label, LENGTH)
            miss = maths.apply("and", outside, *maths.lower([is_read], given))
            checks[miss] = f"{self._name}: a label is out of range"
        return results + maths.lower(kept, given), work.reduced + (True,) * len(kept), checks


def _bound(values: Sequence[Any]) -> dict[Expr, Any]:
    return {operand(i): value for i, value in enumerate(values)}


def _with_partials(
    maths: Maths,
    sums: Sequence[Expr],
    roots: Sequence[Expr],
    values: Sequence[Expr],
    variables: int,
) -> list[Expr]:
    """`sums` of `values` and then of the partials: the usual forms, with one branch to the full.

    A root is `(is rare, usual, full)`, perhaps with `(leaves the range, slow path)` after them.
    In a `widened` one the first two are for float64. A partial that is computed in float64 meets
    its heads there, since they may bring it back into range.
    """
    wide = maths.wide

    def first_two(root: Expr) -> list[Expr]:
        if root.op == "widened":
            return maths.widely(root.args[:2], _bound(values))
        return maths.lower(root.args[:2], _bound(values))

    def full(root: Expr, xs: Sequence[Expr]) -> Expr:
        value, *unsafe = maths.lower(root.args[2:4], _bound(xs))
        if not unsafe:
            return value
        form = Scaler(FLOAT64_TOP, _on_exponents)(root.args[4])
        usual = [wide.apply("cast", value)]
        return wide.branch(unsafe[0], usual, xs, lambda *ys: maths.widely([form], _bound(ys)))[0]

    def rare(*xs: Expr) -> list[Expr]:
        return maths.in_float64(sums, _bound([*xs, *(full(r, xs[:variables]) for r in roots)]))

    pairs = list(map(first_two, roots))
    lower = maths.in_float64 if any(root.op == "widened" for root in roots) else maths.lower
    usual = lower(sums, _bound([*values, *(value for _, value in pairs)]))
    tests = [
        test for root, (test, _) in zip(roots, pairs, strict=True) if root.args[0] is not FALSE
    ]
    if not tests:
        return usual
    condition = functools.reduce(functools.partial(maths.apply, "or"), dict.fromkeys(tests))
    return maths.branch(condition, usual, values, rare)


def _on_exponents(name: str, x: Expr) -> Expr:
    """The nearest whole `log2`, or `exp2` of a whole number, from the bits of a float64."""
    bias = FLOAT64_TOP - 1
    if name == "log2":
        return call("unbias", call("log_exponent", x), bias)
    return call("power_of_two", call("bits", x + (3 * 2**51 + bias)))


def _plain(
    maths: Maths, values: Sequence[Expr], formula: str, names: Sequence[str], wrt: Sequence[int]
) -> Expr:
    form = expanded(guarded_partial(loads(formula), [names[i] for i in wrt]))
    return maths.in_float64([form], dict(zip(map(variable, names), values, strict=True)))[0]


def _is_quick(outputs: Sequence[Tensor]) -> bool:
    return all(y.dtype in (torch.float16, torch.bfloat16) for y in outputs)


def _strides(x: Tensor) -> Strides:
    return tuple(0 if n == 1 else s for n, s in zip(x.shape, x.stride(), strict=True))
