"""The target-neutral form of an op. Targets read these values and nothing earlier."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias, TypeVar

from gen_ops.symbolic.caveat import Caveat

from .spec import OpSpec

T = TypeVar("T")
Dtype: TypeAlias = Literal["float32", "float64"]
DTYPES: tuple[Dtype, ...] = ("float32", "float64")
Wrt: TypeAlias = tuple[int, ...]  # positions of inputs, in the order of differentiation


@dataclass(frozen=True)
class ByDtype(Generic[T]):
    float32: T
    float64: T

    def __getitem__(self, dtype: Dtype) -> T:
        return self.float32 if dtype == "float32" else self.float64


@dataclass(frozen=True)
class Argument:
    position: int  # in `OpSpec.variables`


@dataclass(frozen=True)
class Constant:
    value: float  # may be infinite or NaN; a target rounds it to the program's dtype


@dataclass(frozen=True)
class Temporary:
    position: int  # in `Program.steps`


Operand: TypeAlias = Argument | Constant | Temporary


@dataclass(frozen=True)
class Step:
    """A primitive, `select`, or one of the conditions `lt le eq ne and or not`.

    At least one operand is not a constant. Both sides of a select may be computed, so a target
    must keep the floating-point warnings of the losing side quiet.
    """

    op: str
    operands: tuple[Operand, ...]


@dataclass(frozen=True)
class Program:
    """Straight-line code, to be run as written: reassociating it loses digits.

    A result need not use every argument, so a target broadcasts it to their common shape.
    """

    steps: tuple[Step, ...]
    results: tuple[Operand, ...]


@dataclass(frozen=True)
class Kernel:
    """One pass that gives one or more partials, NaN conventions included."""

    name: str  # `value`, `d0`, `d0_1`, `chain0` or `gradient`; `r1_` before it for result 1
    partials: tuple[Wrt, ...]
    full: ByDtype[Program]
    # `full` without its branches for rare inputs, or None if it has none. Its extra last result
    # is a condition: where that holds, the others must come from `full`.
    usual: ByDtype[Program | None]


@dataclass(frozen=True)
class Piece:
    """One branch of a stabilised partial, in words."""

    where: str  # empty if the branch is used everywhere
    form: str
    reason: str  # what the plain derivative gets wrong there; empty if nothing


@dataclass(frozen=True)
class Partial:
    wrt: Wrt  # empty for the value
    label: str  # "value", "d/dx", "d^2/dx^2", "d^2/dx dy"
    text: str  # the plain derivative in the formula language; may be lines of `name = ...` first
    pieces: ByDtype[tuple[Piece, ...]]
    kernel: Kernel
    # The plain derivative, the only form that may be differentiated further. It alone can hold
    # `stop_grad` and `declared` steps (see `gen_ops.symbolic.expr`), `sigmoid` and `softplus`.
    plain: Program


@dataclass(frozen=True)
class Result:
    formula: str  # for `gen_ops.symbolic.expr.loads`
    commutes: bool  # if so, only sorted `wrt` are listed; if not, every ordering is
    partials: tuple[Partial, ...]  # by rising order, the value first
    chains: tuple[Kernel, ...]  # for each input: the value, then each order by that input alone
    gradient: Kernel | None  # every first partial, if there are several inputs
    caveats: tuple[Caveat, ...]
    # For tests: rows of all the variables, on and beside the places where a kernel branches.
    probes: ByDtype[tuple[tuple[float, ...], ...]]


@dataclass(frozen=True)
class Op:
    spec: OpSpec
    results: tuple[Result, ...]


def partial_label(inputs: Sequence[str], wrt: Wrt) -> str:
    if not wrt:
        return "value"
    runs = [(inputs[i], len(list(run))) for i, run in itertools.groupby(wrt)]
    below = " ".join(f"d{name}" + (f"^{count}" if count > 1 else "") for name, count in runs)
    return f"d/{below}" if len(wrt) == 1 else f"d^{len(wrt)}/{below}"
