"""The callables that the boosters take.

Both native interfaces pass `(scores, dataset)`, and both scikit-learn ones `(labels, scores)` with
the weights third. XGBoost passes those only to a parameter named `sample_weight`, LightGBM only to
a function of three parameters, and neither applies them itself. One signature meets all four.
"""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import numpy as np

from ..core.arrays import Array, real_array
from ..runtime.op import BaseOp
from .loss import Loss, Rows
from .start import best_constants

Curvature: TypeAlias = Literal["exact", "floored", "constant"]
_DEFAULT_LEVELS = {"exact": 0.0, "floored": 1e-6, "constant": 1.0}
_MOST_ROW_NUMBERS = 2**24
_BOUNDS = ("label_lower_bound", "label_upper_bound")


class CurvatureWarning(RuntimeWarning):
    """The exact second derivative was negative or zero, where a booster needs it positive."""


def objective(
    op: BaseOp[...], /, *, curvature: Curvature = "exact", level: float | None = None, **params: Any
) -> Objective:
    """The loss `op(prediction, target, **params)` as an objective for XGBoost or LightGBM.

    The op's inputs are the raw scores of a row, and its data are the columns of the label.
    The Hessian's diagonal is the "exact" second derivative, that "floored" at `level` (1e-6 by
    default), or the "constant" `level` (1 by default). Sample weights multiply it afterwards.
    """
    if isinstance(op, BaseOp) and (clash := sorted({"curvature", "level"} & op.domains.keys())):
        raise TypeError(
            f"{clash[0]} is both an option and a variable of {op.__name__}: "
            "call Objective(op, params, curvature, level), which keeps them apart"
        )
    return Objective(op, params, curvature, level)


class Objective:
    """Gives the gradient and the Hessian, to either booster through either interface."""

    def __init__(
        self,
        op: BaseOp[...],
        params: Mapping[str, Any],
        curvature: Curvature = "exact",
        level: float | None = None,
    ) -> None:
        if curvature not in _DEFAULT_LEVELS:
            raise ValueError(f'curvature is "exact", "floored" or "constant", not {curvature!r}')
        if level is not None and curvature == "exact":
            raise ValueError('level needs curvature="floored" or curvature="constant"')
        if level is not None and not 0 < level < math.inf:
            raise ValueError(f"level is a positive number, not {level}")
        self._loss = Loss(op, params)
        self._curvature = curvature
        self._level = float(level or _DEFAULT_LEVELS[curvature])
        self._has_warned = False
        self.__name__ = op.__name__
        self._table: Array | None = None

    @property
    def xgboost_metric(self) -> Metric:
        return Metric(self._loss, "xgboost", self._table)

    @property
    def lightgbm_metric(self) -> Metric:
        return Metric(self._loss, "lightgbm", self._table)

    def with_labels(self, table: Any) -> Objective:
        """The same objective, for a booster whose labels are the numbers of rows of `table`.

        That brings a label of several columns through an interface that takes one.
        """
        other = copy.copy(self)
        other._table = np.array(real_array(table), ndmin=1)
        if len(other._table) > _MOST_ROW_NUMBERS:
            raise ValueError(f"a booster's float32 label cannot number {len(other._table):,} rows")
        return other

    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> tuple[Array, Array]:
        """Takes `(scores, dataset)` or `(labels, scores, sample_weight)`."""
        rows = _read(self._loss, self._table, first, second, sample_weight)
        self._loss.check_scores(rows)
        _, gradient, hessian = self._loss.derivatives(rows, order=2)
        if self._curvature == "constant":
            hessian = np.full_like(gradient, self._level)
        elif self._curvature == "floored":
            hessian = np.maximum(hessian, self._level)
        gradient, hessian = rows.weighted(gradient), rows.weighted(hessian)
        self._check_finite(rows, gradient, hessian)
        if self._curvature == "exact" and not self._has_warned:
            self._check_curvature(gradient, hessian)
        shape = np.shape(first if _is_dataset(second) else second)
        if spare := math.prod(shape[1:]) - gradient.shape[1]:  # those scores stay where they are
            gradient = np.pad(gradient, [(0, 0), (0, spare)])
            hessian = np.pad(hessian, [(0, 0), (0, spare)], constant_values=1)
        return gradient.reshape(shape), hessian.reshape(shape)

    def starting_score(self, labels: Any, sample_weight: Any = None) -> Any:
        """The constant raw score with the least loss, for `base_margin` or `init_score`.

        Where a row has several scores, it is an array of them.
        """
        loss, labels = self._loss, np.atleast_1d(_looked_up(self._table, labels))
        if labels.size == 0:
            raise ValueError("a starting score needs at least one label")
        length = labels[0].size // len(loss.labels)
        if loss.classes:
            length = int(np.nanmax(labels.reshape(len(labels), -1)[:, 0], initial=1)) + 1
        scores = np.broadcast_to(0.0, (len(labels), loss.width(loss.scores, length)))
        best = best_constants(loss, loss.rows(scores, labels, sample_weight))
        return best if best[1:].size else float(best[0])

    def _check_finite(self, rows: Rows, gradient: Array, hessian: Array) -> None:
        if not (finite := np.isfinite(gradient) & np.isfinite(hessian)).all():
            row = np.argmin(finite.all(1))
            score, label = (", ".join(f"{x:g}" for x in table[row]) for table in rows[:2])
            raise FloatingPointError(
                f"{self.__name__} has no finite derivatives at the score {score} with the label "
                f"{label}: begin from starting_score(labels), or limit the steps with "
                "max_delta_step"
            )

    def _check_curvature(self, gradient: Array, hessian: Array) -> None:
        if negative := np.count_nonzero(hessian < 0):
            problem = f"negative for {negative} of {hessian.size} scores, so a leaf can step uphill"
        elif flat := np.count_nonzero((hessian == 0) & (gradient != 0)):
            problem = f"zero for {flat} of {hessian.size} scores, so a leaf can stall or overshoot"
        else:
            return
        self._has_warned = True
        warnings.warn(
            f"the second derivative of {self.__name__} is {problem}: pass "
            f'curvature="{"floored" if negative else "constant"}" to objective()',
            CurvatureWarning,
            stacklevel=3,
        )

    def __repr__(self) -> str:
        options = dict(self._loss.fixed)
        if self._curvature != "exact":
            options |= {"curvature": self._curvature, "level": self._level}
        listed = "".join(f", {name}={value!r}" for name, value in options.items())
        return f"objective({self.__name__}{listed})"


class Metric:
    """The weighted mean loss, in the form that one booster expects from either interface."""

    def __init__(
        self, loss: Loss, booster: Literal["xgboost", "lightgbm"], table: Array | None = None
    ) -> None:
        self._loss, self._table = loss, table
        self._booster = booster
        # XGBoost's early stopping maximises any metric whose name begins "auc", "map" or "pre".
        self.__name__ = f"mean_{loss.name}"

    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> Any:
        rows = _read(self._loss, self._table, first, second, sample_weight)
        [losses] = self._loss.derivatives(rows, order=0)
        mean = rows.mean(losses)
        if self._booster == "lightgbm":
            return self.__name__, mean, False  # whether higher is better
        return (self.__name__, mean) if _is_dataset(second) else mean

    def __repr__(self) -> str:
        return f"<{self._booster} metric {self.__name__}>"


def _read(loss: Loss, table: Array | None, first: Any, second: Any, sample_weight: Any) -> Rows:
    if not _is_dataset(second):
        return loss.rows(second, _looked_up(table, first), sample_weight)
    labels = second.get_label()
    if table is None and len(loss.labels) == 2 and hasattr(second, "get_float_info"):
        bounds = np.column_stack([second.get_float_info(name) for name in _BOUNDS])
        labels = bounds if bounds.size else labels
    return loss.rows(first, _looked_up(table, labels), second.get_weight())


def _looked_up(table: Array | None, labels: Any) -> Array:
    given = real_array(labels)
    if table is None:
        return given
    if not ((given >= 0) & (given < len(table)) & (given % 1 == 0)).all():
        raise ValueError(f"after with_labels, a label is a row number from 0 to {len(table) - 1}")
    return table.take(given.astype(int).ravel(), axis=0)


def _is_dataset(value: object) -> bool:
    return hasattr(value, "get_label")
