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
    ZERO,
    Expr,
    all_of,
    any_of,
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
from .maths import Maths
from .source import COLUMN, LENGTH, Source, Writer, operand, sum_of_parts
from .tiling import Limits, Strides, tilings

# A kernel's name. Past the op's order: its formula, its variables, and those to differentiate by.
Partial: TypeAlias = str | tuple[str, tuple[str, ...], tuple[int, ...]]
# For each output, its terms: a partial, and the operands that multiply it.
Sums: TypeAlias = tuple[tuple[tuple[Partial, tuple[int, ...]], ...], ...]
_PLANS_KEPT = 256  # for each op
_NUMBERS = {float: "tl.float64", int: "tl.int64"}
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


class _Plan(NamedTuple):
    sources: list[tuple[Source, list[int]]]  # each with its outputs
    counts: dict[int, int]  # of the parts of each output that the last launch adds up


class Kernels:
    """Both methods fill `outputs`, or else return False. The tensors have the axes of `shape`, or
    length 1 in their place, and an output that has it is summed that way."""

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
    ) -> bool:
        return self._run(sums, (), _is_quick(outputs), operands, outputs, working, shape)

    def rows(
        self,
        stage: tuple[Any, ...],
        axes: tuple[int, ...],
        notes: list[Any] | None,
        operands: Sequence[Tensor],
        outputs: Sequence[Tensor],
        working: torch.dtype,
        shape: tuple[int, ...],
    ) -> bool:
        """One call of the op and all of its gradients may share `notes`. For long rows the value
        leaves its reductions there, which saves a pass for each."""
        job, is_quick, device = RowPass(*stage), _is_quick(outputs), _device_of(operands)
        is_long = math.prod(shape[axis] for axis in axes) > launch.limits(device).row
        if notes:
            is_quick, *totals = notes  # the peak must equal the entry that it came from
            job, operands = job._replace(has_totals=True), [*operands, *totals]
        elif notes is not None and job.kernel == "value" and is_long:
            batch = [1 if axis in axes else size for axis, size in enumerate(shape)]
            count = len(self._totals(8 * working.itemsize))
            totals = [torch.empty(batch, dtype=working, device=device) for _ in range(count)]
            job, outputs = job._replace(has_totals=True), [*outputs, *totals]
            notes += [is_quick, *totals]
        return self._run(job, axes, is_quick, operands, outputs, working, shape)

    def _totals(self, bits: int) -> list[Expr]:
        return [node for node in postorder([self._roots[bits, "value"]]) if node.op in REDUCTIONS]

    def _run(
        self,
        job: Sums | RowPass,
        axes: tuple[int, ...],
        is_quick: bool,
        operands: Sequence[Tensor],
        outputs: Sequence[Tensor],
        working: torch.dtype,
        shape: tuple[int, ...],
    ) -> bool:
        device = _device_of(operands)
        is_interpreted = launch.is_interpreted(device)
        arrays: list[Any] = list(operands)
        for i, x in enumerate(operands):
            if x.is_cpu and x.numel() == 1 and not is_interpreted:
                arrays[i] = x.item() if x.is_floating_point() else int(x)
            elif x.device != device:
                raise RuntimeError(f"{self._name}: its tensors are on {device} and on {x.device}")
        results = [y if y.device == device else torch.empty_like(y, device=device) for y in outputs]
        plan = self._plan(
            job,
            axes,
            shape,
            tuple(map(_strides, operands)),
            tuple(map(_strides, results)),
            tuple(_NUMBERS.get(type(x)) for x in arrays),
            8 * working.itemsize,
            is_quick,
            launch.limits(device),
        )
        if plan is None:
            return False
        parts = {
            i: torch.empty(count * results[i].numel(), dtype=working, device=device)
            for i, count in plan.counts.items()
        }
        for source, chosen in plan.sources[: -1 if parts else None]:
            written = [parts.get(i, results[i]) for i in chosen]
            launch.Launch(source, [*arrays, *written]).run(device)
        if parts:
            pairs = [x for i, each in parts.items() for x in (each, results[i])]
            launch.Launch(plan.sources[-1][0], pairs).run(device)
        for output, result in zip(outputs, results, strict=True):
            if result is not output:
                output.copy_(result)
        return True

    def _new_plan(
        self,
        job: Sums | RowPass,
        axes: tuple[int, ...],
        shape: tuple[int, ...],
        operands: tuple[Strides, ...],
        outputs: tuple[Strides, ...],
        numbers: tuple[str | None, ...],
        bits: int,
        is_quick: bool,
        limits: Limits,
    ) -> _Plan | None:
        try:
            results, reduced, checks = self._steps(job, len(operands), bits, is_quick)
        except Unsupported as step:
            message = f"{self._name} runs as torch ops, since Triton lacks a form of {step}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
            return None
        plan, sizes = _Plan([], {}), []
        kernel = job.kernel if isinstance(job, RowPass) else "partials"
        name = f"op_{re.sub('[^A-Za-z0-9]', '_', self._name)}_{kernel}"
        by_value = {i: kind for i, kind in enumerate(numbers) if kind}
        for tiling in tilings(shape, axes, operands, outputs, limits):
            roots = []
            for part in tiling.parts:
                is_summed = part.over_columns and not reduced[part.output]
                root = results[part.output]
                roots.append(call("row_sum", root) if is_summed else root)
                # A long row adds to its part in memory, which must be as wide as the arithmetic.
                if part.pieces > 1 or (part.over_rows and tiling.is_long):
                    plan.counts[part.output] = part.pieces
                    pairs = zip(shape, outputs[part.output], strict=True)
                    sizes.append((part.pieces, torch.Size(n for n, s in pairs if s).numel()))
            source = Writer(tiling, by_value, f"tl.float{bits}").kernel(name, roots, checks)
            plan.sources.append((source, [part.output for part in tiling.parts]))
        if sizes:
            plan.sources.append((sum_of_parts(sizes, limits.tile), []))
        return plan

    @functools.lru_cache(_PLANS_KEPT)  # noqa: B019
    def _steps(
        self, job: Sums | RowPass, count: int, bits: int, is_quick: bool
    ) -> tuple[list[Expr], Sequence[bool], dict[Expr, str]]:
        """Each output, whether it is one number a row, and the conditions that are errors."""
        maths = Maths(self._header, bits, is_quick)
        values = [maths.apply("cast", operand(i)) for i in range(count)]
        if isinstance(job, RowPass):
            return self._row_steps(job, maths, values, bits)
        wanted = list(dict.fromkeys(partial for terms in job for partial, _ in terms))
        variables = values[: self._table["variables"]]
        roots = {name: self._roots[bits, name] for name in wanted if isinstance(name, str)}
        partials: dict[Partial, Expr] = {
            each: _plain(maths, variables, *each) for each in wanted if not isinstance(each, str)
        }
        partials.update(zip(roots, _partials(maths, [*roots.values()], variables), strict=True))

        def term(partial: Partial, heads: Sequence[int]) -> Expr:
            factors = [*map(operand, heads), operand(count + wanted.index(partial))]
            is_used = all_of(call("ne", head, 0) for head in factors[:-1])
            return select(is_used, functools.reduce(Expr.__mul__, factors), 0)

        sums = [sum((term(*each) for each in terms), ZERO) for terms in job]
        given = _bound([*values, *map(partials.get, wanted)])
        return maths.lower(sums, given), [False] * len(sums), {}

    def _row_steps(
        self, job: RowPass, maths: Maths, values: list[Expr], bits: int
    ) -> tuple[list[Expr], Sequence[bool], dict[Expr, str]]:
        def first(value: Expr) -> Any:
            return maths.apply("select", maths.step("{} == {}", COLUMN, 0), value, 0.0)

        totals = self._totals(bits) if job.has_totals else []
        kept, known = (totals, []) if job.kernel == "value" else ([], totals)
        count = len(values) - len(known)
        given = dict(zip(known, values[count:], strict=True))
        values = [
            first(x) if one else x for x, one in zip(values[:count], job.firsts, strict=False)
        ]
        given |= _bound([0.0 if i is None else values[i] for i in job.operands])
        given[variable("length")] = maths.apply("cast", LENGTH)
        for i in self._misses:
            is_there = maths.step("{} == {}", COLUMN, operand(i))
            given[variable(f"at{i}")] = maths.apply("cast", is_there)
        roots = self._roots[bits, job.kernel].args
        results = maths.lower([roots[i] for i in job.outputs], given)
        firsts = job.firsts[len(values) :]
        results = [first(y) if one else y for y, one in zip(results, firsts, strict=True)]
        checks = {}
        for i, is_read in self._misses.items():
            label = maths.step("{}.to(tl.int64)", operand(i))
            outside = maths.step("({} < {}) | ({} >= {})", label, 0, label, LENGTH)
            miss = maths.apply("and", outside, *maths.lower([is_read], given))
            checks[miss] = f"{self._name}: a label is out of range"
        return results + maths.lower(kept, given), job.reduced + (True,) * len(kept), checks


def _bound(values: Sequence[Any]) -> dict[Expr, Any]:
    return {operand(i): value for i, value in enumerate(values)}


def _partials(maths: Maths, roots: Sequence[Expr], values: Sequence[Expr]) -> list[Expr]:
    """The usual forms, with one branch to the full ones.

    A root is `(is rare, usual, full)`, perhaps with `(leaves the range, slow path)` after them.
    """

    def full(root: Expr, *xs: Expr) -> Expr:
        value, *unsafe = maths.lower(root.args[2:4], _bound(xs))
        if not unsafe:
            return value
        form = Scaler(FLOAT64_TOP, _on_exponents)(root.args[4])
        return maths.branch(
            unsafe[0], [value], xs, lambda *ys: [maths.in_float64(form, _bound(ys))]
        )[0]

    is_rare = any_of(root.args[0] for root in roots)
    condition, *usual = maths.lower([is_rare, *(root.args[1] for root in roots)], _bound(values))
    if is_rare is FALSE:
        return usual
    return maths.branch(condition, usual, values, lambda *xs: [full(root, *xs) for root in roots])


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
    return maths.in_float64(form, dict(zip(map(variable, names), values, strict=True)))


def _is_quick(outputs: Sequence[Tensor]) -> bool:
    return all(y.dtype in (torch.float16, torch.bfloat16) for y in outputs)


def _device_of(operands: Sequence[Tensor]) -> torch.device:
    return next((x.device for x in operands if not x.is_cpu), operands[0].device)


def _strides(x: Tensor) -> Strides:
    return tuple(0 if n == 1 else s for n, s in zip(x.shape, x.stride(), strict=True))
