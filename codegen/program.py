"""The target-neutral form of an op. Targets read these values and nothing earlier."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeAlias, TypeVar

from gen_ops.symbolic.calculus import atom_step
from gen_ops.symbolic.caveat import Caveat
from gen_ops.symbolic.expr import NAN, TRUE, Expr, call, number, variable
from gen_ops.symbolic.naming import Wrt, row_kernel

from .spec import OpSpec

T = TypeVar("T")
Dtype: TypeAlias = Literal["float32", "float64"]
DTYPES: tuple[Dtype, ...] = ("float32", "float64")
# These primitives have a form that vectorises, and holds unless this test of the arguments does.
FAR = dict.fromkeys(("sin", "cos", "tan"), "is_far")
FAR |= {op: f"is_far_for_{op}" for op in ("mod", "gamma", "lgamma", "digamma", "polygamma")}
WORTH_WRITING_OUT = 6  # steps that a joint loop must save, or it calls the code of its partials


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

    def __hash__(self) -> int:
        return self.position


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
class Call:
    """Steps of a program that amount to an atom, so that a target can write those once."""

    name: str  # an identifier made from the atom's structure
    program: Program  # its arguments are the `operands`, in order
    operands: tuple[Operand, ...]
    results: tuple[Temporary, ...]  # the host's steps that equal the results of `program`


@dataclass(frozen=True)
class Program:
    """Straight-line code, to be run as written: reassociating it loses digits.

    A result need not use every argument, so a target broadcasts it to their common shape.
    """

    steps: tuple[Step, ...]
    results: tuple[Operand, ...]
    calls: tuple[Call, ...] = ()  # `steps` is complete without them

    def __hash__(self) -> int:
        return hash((len(self.steps), self.steps[:3], self.steps[-3:], self.results))

    def graphs(
        self, names: Sequence[str], constant: Callable[[float], Expr] = number
    ) -> list[Expr]:
        """Its results, with the arguments called `names`."""
        nodes: list[Expr] = []

        def node(x: Operand) -> Expr:
            if isinstance(x, Constant):
                return constant(x.value)
            return variable(names[x.position]) if isinstance(x, Argument) else nodes[x.position]

        for step in self.steps:
            nodes.append(call(step.op, *map(node, step.operands)))
        return list(map(node, self.results))


@dataclass(frozen=True)
class Kernel:
    """One pass that gives one or more partials, NaN conventions included."""

    name: str  # from `gen_ops.symbolic.naming`
    partials: tuple[Wrt, ...]
    full: ByDtype[Program]
    # `full` without its branches for rare inputs, or None if it has none. Its extra last result
    # is a condition: where that holds, the others must come from `full` and its slow path.
    usual: ByDtype[Program | None]
    # For a loop: `usual`, or else `full`, with shorter forms where some params have their defaults.
    # Its extra first result is that condition, on which each partial's last step selects.
    special: ByDtype[Program] | None = None
    # Where much ordinary float32 data would take the slow path: a float64 program to run in place
    # of float32's `usual`. It has that extra last result, unless nothing is rare.
    widened: Program | None = None
    # For a CPU, in place of both: a float32 program like `usual`, whose forms may be shorter.
    quick: Program | None = None


@dataclass(frozen=True)
class Product:
    """One pass that gives a matrix of partials times a vector with an entry for each input."""

    kernel: Kernel  # each partial in the matrix, once
    rows: tuple[tuple[Wrt, ...], ...]


@dataclass(frozen=True)
class Piece:
    """One branch of a stabilised partial, in words."""

    where: str  # empty if the branch is used everywhere
    form: str
    reason: str  # what the plain derivative gets wrong there; empty if nothing
    condition: Expr = TRUE  # `where` as a graph
    graph: Expr | None = None  # `form` as a graph, unless it is joined from atoms


@dataclass(frozen=True)
class Atom:
    """A function of one variable that was stabilised alone, in words."""

    name: str  # with its arguments, as in "g1(u1)"
    text: str
    pieces: tuple[Piece, ...]


@dataclass(frozen=True)
class Outline:
    """How a partial is joined from atoms, in words."""

    text: str  # in the op's variables, the cuts and the atoms
    cuts: tuple[tuple[str, str], ...]  # each name, with what it stands for
    atoms: tuple[Atom, ...]


@dataclass(frozen=True)
class SlowPath:
    """What serves where a step of a kernel's `full` program leaves the range."""

    # `full`, with that condition as a second result. None if the dtype has no such arguments.
    guarded: ByDtype[Program | None]
    form: Expr  # for scaled float64 arithmetic: see `gen_ops.symbolic.scaled`
    program: Program  # the same, in steps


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
    graph: Expr = NAN  # `text` as a graph
    outlines: ByDtype[Outline | None] = ByDtype(None, None)  # if it is joined from atoms
    slow: SlowPath | None = None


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
    value_and_gradient: Kernel | None = None  # if the order is 1 or more
    products: tuple[Product, ...] = ()  # of the gradient and the Hessian, with several inputs
    trusts_float64: bool = False  # whether that dtype's forms may serve any float32 element


@dataclass(frozen=True)
class RowKernel:
    """A row-wise op's value, its backward pass, the backward pass of that, and so on.

    Its operands are the op's variables, then a head gradient for each result of each earlier
    kernel. Past the value, its results are the gradients of the inputs and of the earlier heads.
    """

    order: int
    per_row: tuple[bool, ...]  # for each operand, whether it is one number a row
    reduced: tuple[bool, ...]  # the same for each result
    # Its arguments are the row's length, a one-hot row for each label, then the operands. It also
    # has the steps `row_sum`, `row_max` and `row_peak` (see `gen_ops.symbolic.rows`).
    program: Program
    # A quicker one, or None. Its extra last results are conditions on the whole row: if any of
    # them holds, the others must come from `program`.
    usual: Program | None
    rounds_alike: bool = True  # whether `usual` gives the same bits, and so may be passed over
    branched: Program | None = None  # as `program`, but with the `branch` of `schedule.branches`
    # Whether short rows often fail `usual`, and would get the same bits from `program` alone.
    fails_short_rows: bool = False

    @property
    def name(self) -> str:
        return row_kernel(self.order)


@dataclass(frozen=True)
class RowResult:
    formula: str  # as typed, for `gen_ops.symbolic.expr.loads`
    stable: str  # the same function, in the form that is computed and differentiated
    spread_by: tuple[int, ...]  # the inputs and data that it reads outside any reduction


@dataclass(frozen=True)
class Rows:
    labels: tuple[str, ...]  # the data that index a row
    results: tuple[RowResult, ...]
    kernels: tuple[RowKernel, ...]  # by rising order
    differentiable: Program  # the value kernel for a framework's autodiff, like `Partial.plain`
    caveats: tuple[str, ...]
    stretches: tuple[str, ...] = ()  # the elementwise parts that were stabilised, as typed
    single: Rows | None = None  # the same for float32, if its programs differ

    def __getitem__(self, dtype: Dtype) -> Rows:
        return self.single if self.single and dtype == "float32" else self


@dataclass(frozen=True)
class Reach:
    """An operand's size is the sum of its entries' magnitudes. Each binade by which that is above
    or below 1 has a weight. Where they add up to more than `room`, float32 gives way to float64."""

    room: int
    above: tuple[int, ...]  # for each operand
    below: tuple[int, ...]


@dataclass(frozen=True)
class ShapedKernel:
    """Its operands and results are those of a `RowKernel`, each with a fixed shape."""

    order: int
    operands: tuple[tuple[int, ...], ...]  # the shape of each
    results: tuple[tuple[int, ...], ...]
    # Its arguments and results are their entries, row by row. It also has the steps `times` and
    # `both` (see `gen_ops.symbolic.rows`), and atoms' names, with a prime for each derivative.
    program: Program
    reach: Reach

    @property
    def name(self) -> str:
        return row_kernel(self.order)


@dataclass(frozen=True)
class Shaped:
    formulas: tuple[str, ...]  # of each result as typed, for `gen_ops.symbolic.expr.loads`
    stable: tuple[str, ...]  # the same, in the form that is computed and differentiated
    commutes: bool  # whether mixed derivatives are the same in any order
    atoms: tuple[Op, ...]  # elementwise ops, which that form calls by name
    kernels: tuple[ShapedKernel, ...]  # by rising order
    caveats: tuple[str, ...]  # besides those of the atoms
    scalars: tuple[Result, ...] = ()  # for a C header and custom targets, if nothing has a shape


@dataclass(frozen=True)
class Op:
    spec: OpSpec
    results: tuple[Result, ...]  # empty for a row-wise or a shaped op
    rows: Rows | None = None
    shaped: Shaped | None = None
    remarks: tuple[str, ...] = ()  # on a formula that is computed rightly but may not be as meant


def partial_label(inputs: Sequence[str], wrt: Wrt) -> str:
    if not wrt:
        return "value"
    runs = [(inputs[i], len(list(run))) for i, run in itertools.groupby(wrt)]
    below = " ".join(f"d{name}" + (f"^{count}" if count > 1 else "") for name, count in runs)
    return f"d/{below}" if len(wrt) == 1 else f"d^{len(wrt)}/{below}"


def atom_forms(atoms: Iterable[Op], dtype: Dtype) -> dict[str, Program]:
    """What each step that calls one of a shaped op's `atoms`, or a partial of one, computes."""
    partials = ((atom.spec.name, each) for atom in atoms for each in atom.results[0].partials)
    return {atom_step(name, each.wrt): each.kernel.full[dtype] for name, each in partials}
