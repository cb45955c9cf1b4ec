"""What the targets share about an op with small fixed shapes."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from gen_ops.symbolic.shapes import shape_of

from ..program import (
    Argument,
    Constant,
    Dtype,
    Op,
    Operand,
    Program,
    Shaped,
    Step,
    Temporary,
    atom_forms,
)
from ..spec import OpSpec
from .names import Names
from .rows import KernelNames, title_of


def cores(spec: OpSpec) -> list[tuple[int, ...]]:
    """The trailing axes of each variable, then of each result."""
    return [*(variable.shape for variable in spec.variables), *map(shape_of, spec.results)]


def with_atoms(ops: Sequence[Op]) -> list[Op]:
    """Each op after the atoms that it is the first to call."""
    listed = (each for op in ops for each in (*(op.shaped.atoms if op.shaped else ()), op))
    return list({op.spec.name: op for op in listed}.values())


def entry_labels(spec: OpSpec, shaped: Shaped) -> Iterator[KernelNames]:
    """For each kernel, a name for each entry of its operands and results, as in `F_grad_01`."""
    names, count = Names(()), len(spec.results)
    operands = [variable.name for variable in spec.variables]
    moving, results = (
        operands[: len(spec.inputs)],
        [f"y{i}" if count > 1 else "y" for i in range(count)],
    )

    def each(stems: Sequence[str], shapes: Sequence[Sequence[int]]) -> list[str]:
        return [
            names.fresh(f"{stem}_{''.join(map(str, place))}" if shape else stem)
            for stem, shape in zip(stems, shapes, strict=True)
            for place in itertools.product(*map(range, shape))
        ]

    for kernel in shaped.kernels:
        names = Names(())
        given = each(operands, kernel.operands)
        yield KernelNames(title_of(kernel.order), given, each(results, kernel.results))
        heads, results = [f"{result}_grad" for result in results], [f"{x}_grad" for x in moving]
        operands, moving = operands + heads, moving + heads


def written_out(program: Program, shaped: Shaped, dtype: Dtype) -> Program:
    """A shaped kernel's program in primitives, selects and conditions alone."""
    atoms = atom_forms(shaped.atoms, dtype)
    steps: dict[Step, Temporary] = {}

    def add(op: str, *operands: Operand) -> Operand:
        if op in atoms:
            return copy(atoms[op], operands)[0]
        if op in ("times", "both"):
            tests = [add("ne", x, Constant(0)) for x in operands[: 1 + (op == "both")]]
            test = add("and", *tests) if tests[1:] else tests[0]
            return add("select", test, add("mul", *operands), Constant(0))
        return steps.setdefault(Step(op, operands), Temporary(len(steps)))

    def copy(source: Program, given: Sequence[Operand]) -> list[Operand]:
        moved: dict[Operand, Operand] = {Argument(k): x for k, x in enumerate(given)}
        for position, step in enumerate(source.steps):
            moved[Temporary(position)] = add(step.op, *(moved.get(x, x) for x in step.operands))
        return [moved.get(result, result) for result in source.results]

    results = copy(program, ())
    return Program(tuple(steps), tuple(results))
