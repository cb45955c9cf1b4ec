"""Scalar functions: the public ones of an op's header, and the text of any in either dtype."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ...program import DTYPES, Argument, Dtype, Kernel, Program, Result, Step, Temporary
from ...spec import OpSpec
from ..describe import branches
from ..layout import INDENT, WIDTH, wrap
from ..printer import CALL, RESCUE
from ..programs import arguments, extract, operands, rescued
from ..sharing import Function, Library, Variants, merged
from .selection import selected
from .slow import ScaledPrinter
from .spelling import CPrinter, comment, identifier

RARE = "rare"  # a last parameter, through which a function reports its last result


def function_name(spec: OpSpec, kernel: Kernel) -> str:
    return f"{identifier(spec.name)}_{kernel.name}"


def argument_names(spec: OpSpec) -> list[str]:
    """No keyword, macro or temporary starts with this prefix."""
    return [f"v_{identifier(variable.name)}" for variable in spec.variables]


def calls(spec: OpSpec, kernels: Sequence[Kernel]) -> Program:
    """The program that gives each partial by its own public function."""
    variables = tuple(arguments(len(spec.variables)))
    steps = tuple(Step(CALL + function_name(spec, kernel), variables) for kernel in kernels)
    return Program(steps, tuple(map(Temporary, range(len(steps)))))


def is_made_of(joint: Program, parts: Sequence[Program], count: int) -> bool:
    """Whether the first result of each part has the very steps of that result of `joint`.

    Only then do calls round alike, and leave the compiler as much to share.
    """
    return all(
        extract(joint, [result], arguments(count)).steps
        == extract(part, part.results[:1], arguments(count)).steps
        for result, part in zip(joint.results, parts, strict=False)
    )


def define_public(library: Library, spec: OpSpec, result: Result, kernel: Kernel) -> str:
    name, names = function_name(spec, kernel), argument_names(spec)
    by_wrt = {partial.wrt: partial for partial in result.partials}
    partials = [by_wrt[wrt] for wrt in kernel.partials]
    for dtype in DTYPES:
        notes = [f"{name}_f32, {name}_f64: {', '.join(partial.label for partial in partials)}"]
        program, parts = selected(kernel.full[dtype]), [partial.kernel for partial in partials]
        if parts == [kernel]:
            notes += branches(partials[0].pieces[dtype], with_forms=True)
            program = selected(rescued(partials[0], dtype, RESCUE + name, len(names)))
        elif any(partial.slow for partial in partials) or is_made_of(
            program, [selected(part.full[dtype]) for part in parts], len(names)
        ):
            program = calls(spec, parts)
        library.define(name, dtype, Function(names, program, notes))
    return name


def slow_paths(spec: OpSpec, result: Result) -> Iterator[str]:
    names = argument_names(spec)
    for partial in result.partials:
        if partial.slow and partial.slow.guarded.float64:
            printer = ScaledPrinter(partial.slow.program, names)
            body = printer.statements([("return {};", printer.program.results[0])])
            parameters = ", ".join(f"double {name}" for name in names)
            head = f"{function_name(spec, partial.kernel)}_scaled({parameters})"
            text = block(f"GEN_AS_WRITTEN double {head}", _unused(printer.program, names) + body)
            yield f"/* {comment(partial.label)}, where a step leaves the range */\n{text}"


def _unused(program: Program, names: Sequence[str]) -> list[str]:
    used = set(operands(program))
    unused = [f"(void){n}" for k, n in enumerate(names) if Argument(k) not in used and n != RARE]
    return [", ".join(unused) + ";"] if unused else []


def definition(name: str, variants: Variants, is_inline: bool) -> str:
    if function := merged(variants):
        return _text(name, function, None, is_inline)
    return by_dtype({d: _text(name, function, d, is_inline) for d, function in variants.items()})


def by_dtype(texts: Mapping[Dtype, str]) -> str:
    """Code for one dtype or for each, written once if it is the same in both."""
    (dtype, first), *others = sorted(texts.items())
    if others and others[0][1] == first:
        return first
    otherwise = "".join(f"#else\n{text}\n" for _, text in others)
    return f"#if GEN_OPS_BITS == {dtype[-2:]}\n{first}\n{otherwise}#endif"


def block(head: str, body: Sequence[str]) -> str:
    return "\n".join([f"{head} {{", *(INDENT + line for line in body), "}"])


def _text(name: str, function: Function, dtype: Dtype | None, is_inline: bool) -> str:
    """One number is returned. Several go to an array, `out`."""
    program, names = function.program, function.parameters
    parameters = [f"bool *{n}" if n == RARE else f"gen_real {n}" for n in names]
    values = program.results[: -1 if RARE in names else None]
    uses = [(f"*{RARE} |= {{}};", test) for test in program.results[len(values) :]]
    kind = "GEN_INLINE gen_real" if is_inline else "GEN_FUNCTION gen_real"
    if len(values) == 1:
        uses.append(("return {};", values[0]))
    else:
        kind = "GEN_FUSED void"
        parameters.append(f"gen_real out[{len(values)}]")
        uses += [(f"out[{k}] = {{}};", value) for k, value in enumerate(values)]
    body = _unused(program, names)
    # With the test last, a loop keeps fewer masks alive.
    body += CPrinter(program, names, dtype).statements(uses, named=values if RARE in names else ())
    width = WIDTH - len("/*  */")
    notes = "\n   ".join(line for n in function.notes for line in wrap(comment(n), width, INDENT))
    return f"/* {notes} */\n" * bool(notes) + block(
        f"{kind} GEN_T({name})({', '.join(parameters)})", body
    )
