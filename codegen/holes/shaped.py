"""An op with fixed shapes at random elements, whose errors are taken over each result's norm."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from gen_ops.accuracy.measure import ROUNDINGS
from gen_ops.symbolic.domain import FiniteSet
from gen_ops.symbolic.shapes import shape_of
from gen_ops.testing.shaped_reference import ShapedTruth, in_engine

from ..program import Op
from ..spec import Variable
from ..verify.draw import admitted
from .findings import Error, Findings

_SIZES = (0, 1e-30, 1e-15, 1e-6, 1e-3, 0.1, 0.5, 1, 1, 1, 1, 2, 10, 1e3)


def _drawn(variable: Variable, random: np.random.Generator, dtype: str) -> Any:
    """A vector of any size, or a matrix, which may lie that far from the identity."""
    shape, domain = variable.shape, variable.domain
    if isinstance(domain, FiniteSet):
        return np.asarray(random.choice(domain.values, shape), dtype)
    value = random.normal(size=shape) * random.choice(_SIZES)
    if shape[1:]:
        value = (
            random.normal(size=shape)
            if random.random() < 0.5
            else np.eye(shape[0], shape[1]) + value
        )
    low = max(domain.low, min(domain.high - 2, -1))
    inside = random.uniform(low, min(domain.high, low + 2), shape)
    value = np.asarray(value, dtype)
    return np.where(admitted(domain, value, dtype), value, inside).astype(dtype)


def try_shaped(op: Op, function: Any, dtype: str, count: int, random: Any) -> Findings:
    spec, inputs = op.spec, len(op.spec.inputs)
    results = [f"result {i}" * spec.returns_tuple or "value" for i in range(len(spec.results))]
    labels = [
        *results,
        *(f"{order}, {x.name}" for order in ("gradient", "second order") for x in spec.inputs),
    ]
    labels += (f"forward, {result}" for result in results)
    found = Findings(
        tuple(labels[: None if spec.order > 1 else len(results) + inputs]), function.backend
    )
    for _ in range(count):
        arguments = [_drawn(variable, random, dtype) for variable in spec.inputs + spec.data]
        heads = [np.asarray(random.normal(size=shape_of(r)), dtype) for r in spec.results]
        second = [np.asarray(random.normal(size=x.shape), dtype) for x in spec.inputs]
        params = [np.asarray(param.default, dtype) for param in spec.params]
        truth = ShapedTruth(
            spec.results, function.shapes, inputs, arguments + params + heads + second
        )
        outputs = [
            x for xs in in_engine(function, inputs, arguments, heads, second, {}) for x in xs
        ]
        named = zip(spec.variables, arguments, strict=False)
        where = ", ".join(f"{v.name} = {x.tolist()}" for v, x in named)
        errors, ends = truth.roundings(outputs), np.cumsum([0, *map(np.size, outputs)])
        found.counts.update(judged=1, real=int(not math.isnan(errors[0])))
        for label, error, got, start in zip(found.labels, errors, outputs, ends, strict=False):
            if not math.isnan(error) and not math.isnan(errors[0]):
                exact = truth.exact[start : start + np.size(got)]
                worst = np.argmax(np.nan_to_num(np.abs(np.ravel(got) - exact), nan=np.inf))
                values = float(np.ravel(got)[worst]), float(exact[worst])
                is_hole = bool(error > ROUNDINGS)
                is_warned = is_hole and bool(op.shaped and op.shaped.caveats)
                found.note(
                    Error(label, dtype, error, is_hole, is_warned, False, where, *values, error, ())
                )
    return found
