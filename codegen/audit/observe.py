"""Read each partial derivative off an implementation's backward passes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from gen_ops.accuracy.measure import Array
from gen_ops.accuracy.subject import Row, Subject
from gen_ops.symbolic.naming import Wrt

from ..program import partial_label
from .findings import random_heads
from .implementation import Call, Implementation, Raised


@dataclass(frozen=True)
class Observed:
    """What should be the partial `wrt` at every point, once the `heads` are divided out."""

    label: str
    wrt: Wrt
    values: Array = field(default_factory=lambda: np.empty(0))
    heads: Mapping[str, Array] = field(default_factory=dict)
    error: str = ""  # what the backward pass raised, if it did


def observe(
    implementation: Implementation, subject: Subject, result: int, rows: Sequence[Row], dtype: str
) -> Iterator[Observed]:
    """Raises `Raised` if the forward pass does."""
    batch = _Batch(subject, result, rows, dtype)
    positions = range(len(subject.inputs))
    y_grad, head = random_heads(np.random.default_rng(0), (2, len(rows))).astype(dtype)
    first, both = {"the head gradient": y_grad}, {"the first head gradient": y_grad}
    both["the second head gradient"] = head

    def seen(wrt: Wrt, values: Array, heads: Mapping[str, Array], label: str = "") -> Observed:
        with np.errstate(all="ignore"):
            values = values / np.prod([h.astype(float) for h in heads.values()], axis=0)
        return Observed(label or partial_label(subject.inputs, wrt), wrt, values, heads)

    [value] = batch.run(lambda call, _: [implementation.value(call)])
    yield seen((), value, {})
    try:
        gradients = batch.run(lambda call, part: implementation.first(call, y_grad[part]))
    except Raised as error:
        yield Observed("first order", (0,), error=str(error))
        return
    yield from (seen((i,), gradients[i], first) for i in positions)
    for i in positions if subject.order > 1 else ():
        try:
            *gradients, y_grad_grad = batch.run(
                lambda call, part, i=i: implementation.second(call, y_grad[part], i, head[part])
            )
        except Raised as error:
            yield Observed("second order", (i, i), error=str(error))
            return
        yield from (seen((i, j), gradients[j], both) for j in positions)
        label = f"{partial_label(subject.inputs, (i,))} as the head gradient's gradient"
        yield seen((i,), y_grad_grad, {"the second head gradient": head}, label)


class _Batch:
    """The points in one call for each setting of the params, which are passed as plain numbers."""

    def __init__(self, subject: Subject, result: int, rows: Sequence[Row], dtype: str) -> None:
        inputs, arrays = len(subject.inputs), len(subject.inputs + subject.data)
        self._count = len(rows)
        self._calls: list[tuple[Call, Array]] = []
        for setting in dict.fromkeys(row[arrays:] for row in rows):
            part = np.flatnonzero([row[arrays:] == setting for row in rows])
            columns = list(np.array([rows[i][:arrays] for i in part.tolist()], dtype).T.copy())
            params = dict(zip(subject.params, setting, strict=True))
            self._calls.append((Call(columns[:inputs], columns[inputs:], params, result), part))

    def run(self, action: Callable[..., Sequence[Array]]) -> list[Array]:
        outputs: dict[int, Array] = {}
        for call, part in self._calls:
            for k, values in enumerate(action(call, part)):
                if values.shape != part.shape or values.dtype.kind == "c":
                    found = f"{values.dtype} of shape {values.shape}"
                    raise Raised(f"it returned {found} for real inputs of shape {part.shape}")
                outputs.setdefault(k, np.empty(self._count))[part] = values
        return list(outputs.values())
