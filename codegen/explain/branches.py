"""The form that a kernel uses in each range, with an input at which the naive form fails."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from gen_ops.accuracy.measure import Array, expected, tolerance
from gen_ops.accuracy.reference import Status, Truth
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Row, Subject

from ..notation.summarise import Form, condition_text, summarise
from ..program import Dtype, Partial, Piece, Result
from .floats import Floats, graph
from .lines import assignments, number_text, oddness, round_rows

_RANDOM_POINTS = 300
_TRIES = 6  # points put to the reference, which is the slow part
_GROSS = 0.05  # a relative error that anyone can see


@dataclass(frozen=True)
class Witness:
    point: str
    naive: str
    generated: str  # which the reference agrees with


@dataclass(frozen=True)
class Branch:
    where: str  # empty if it is used everywhere
    form: Form
    reason: str
    witness: Witness | None


class Branches:
    def __init__(
        self, subject: Subject, result: Result, dtype: Dtype, truth: Callable[[Row], Truth]
    ) -> None:
        self._names, self._dtype, self._truth = subject.names, dtype, truth
        sampler = Sampler(subject, dtype, "explain")
        rows = round_rows(subject, dtype) + sampler.landmarks() + sampler.rows(_RANDOM_POINTS)
        self._rows = sorted(dict.fromkeys([*rows, *result.probes[dtype]]), key=oddness)
        self._floats = Floats(self._names, self._rows, dtype)

    def of(self, partial: Partial) -> tuple[Branch, ...]:
        """Empty if the kernel is the naive form. The ranges of ordinary inputs come first."""
        found = [self._branch(partial, piece) for piece in partial.pieces[self._dtype]]
        by_form: dict[Form, list[Branch]] = {}
        for _, branch in sorted(found, key=lambda pair: pair[0]):
            by_form.setdefault(branch.form, []).append(branch)
        return tuple(map(_merged, by_form.values()))

    def _branch(self, partial: Partial, piece: Piece) -> tuple[int, Branch]:
        """The branch, after the rank of its most ordinary point."""
        inside = self._floats(piece.condition)
        branch = replace(branch_of(piece), witness=self._witness(partial, inside))
        return int(np.argmax(inside)) if inside.any() else len(inside), branch

    def _witness(self, partial: Partial, inside: Array) -> Witness | None:
        naive = self._floats(graph(partial.plain, self._names)).astype(float)
        generated = self._floats.generated(partial).astype(float)
        with np.errstate(all="ignore"):
            gap = np.nan_to_num(np.abs(naive - generated), nan=np.inf, posinf=np.inf)
            differs = inside & (gap > tolerance(np.abs(generated), self._dtype))
            visible = np.minimum(gap / np.abs(generated), _GROSS)
        suspects = sorted(np.flatnonzero(differs), key=lambda i: -visible[i])
        for i in suspects[:_TRIES] + suspects[_TRIES :: len(suspects) // _TRIES + 1]:
            truth = expected([self._truth(self._rows[i])], partial.wrt, self._dtype)
            [bad], [good] = (truth.excess(values[i : i + 1]) for values in (naive, generated))
            if truth.status[0] == Status.KNOWN and good <= 1 < bad:
                point = assignments(zip(self._names, self._rows[i], strict=True), self._dtype)
                return Witness(point, *(number_text(v[i], self._dtype) for v in (naive, generated)))
        return None


def branch_of(piece: Piece) -> Branch:
    reason = piece.reason.replace("plain", "naive")
    return Branch(
        where=condition_text(piece.condition) if piece.where else "",
        form=summarise(piece.graph) if piece.graph else Form(piece.form),
        reason=reason.replace(" or ", ", ", max(reason.count(" or ") - 1, 0)),
        witness=None,
    )


def _merged(branches: list[Branch]) -> Branch:
    """One entry for the ranges that share a form."""
    telling = max(branches, key=lambda branch: (branch.witness is not None, bool(branch.reason)))
    return replace(telling, where=", or ".join(dict.fromkeys(b.where for b in branches)))
