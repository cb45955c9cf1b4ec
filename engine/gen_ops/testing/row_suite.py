"""What a package's generated tests check about a row-wise op, or one with fixed shapes."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pytest

from ..accuracy.measure import ROUNDINGS
from ..symbolic.domain import REALS, Domain, FiniteSet, Interval
from ..symbolic.expr import loads
from ..symbolic.rows import labels_of, unreduced
from ..symbolic.shapes import shape_of
from .row_reference import MaskedReference, RowReference
from .row_runners import Runner, runner
from .runners import gpu_of
from .shaped_reference import ShapedTruth

_ROWS = 2
_SHAPED_TRIES = 40  # of each span: few random matrices are positive definite
# A length, an axis, and copies of the rows: less than a vector, and more than a group of them.
_LAYOUTS = ((3, 0, 1), (35, -1, 1))
_BUNDLED = (3, -1, 300)  # which the C kernels take side by side
# Where to look for inputs at which the formula is real, in turn.
_SPANS = ((-3.0, 3.0), (0.1, 3.0), (0.05, 0.95), (1.1, 4.0), (-3.0, -0.1))
_SMALL = (0.002, 0.025)  # keeps a sum under 1
_STAIRS = [(0.1 + k, 1.1 + k) for k in range(4)]  # keeps bounds in order
# Each has the spans of a row's variables in turn.
_ROW_SPANS = (*([span] for span in (*_SPANS, _SMALL)), _STAIRS, _STAIRS[::-1])
_ROUNDINGS = 256  # of the largest number in the same row, at that order or a lower one
_NUDGE, _NUDGES = 2.0**-30, 3  # a relative change of every input, and in how many directions


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    formulas: Sequence[str]
    inputs: Sequence[str]
    data: Sequence[str] = ()
    params: Mapping[str, float] = field(default_factory=dict)
    domains: Mapping[str, Domain] = field(default_factory=dict)
    cores: Sequence[tuple[int, ...]] = ()  # of each variable and result, if it has fixed shapes

    def __str__(self) -> str:
        return self.name


class Sample(NamedTuple):
    """Arguments, head gradients and exact results. Each array has one row for each of `_ROWS`."""

    arguments: list[Any]
    heads: list[Any]  # one for each result
    second_heads: list[Any]  # one for each input
    exact: list[list[Any]]  # by order: results; gradients of inputs; of inputs and heads


def check_gpu(package: str, case: Case, framework: str) -> None:
    for dtype in ("float32", "float64"):
        check_orders(package, case, dtype, framework, gpu_of(framework))


def check_orders(
    package: str, case: Case, dtype: str, implementation: str, device: str = "cpu"
) -> None:
    """The value, and two backward passes with random head gradients, along each axis."""
    run = runner(package, case.name, len(case.inputs), implementation, device)
    if case.cores:
        return _check_shaped(run, case, dtype, f"{case}, {implementation}, {dtype}")
    for length, axis, copies in (*_LAYOUTS, *[_BUNDLED] * (implementation == "c")):
        sample, nudged = _sample(case, length)

        def given(arrays: Sequence[Any], axis: int = axis, copies: int = copies) -> list[Any]:
            typed = [a.astype(dtype) if a.dtype.kind == "f" else a for a in arrays]
            return [a.T if axis == 0 else np.concatenate([a] * copies) for a in typed]

        arguments, heads, second_heads = map(given, sample[:3])
        orders = run(arguments, heads, second_heads, {**case.params, "axis": axis})
        scale = np.zeros((_ROWS, 1))
        for order, (found, exact) in enumerate(zip(orders, sample.exact, strict=False)):
            scale = functools.reduce(np.maximum, map(_largest, exact), scale)
            for name, result, truth in zip(_names(case, order), found, exact, strict=True):
                where = f"{case}, {implementation}, {dtype}, {_ROWS * copies} by {length}, {name}"
                result = np.asarray(result)
                assert result.dtype == dtype, f"{where}: the dtype is {result.dtype}"
                moves = functools.partial(_conditioning, sample, nudged, order)
                for copy in np.split(result.T if axis == 0 else result, copies):
                    _compare(copy, truth, scale, moves, where)


def _check_shaped(run: Runner, case: Case, dtype: str, where: str) -> None:
    groups, truths = _shaped_sample(case)
    arguments, heads, second = ([array.astype(dtype) for array in group] for group in groups)
    orders = run(arguments, heads, second, dict(case.params))
    outputs = [np.asarray(array) for order in orders for array in order]
    likes = [*heads, *second, *second, *heads]
    names = [name for order in range(3) for name in _names(case, order)]
    errors = [truth.roundings([x[i] for x in outputs]) for i, truth in enumerate(truths)]
    for name, found, like, error in zip(names, outputs, likes, np.max(errors, 0), strict=False):
        assert (found.shape, found.dtype) == (like.shape, like.dtype), f"{where}, {name}"
        assert error <= _ROUNDINGS, f"{where}, {name}: off by {error:.3g} roundings"


@functools.cache
def _shaped_sample(case: Case) -> tuple[list[list[Any]], list[ShapedTruth]]:
    """Arguments, heads and second heads, and the truth at each of their elements."""
    formulas, random = list(map(loads, case.formulas)), np.random.default_rng(0)
    shapes = dict(zip([*case.inputs, *case.data, *case.params], case.cores, strict=False))
    found = []
    for span in [*_SPANS * _SHAPED_TRIES, *[_SMALL] * _SHAPED_TRIES]:
        names = [*case.inputs, *case.data]
        arguments = [
            _draw(random, case.domains.get(n, REALS), span, (2, *shapes[n]))[1] for n in names
        ]
        heads = [_draw(random, REALS, (-2, 2), shape_of(formula)) for formula in formulas]
        second = [_draw(random, REALS, (-2, 2), shapes[name]) for name in case.inputs]
        arrays = [*arguments, *case.params.values(), *heads, *second]
        truth = ShapedTruth(formulas, shapes, len(case.inputs), arrays)
        is_finite = np.all((np.abs(truth.exact) < 1e30) | truth.is_masked)
        found += [(arguments, heads, second, truth)] * bool(is_finite)
        if len(found) == _ROWS:
            *groups, truths = zip(*found, strict=True)
            return [list(map(np.array, zip(*group, strict=True))) for group in groups], [*truths]
    pytest.fail(f"{case}: found no point at which the formula is finite; declare a `domain`")


def _finite(array: Any) -> Any:
    """With 0 for a masked entry's infinity."""
    return np.where(np.isinf(array), 0, array)


def _largest(array: Any) -> Any:
    return np.abs(_finite(array).reshape(_ROWS, -1)).max(-1, keepdims=True)


def _conditioning(sample: Sample, nudged: Callable[[int], Any], order: int) -> Any:
    """For each row, how far the numbers of that order move with a relative change of the inputs."""
    nearby = (nudged(n)[order] for n in range(_NUDGES))
    pairs = (pair for moved in nearby for pair in zip(moved, sample.exact[order], strict=True))
    return np.max([_largest(_finite(a) - _finite(b)) for a, b in pairs], 0) / _NUDGE


def _compare(result: Any, truth: Any, scale: Any, moves: Callable[[], Any], where: str) -> None:
    assert result.shape == truth.shape, f"{where}: the shape is {result.shape}"
    info = np.finfo(result.dtype)
    allowed = _ROUNDINGS * info.eps * scale + info.tiny / info.eps
    errors = np.subtract(result, truth, where=result != truth, out=np.zeros(truth.shape))
    if ((sizes := np.abs(errors).reshape(_ROWS, -1)) > allowed).any():
        allowed = allowed + ROUNDINGS * info.eps * moves()  # which is slow, and seldom matters
    is_close = sizes <= allowed
    worst = np.unravel_index(np.argmin(is_close), truth.shape)
    assert is_close.all(), f"{where}{list(map(int, worst))}: {result[worst]}, not {truth[worst]}"


def _names(case: Case, order: int) -> list[str]:
    results = [f"result {i}" for i in range(len(case.formulas))]
    if not order:
        return results
    heads = [f"the head of {result}" for result in results] if order == 2 else []
    return [f"order {order}, gradient of {name}" for name in (*case.inputs, *heads)]


@functools.cache
def _sample(case: Case, length: int) -> tuple[Sample, Callable[[int], Any]]:
    """Also what its exact results become once the inputs are nudged in the nth direction."""
    formulas = [loads(formula) for formula in case.formulas]
    labels, random = labels_of(formulas), np.random.default_rng(length)
    names = [*case.inputs, *case.data]

    def draw(domain: Domain, span: tuple[float, float], is_row: bool = True) -> Any:
        return _draw(random, domain, span, (_ROWS, length) if is_row else (_ROWS,))

    for kind, spans in itertools.product((RowReference, MaskedReference), _ROW_SPANS):
        arguments = [
            random.integers(length, size=_ROWS)
            if name in labels
            else draw(case.domains.get(name, REALS), span)
            for name, span in zip(names, itertools.cycle(spans))
        ]
        heads = [draw(REALS, (-2, 2), bool(unreduced(f) & {*names} - labels)) for f in formulas]
        second = [draw(REALS, (-2, 2)) for _ in case.inputs]
        at = functools.partial(_exact, case, kind, arguments, heads, second)
        exact = at(None)
        values = (_finite(x) if kind is MaskedReference else x for x in exact[0])
        if all(np.all(np.abs(array) < 1e30) for array in (*values, *exact[1], *exact[2])):
            return Sample(arguments, heads, second, exact), functools.cache(at)
    pytest.fail(f"{case}: found no row at which the formula is finite; declare a `domain`")


def _exact(
    case: Case, kind: type[RowReference], arguments: Any, heads: Any, second: Any, nudge: int | None
) -> list[list[Any]]:
    formulas, rows = list(map(loads, case.formulas)), []
    arrays = dict(zip([*case.inputs, *case.data], arguments, strict=True))
    random = np.random.default_rng(nudge or 0)
    for name in case.inputs if nudge is not None else ():
        arrays[name] = arrays[name] * (1 + random.choice([-_NUDGE, _NUDGE], arrays[name].shape))
    for i in range(_ROWS):
        row = {name: array[i] for name, array in arrays.items()}
        reference = kind(formulas, {**row, **case.params}, second[0].shape[-1])
        own = [head[i] for head in heads]
        gradients = reference.gradients(case.inputs, own)
        seconds = reference.second_gradients(case.inputs, own, [head[i] for head in second])
        rows.append([reference.values(), gradients, seconds])
    return [
        [_stacked([row[order][k] for row in rows], a.shape) for k, a in enumerate(likes)]
        for order, likes in enumerate([heads, second, second + heads])
    ]


def _stacked(rows: Sequence[Any], shape: tuple[int, ...]) -> Any:
    return np.broadcast_to(rows, shape) if len(shape) > 1 else np.reshape(rows, shape)


def _draw(random: Any, domain: Domain, span: tuple[float, float], shape: tuple[int, ...]) -> Any:
    """Numbers that float32 holds exactly, from the part of `span` that is inside `domain`."""
    if isinstance(domain, FiniteSet):
        # Every member in every row, so that a mask leaves some entries in.
        members = np.resize(np.array(domain.values, float), shape[-1])
        return random.permuted(np.broadcast_to(members, shape), axis=-1)
    low, high = _overlap(domain, span)
    inside = low + (high - low) * random.uniform(0.02, 0.98, shape)
    return np.asarray(inside).astype(np.float32).astype(float)


def _overlap(domain: Interval, span: tuple[float, float]) -> tuple[float, float]:
    """Far from 0 it is wider, or the entries would be too close for their spread to have digits."""
    width = span[1] - span[0]
    if domain.low >= span[1]:
        return domain.low, min(domain.high, domain.low + max(width, domain.low / 2))
    if domain.high <= span[0]:
        return max(domain.low, domain.high - max(width, -domain.high / 2)), domain.high
    return max(domain.low, span[0]), min(domain.high, span[1])
