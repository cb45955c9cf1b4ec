"""An op's scalar functions, which make up its header."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ...program import Argument, Dtype, Kernel, Result
from ...spec import OpSpec
from .spelling import REAL, SUFFIX, Printer, comment, identifier


@dataclass(frozen=True)
class Function:
    comment: list[str]
    signature: str
    body: list[str]


def function_name(spec: OpSpec, kernel: Kernel, dtype: Dtype) -> str:
    return f"{identifier(spec.name)}_{kernel.name}_{SUFFIX[dtype]}"


def argument_names(spec: OpSpec) -> list[str]:
    """No keyword, macro or temporary starts with this prefix."""
    return [f"v_{identifier(variable.name)}" for variable in spec.variables]


def scalar_function(spec: OpSpec, result: Result, kernel: Kernel, dtype: Dtype) -> Function:
    """One partial is returned. Several go to an array, `out`."""
    program, names, real = kernel.full[dtype], argument_names(spec), REAL[dtype]
    printer = Printer(program, dtype, names)
    used = {*program.results, *(operand for step in program.steps for operand in step.operands)}
    body = [f"(void){name};" for i, name in enumerate(names) if Argument(i) not in used]
    body += printer.statements(range(len(program.steps)), {})
    values = [printer.operand(operand) for operand in program.results]
    parameters = [f"{real} {name}" for name in names]
    if len(values) == 1:
        body.append(f"return {values[0]};")
    else:
        parameters.append(f"{real} out[{len(values)}]")
        body += [f"out[{i}] = {value};" for i, value in enumerate(values)]
    head = f"{real if len(values) == 1 else 'void'} {function_name(spec, kernel, dtype)}"
    notes = [comment(line) for line in _notes(result, kernel, dtype)]
    return Function(notes, f"{head}({', '.join(parameters)})", body)


def _notes(result: Result, kernel: Kernel, dtype: Dtype) -> Iterator[str]:
    by_wrt = {partial.wrt: partial for partial in result.partials}
    partials = [by_wrt[wrt] for wrt in kernel.partials]
    yield ", ".join(partial.label for partial in partials)
    for piece in partials[0].pieces[dtype] if len(partials) == 1 else ():
        where = f"where {piece.where}: " if piece.where else ""
        reason = f" ({piece.reason})" if piece.reason else ""
        yield from f"{where}{piece.form}{reason}".splitlines()
