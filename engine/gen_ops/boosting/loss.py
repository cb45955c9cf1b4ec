"""An op read as a loss of raw scores and a label, and the rows that it is summed over."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import autograd
from ..core.arrays import Array, Shape, real_array
from ..core.tensor import Tensor
from ..runtime.op import BaseOp, Op
from ..runtime.row_op import RowOp
from ..symbolic.domain import Domain, FiniteSet

_LABEL_NAMES = ("y", "target", "label")


class Rows(NamedTuple):
    scores: Array  # both have a row for each sample, and columns
    labels: Array
    weights: Array | None  # one column

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def mean(self, values: Array) -> float:
        weights = None if self.weights is None else np.broadcast_to(self.weights, values.shape)
        return float(np.average(values.astype(np.float64, copy=False), weights=weights))


class Loss:
    """The variables that `fixed` leaves open are the scores and the columns of the label."""

    def __init__(self, op: BaseOp[...], fixed: Mapping[str, Any]) -> None:
        _check_kind(op)
        self.op, self.name, self.fixed = op, op.__name__, dict(fixed)
        if unknown := sorted(fixed.keys() - op.domains.keys()):
            known = ", ".join(op.params) or "none"
            raise TypeError(f"{self.name} has no param {unknown[0]!r}; its params are: {known}")
        self.scores, self.labels = _roles(op, fixed)
        self.classes = op.labels if isinstance(op, RowOp) else ()  # labels that pick a score
        # Such a loss also serves several targets, each with its own score and label.
        self.is_of_pairs = isinstance(op, Op) and len(self.scores + self.labels) == 2
        none = (np.empty((0, self.width(names, 2))) for names in (self.scores, self.labels))
        self.derivatives(Rows(next(none), next(none), None), 0)  # checks the params

    def width(self, names: Sequence[str], length: int) -> int:
        """How many columns these variables take, if a row-wise op's rows have that length."""
        return sum(math.prod(self._shape(name, length)) for name in names)

    def _shape(self, name: str, length: int) -> Shape:
        is_row = isinstance(self.op, RowOp) and name not in self.classes
        return (length,) if is_row or self.is_of_pairs else self.op.shapes[name]

    def split(self, names: Sequence[str], table: Array, length: int) -> dict[str, Array]:
        ends = np.cumsum([self.width([name], length) for name in names])
        parts = zip(names, np.split(table, ends[:-1], axis=1), strict=True)
        return {name: part.reshape(len(table), *self._shape(name, length)) for name, part in parts}

    def length(self, scores: Array) -> int:
        return int(scores.shape[1]) // len(self.scores)

    def derivatives(self, rows: Rows, order: int) -> list[Array]:
        """The unweighted loss of each row, then its derivatives by each score alone."""
        length = self.length(rows.scores)
        scores = self.split(self.scores, rows.scores, length)
        others = self.split(self.labels, rows.labels, length) | self.fixed
        others |= {name: others[name].astype(int) for name in self.classes if name in self.labels}
        if isinstance(self.op, Op):
            chains = [self.op.derivatives(name, order)(**scores, **others) for name in scores]
            orders = [[chains[0][0]], *([chain[k + 1] for chain in chains] for k in range(order))]
        else:
            orders = self._by_autograd(scores, others, order)
        return list(map(_side_by_side, orders))

    def _by_autograd(self, scores: Mapping[str, Array], others: Any, order: int) -> list[Any]:
        tensors = {name: Tensor(np.ascontiguousarray(array)) for name, array in scores.items()}
        xs = list(tensors.values())
        for x in xs:
            x.attach_grad()
        with autograd.record():
            loss = self.op(**tensors, **others)  # type: ignore[operator]
            if loss.ndim != 1:
                raise TypeError(f"{self.name} gives several numbers for a row, and a loss has one")
            slopes = autograd.grad(loss, xs, create_graph=True) if order else []
        curvatures = []
        for x, slope in zip(xs, slopes, strict=True) if order > 1 else ():
            # A pass for each column, since a booster takes only the Hessian's diagonal.
            for k, unit in enumerate(np.eye(math.prod(x.shape[1:]), dtype=x.dtype)):
                head = Tensor(np.broadcast_to(unit.reshape(x.shape[1:]), x.shape))
                [product] = autograd.grad(slope, x, head, retain_graph=True)
                curvatures.append(product.numpy().reshape(len(x), -1)[:, k].copy())
        return [[loss.numpy()], [slope.numpy() for slope in slopes], curvatures][: order + 1]

    def rows(self, scores: Any, labels: Any, weights: Any) -> Rows:
        """Checks what a booster passed. An old XGBoost flattens a label of several columns."""
        scores, labels = np.atleast_1d(real_array(scores)), real_array(labels)
        given, count = scores.shape, len(scores)
        scores = scores.reshape(count, math.prod(given[1:]))
        length = self.length(scores)
        if self.is_of_pairs and labels.size != scores.size:
            raise ValueError(
                f"{self.name} needs one label for each score, but there are {labels.size} labels "
                f"and the scores have shape {given}. Multi-class training takes a row-wise op"
            )
        needed, columns = self.width(self.scores, length), self.width(self.labels, length)
        # XGBoost keeps a score for each column of a label, even if the loss needs fewer.
        if scores.shape[1] != needed and not needed < columns == scores.shape[1]:
            raise ValueError(
                f"{self.name} takes {needed} raw scores a row ({', '.join(self.scores)}), but they "
                f"have shape {given}: set num_target in XGBoost, or num_class in LightGBM"
            )
        if labels.size != count * columns or (labels.ndim > 1 and len(labels) != count):
            raise ValueError(
                f"{self.name} takes a label of {columns} columns ({', '.join(self.labels)}) for "
                f"each of {count} rows, but the labels have shape {labels.shape}"
                + ": see with_labels"
                * (columns > 1)
            )
        labels = labels.reshape(count, columns)
        for name, values in self.split(self.labels, labels, length).items():
            self._check_label(name, values, length)
        return Rows(scores[:, :needed], labels, _row_weights(weights, count))

    def check_scores(self, rows: Rows) -> None:
        """Trees know nothing of a domain, and a scale that has gone negative may never return."""
        scores = self.split(self.scores, rows.scores, self.length(rows.scores))
        for name, values in scores.items() if self.scores[1:] else ():
            domain = self.op.domains[name]
            if not (inside := _inside(values, domain, closed=True)).all():
                raise ValueError(
                    f"{self.name}: the score {values[~inside][0]:g} is outside {domain}, the "
                    f"domain of {name}: give the formula a link, such as exp({name})"
                )

    def _check_label(self, name: str, values: Array, length: int) -> None:
        domain = self.op.domains[name]
        # A bound of a censored value may be infinite, which no domain holds.
        inside = _inside(values, domain, closed=self.width(self.labels, 1) > 1)
        if not inside.all():
            raise ValueError(
                f"{self.name}: the label {values[~inside][0]:g} is outside {domain}, the domain of "
                f"{name}: recode the labels, or widen the domain in ops.toml"
            )
        if name in self.classes and (length < 2 or (values % 1).any()):
            raise ValueError(
                f"{self.name} takes a whole-number class as its label, and a raw score for each "
                "class: set num_class"
            )


def _side_by_side(parts: Sequence[Array]) -> Array:
    columns = [part.reshape(len(part), math.prod(part.shape[1:])) for part in parts]
    return np.hstack(columns) if columns[1:] else columns[0]


def _check_kind(op: object) -> None:
    if not isinstance(op, BaseOp):
        raise TypeError(
            "expected an op of a generated package, such as gen_ops.ops.focal (not its numpy_ops, "
            f"torch_ops or jax_ops form), but got {op!r}"
        )
    if op.returns_tuple:
        raise TypeError(f"{op.__name__} has several results, and a loss has one")


def _roles(op: BaseOp[...], fixed: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The scores, and the columns of the label."""
    inputs, data = ([name for name in names if name not in fixed] for names in (op.inputs, op.data))
    labels = data or (inputs[1:] if len(inputs) == 2 else [n for n in inputs if n in _LABEL_NAMES])
    scores = [name for name in inputs if name not in labels]
    if not (scores and labels):
        raise TypeError(
            f"a loss takes (prediction, target), but {op.__name__} takes "
            f"({', '.join(inputs + data)})" + ": declare its label under `data`" * (len(inputs) > 2)
        )
    return scores, labels


def _inside(values: Array, domain: Domain, closed: bool) -> Any:
    """The bounds are Python numbers, so they round as float32 labels did."""
    if isinstance(domain, FiniteSet):
        return np.logical_or.reduce([values == member for member in domain.values])
    above = values >= domain.low if domain.includes_low or closed else values > domain.low
    below = values <= domain.high if domain.includes_high or closed else values < domain.high
    return above & below


def _row_weights(given: Any, count: int) -> Array | None:
    if given is None or np.size(given) == 0:  # XGBoost gives an empty array for no weights
        return None
    weights = real_array(given)
    if weights.size != count:
        raise ValueError(f"there are {weights.size} sample weights for {count} rows")
    if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.max() > 0):
        raise ValueError("sample weights must be finite, not negative and not all zero")
    return weights.reshape(-1, 1)
