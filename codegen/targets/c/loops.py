"""A kernel's loop over arrays, laid out as `gen_ops_kernel` in the run time's kernel.h asks."""

from __future__ import annotations

from dataclasses import dataclass

from gen_ops.symbolic.expr import CONDITIONS
from gen_ops.symbolic.primitives import PRIMITIVES

from ...program import Argument, Constant, Dtype, Kernel, Operand, Program, Step, Temporary
from ...spec import OpSpec
from .functions import argument_names, function_name, used_arguments
from .spelling import PERIODIC, REAL, SUFFIX, Printer

_HEADS = 2
_MOST_HOISTED = 16  # the run time's limit
_WORTH_HOISTING = 4  # multiplications; anything cheaper costs as much to load


@dataclass(frozen=True)
class Loop:
    name: str
    real: str
    suffix: str
    arrays: list[str]
    body: list[str]
    rare: list[str]
    hoist: list[str]
    hoisted: int
    results: int
    cost: int


def make_loop(spec: OpSpec, kernel: Kernel, dtype: Dtype) -> Loop:
    program = kernel.usual[dtype] or kernel.full[dtype]
    names, real, count = argument_names(spec), REAL[dtype], len(kernel.partials)
    printer = Printer(program, dtype, names)
    hoisted = _hoisted(program, first_param=len(names) - len(spec.params))
    inner = _needed(program, program.results, given=hoisted)
    steps = [program.steps[position] for position in inner]

    angles = dict.fromkeys(step.operands[0] for step in steps if step.op in PERIODIC)
    escapes = [printer.operand(condition) for condition in program.results[count:]]
    escapes += [printer.call("is_far", printer.operand(angle)) for angle in angles]

    loaded = names + [printer.operand(value) for value in hoisted]
    outputs = [f"out{k}" for k in range(count)]
    used = used_arguments(Program(tuple(steps), program.results))
    body = [
        f"const {real} {name} = all_{name}[i];"
        for i, name in enumerate(loaded)
        if i in used or i >= len(names)
    ]
    body += printer.statements(inner, near=True)
    for output, result in zip(outputs, program.results, strict=False):
        product = printer.call("times_heads", "h0", "h1", printer.operand(result))
        body.append(f"{output}[i] = {product};")
    body.insert(0, f"const {real} h0 = head0[i], h1 = head1[i];")
    arrays = ["head0", "head1", *(f"all_{name}" for name in loaded), *outputs]
    body.append(f"flags[i] = {' | '.join(escapes) or 0};")

    return Loop(
        name=f"{kernel.name}_{SUFFIX[dtype]}",
        real=real,
        suffix=SUFFIX[dtype],
        arrays=arrays,
        body=body,
        rare=_rare(spec, kernel, dtype, printer, _HEADS + len(loaded)) if escapes else [],
        hoist=_hoist(program, hoisted, names, real, printer),
        hoisted=len(hoisted),
        results=count,
        cost=sum(map(_cost, steps)),
    )


def _rare(spec: OpSpec, kernel: Kernel, dtype: Dtype, printer: Printer, first: int) -> list[str]:
    function, count = function_name(spec, kernel, dtype), len(kernel.partials)
    arguments = ", ".join(f"a[{_HEADS + k}][i]" for k in range(len(spec.variables)))
    if count == 1:
        lines = [f"const {REAL[dtype]} out[1] = {{{function}({arguments})}};"]
    else:
        lines = [f"{REAL[dtype]} out[{count}];", f"{function}({arguments}, out);"]
    products = (
        printer.call("times_heads", "a[0][i]", "a[1][i]", f"out[{k}]") for k in range(count)
    )
    return lines + [f"a[{first + k}][i] = {product};" for k, product in enumerate(products)]


def _hoist(
    program: Program, hoisted: list[Temporary], names: list[str], real: str, printer: Printer
) -> list[str]:
    needed = _needed(program, tuple(hoisted), given=[])
    used = used_arguments(Program(tuple(program.steps[position] for position in needed), ()))
    first = _HEADS + len(names)
    return [
        *(f"const {real} {names[k]} = a[{_HEADS + k}][i];" for k in sorted(used)),
        *printer.statements(needed),
        *(f"a[{first + k}][i] = {printer.operand(value)};" for k, value in enumerate(hoisted)),
    ]


def _hoisted(program: Program, first_param: int) -> list[Temporary]:
    """The costliest numbers that depend on params alone and feed a step that does not."""
    invariant: set[Operand] = set()
    frontier = list(program.results)
    for position, step in enumerate(program.steps):
        fixed = all(
            operand in invariant
            or isinstance(operand, Constant)
            or (isinstance(operand, Argument) and operand.position >= first_param)
            for operand in step.operands
        )
        if fixed:
            invariant.add(Temporary(position))
        if not fixed or step.op in CONDITIONS:
            frontier += step.operands
    savings = {
        value: sum(_cost(program.steps[position]) for position in _needed(program, (value,), []))
        for value in dict.fromkeys(frontier)
        if isinstance(value, Temporary)
        and value in invariant
        and program.steps[value.position].op not in CONDITIONS
    }
    worthwhile = [value for value, saving in savings.items() if saving >= _WORTH_HOISTING]
    chosen = sorted(worthwhile, key=lambda value: -savings[value])[:_MOST_HOISTED]
    return sorted(chosen, key=lambda value: value.position)


def _needed(program: Program, roots: tuple[Operand, ...], given: list[Temporary]) -> list[int]:
    """The positions of the steps that compute `roots` from the arguments and `given`."""
    wanted = set(roots)
    positions = []
    for position, step in reversed(list(enumerate(program.steps))):
        if Temporary(position) in wanted and Temporary(position) not in given:
            wanted.update(step.operands)
            positions.append(position)
    return positions[::-1]


def _cost(step: Step) -> int:
    return PRIMITIVES[step.op].cost if step.op in PRIMITIVES else 1
