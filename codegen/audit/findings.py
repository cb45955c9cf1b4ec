"""What an audit reports, and what the audits of both kinds of op share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from gen_ops.accuracy.measure import Array

from ..explain.lines import number_text

BEYOND_ROUNDING = {"float32": 1e-2, "float64": 1e-6}  # a relative error, at a harmless input


class Example(NamedTuple):
    point: str
    got: str
    exact: str


@dataclass(frozen=True)
class Finding:
    kind: Literal["wrong rule", "lost digits", "no gradient", "declared"]
    label: str  # of the partial, and the dtype if the fault is that dtype's alone
    detail: str
    examples: tuple[Example, ...] = ()

    @classmethod
    def raised(cls, label: str, error: str) -> Finding:
        return cls("no gradient", label, f"the backward pass raised {error}")


@dataclass(frozen=True)
class Audit:
    findings: tuple[Finding, ...]
    passed: tuple[str, ...]  # labels
    count: int  # of the `unit`s at which the value was compared
    unit: str


def random_heads(random: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Of either sign, clear of 1 so that a missing factor shows, and too small to overflow."""
    sizes = random.uniform(0.55, 0.85, shape) + random.choice([0, 0.6], shape)
    heads: Array = (sizes * random.choice([-1, 1], shape)).astype(np.float32)
    return heads


def shown(value: float, dtype: str) -> str:
    """Short of the last digit, which the head gradients have blurred."""
    return number_text(float(f"{value:.{np.finfo(dtype).precision}g}"))
