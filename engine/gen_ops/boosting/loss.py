"""An op read as a loss of `(score, label)`, and the rows that it is summed over."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.arrays import Array, real_array
from ..runtime.op import BaseOp, Op
from ..symbolic.domain import Domain, FiniteSet


class Rows(NamedTuple):
    scores: Array
    labels: Array  # of the scores' shape
    weights: Array | None  # one a row, broadcasting against the scores

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def mean(self, values: Array) -> float:
        weights = None if self.weights is None else np.broadcast_to(self.weights, values.shape)
        return float(np.average(values.astype(np.float64, copy=False), weights=weights))


class Loss:
    """Of the variables that `fixed` leaves open, the first is the score, the second the label."""

    def __init__(self, op: Op[...], fixed: Mapping[str, Any]) -> None:
        _check_kind(op)
        self.op, self.name, self.fixed = op, op.__name__, dict(fixed)
        if unknown := sorted(fixed.keys() - op.domains.keys()):
            known = ", ".join(op.params) or "none"
            raise TypeError(f"{self.name} has no param {unknown[0]!r}; its params are: {known}")
        free = [name for name in (*op.inputs, *op.data) if name not in fixed]
        if len(free) != 2 or free[0] not in op.inputs:
            raise TypeError(
                f"a loss takes (prediction, target), but {self.name} takes ({', '.join(free)})"
                + (": give the others a value by keyword" if len(free) > 2 else "")
            )
        self.score, self.label = free
        self.derivatives(Rows(np.empty((0, 1)), np.empty((0, 1)), None), 0)  # checks the params

    def derivatives(self, rows: Rows, order: int) -> tuple[Array, ...]:
        """The unweighted loss of each row and its derivatives by the score, from one pass."""
        arguments = {self.score: rows.scores, self.label: rows.labels, **self.fixed}
        results: tuple[Array, ...] = self.op.derivatives(self.score, order)(**arguments)
        return results

    def rows(self, scores: Any, labels: Any, weights: Any) -> Rows:
        """Checks what a booster passed. XGBoost flattens the labels of several targets."""
        scores, labels = real_array(scores), real_array(labels)
        if labels.size != scores.size:
            raise ValueError(
                f"{self.name} needs one label for each score, but there are {labels.size} labels "
                f"and the scores have shape {scores.shape}. Multi-class training is not supported"
            )
        domain = self.op.domains[self.label]
        if not (inside := _inside(labels, domain)).all():
            raise ValueError(
                f"{self.name}: the label {labels[~inside][0]:g} is outside {domain}, the domain of "
                f"{self.label}: recode the labels, or widen the domain in ops.toml"
            )
        return Rows(scores, labels.reshape(scores.shape), _row_weights(weights, scores))


def _check_kind(op: object) -> None:
    if not isinstance(op, BaseOp):
        raise TypeError(
            "expected an op of a generated package, such as gen_ops.ops.focal (not its numpy_ops, "
            f"torch_ops or jax_ops form), but got {op!r}"
        )
    if not isinstance(op, Op):
        raise TypeError(f"{op.__name__} is row-wise, and boosting needs an elementwise loss")
    if op.returns_tuple:
        raise TypeError(f"{op.__name__} has several results, and a loss has one")


def _inside(values: Array, domain: Domain) -> Any:
    """The bounds are Python numbers, so they round as float32 labels did."""
    if isinstance(domain, FiniteSet):
        return np.logical_or.reduce([values == member for member in domain.values])
    above = values >= domain.low if domain.includes_low else values > domain.low
    return above & (values <= domain.high if domain.includes_high else values < domain.high)


def _row_weights(given: Any, scores: Array) -> Array | None:
    if given is None or np.size(given) == 0:  # XGBoost gives an empty array for no weights
        return None
    weights = real_array(given)
    if weights.size != len(scores):
        raise ValueError(f"there are {weights.size} sample weights for {len(scores)} rows")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError("sample weights must be finite, not negative and not all zero")
    return weights.reshape(-1, *(1,) * (scores.ndim - 1))
