"""The audit of a row-wise op: whole rows at a time, first ordinary ones and then hard ones."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from gen_ops.accuracy.measure import ROUNDINGS, Array, tolerance
from gen_ops.symbolic.domain import Domain, FiniteSet
from gen_ops.symbolic.rows import Levels, labels_of
from gen_ops.testing.row_reference import RowReference

from ..explain.lines import assignments, number_text
from ..program import Dtype
from ..spec import OpSpec
from .findings import BEYOND_ROUNDING, Audit, Example, Finding, random_heads, shown
from .implementation import Call, Implementation, Raised
from .points import settings

_LENGTH = 4
_ALLOWANCE = 256 / ROUNDINGS  # a reduction gathers the roundings of its whole row
_NUDGE = 2.0**-30
_SPANS = ((-3.0, 3.0), (0.05, 0.95), (1.1, 4.0), (-3.0, -0.1))
_HARD = ((30.0, 0.0), (1.0, 1024.0), (1.0, -1024.0), (2.0**70, 0.0))  # (scale, shift)


@dataclass(frozen=True)
class _Trial:
    call: Call
    y_grad: Array
    heads: Sequence[Array]  # for the gradient of each input
    ordinary: bool


@dataclass(frozen=True)
class _Miss:
    example: Example
    wrong_rule: bool


def audit_rows(
    spec: OpSpec,
    implementation: Implementation,
    result: int,
    dtypes: Sequence[Dtype],
    varied: Sequence[str],
) -> Audit:
    labels = _labels(spec)
    misses: dict[tuple[str, str], list[_Miss]] = {}
    errors: dict[str, str] = {}
    count = 0
    for trial in _trials(spec, result, varied):
        exact = _exact(spec, trial)
        if not all(np.all(np.abs(array) < 1e30) for array in exact):
            continue
        count += 1
        scales = _scales(spec, trial, exact)
        for dtype in dtypes:
            got, error = _run(spec, implementation, trial, dtype)
            if error:
                errors.setdefault(labels[len(got)], error)
            for label, found, truth, scale in zip(labels, got, exact, scales, strict=False):
                if miss := _miss(spec, trial, dtype, found, truth, scale):
                    misses.setdefault((label, dtype), []).append(miss)
    tried = labels[: min(map(labels.index, errors), default=len(labels))]
    findings = [f for label in tried for f in _findings(label, misses, dtypes, count)]
    findings += [Finding.raised(label, error) for label, error in errors.items()]
    passed = [label for label in tried if not any((label, dtype) in misses for dtype in dtypes)]
    return Audit(tuple(findings), tuple(passed), count, "row")


def _findings(
    label: str, misses: Mapping[tuple[str, str], list[_Miss]], dtypes: Sequence[Dtype], count: int
) -> Iterator[Finding]:
    if wrong := [m.example for m in misses.get((label, max(dtypes)), []) if m.wrong_rule]:
        detail = f"differs from the formula on {len(wrong)} of {count} rows, at ordinary inputs"
        yield Finding("wrong rule", label, detail, tuple(wrong[:2]))
        return
    for dtype in dtypes:
        if lost := [miss.example for miss in misses.get((label, dtype), [])]:
            detail = f"on {len(lost)} of {count} rows"
            yield Finding("lost digits", f"{label}, {dtype}", detail, tuple(lost[:2]))


def _labels(spec: OpSpec) -> list[str]:
    names = [variable.name for variable in spec.inputs]
    second = [f"second-order gradient of {name}" for name in names]
    second.append("the head gradient's gradient")
    return ["value", *(f"gradient of {name}" for name in names), *second * (spec.order > 1)]


def _trials(spec: OpSpec, result: int, varied: Sequence[str]) -> Iterator[_Trial]:
    random, labels = np.random.default_rng(0), labels_of(spec.results)
    per_row = Levels([*labels, *(param.name for param in spec.params)])
    choices = settings(spec.params, varied)
    plans = [(span, 1.0, 0.0) for span in _SPANS * 2] + [(_SPANS[0], *hard) for hard in _HARD]
    for i, (span, scale, shift) in enumerate(plans):
        arrays = [
            np.array(random.integers(_LENGTH))
            if v.name in labels
            else _draw(random, v.domain, span)
            for v in spec.inputs + spec.data
        ]
        arrays[0] = (arrays[0] * scale + shift).astype(np.float32).astype(float)
        if all(x in spec.inputs[0].domain for x in arrays[0]):
            count = len(spec.inputs)
            y_grad, *heads = random_heads(random, (1 + count, _LENGTH)).astype(float)
            y_grad = y_grad if per_row.varies(spec.results[result]) else np.array(y_grad[0])
            call = Call(arrays[:count], arrays[count:], choices[i % len(choices)], result)
            yield _Trial(call, y_grad, heads, ordinary=(scale, shift) == (1, 0))


def _draw(random: np.random.Generator, domain: Domain, span: tuple[float, float]) -> Array:
    """Multiples of a power of two, which print briefly and are the same in both dtypes."""
    if isinstance(domain, FiniteSet):
        return random.permutation(np.resize(domain.values, _LENGTH)).astype(float)
    low, high = max(span[0], domain.low), min(span[1], domain.high)
    if low >= high:
        low = domain.low if domain.low >= span[1] else max(domain.low, domain.high - 4)
        high = min(domain.high, low + 4)
    step = 2.0 ** np.floor(np.log2((high - low) / 32))
    grid = np.arange(np.floor(low / step) + 1, np.ceil(high / step)) * step
    return random.choice(grid[grid != 0], _LENGTH, replace=False)


def _exact(spec: OpSpec, trial: _Trial) -> list[Array]:
    """An array for each of `_labels`."""
    call, inputs = trial.call, [variable.name for variable in spec.inputs]
    names = [variable.name for variable in spec.inputs + spec.data]
    row = dict(zip(names, [*call.inputs, *call.data], strict=True)) | dict(call.params)
    reference = RowReference([spec.results[call.result]], row, _LENGTH)
    arrays = reference.values() + reference.gradients(inputs, [trial.y_grad])
    if spec.order > 1:
        arrays += reference.second_gradients(inputs, [trial.y_grad], trial.heads)
    return arrays


def _scales(spec: OpSpec, trial: _Trial, exact: Sequence[Array]) -> list[float]:
    """The largest exact number so far, plus how far a rounding of the inputs would move it."""
    wobble = 1 + _NUDGE * np.resize([1.0, -1.0, -0.5], _LENGTH)
    inputs = [x * np.roll(wobble, i) for i, x in enumerate(trial.call.inputs)]
    nearby = _exact(spec, replace(trial, call=replace(trial.call, inputs=inputs)))
    sizes = [
        np.max(np.abs(a) + np.nan_to_num(np.abs(b - a)) / _NUDGE)
        for a, b in zip(exact, nearby, strict=True)
    ]
    count = len(spec.inputs)
    orders = [sizes[0], max(sizes[: 1 + count]), max(sizes)]
    return [orders[0], *[orders[1]] * count, *[orders[2]] * (len(sizes) - 1 - count)]


def _run(
    spec: OpSpec, implementation: Implementation, trial: _Trial, dtype: str
) -> tuple[list[Array], str]:
    """An array for each of `_labels`, as far as the first error in a backward pass."""

    def typed(arrays: Sequence[Array]) -> list[Array]:
        return [array.astype(dtype) if array.dtype.kind == "f" else array for array in arrays]

    call = replace(trial.call, inputs=typed(trial.call.inputs), data=typed(trial.call.data))
    y_grad, *heads = typed([trial.y_grad, *trial.heads])
    got = [implementation.value(call)]
    if got[0].shape != y_grad.shape:
        raise Raised(f"it returned shape {got[0].shape} for one row, not {y_grad.shape}")
    try:
        got += implementation.first(call, y_grad)
        if spec.order > 1:
            passes = [implementation.second(call, y_grad, i, h) for i, h in enumerate(heads)]
            with np.errstate(all="ignore"):
                got += [np.sum(shares, axis=0, dtype=float) for shares in zip(*passes, strict=True)]
    except Raised as error:
        return got, str(error)
    return got, ""


def _miss(
    spec: OpSpec, trial: _Trial, dtype: str, got: Array, exact: Array, scale: float
) -> _Miss | None:
    got, exact = np.broadcast_arrays(np.atleast_1d(got), exact)
    errors = np.nan_to_num(np.abs(got - exact), nan=np.inf, posinf=np.inf)
    i = int(np.argmax(errors))
    if errors[i] <= _ALLOWANCE * tolerance(np.array(scale), dtype):
        return None
    arrays = zip(spec.inputs + spec.data, [*trial.call.inputs, *trial.call.data], strict=True)
    parts = [f"{variable.name} = {_row_text(array)}" for variable, array in arrays]
    parts += filter(None, [assignments(trial.call.params.items())])
    point = ", ".join(parts) + (f"; element {i}" if got.size > 1 else "")
    example = Example(point, shown(got[i], dtype), shown(exact[i], dtype))
    return _Miss(example, trial.ordinary and errors[i] > BEYOND_ROUNDING[dtype] * scale)


def _row_text(array: Array) -> str:
    items = ", ".join(number_text(x, "float32") for x in np.atleast_1d(array).tolist())
    return f"[{items}]" if array.ndim else items
