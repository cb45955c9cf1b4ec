"""`c/`: for each op a header of scalar functions, and a file of loops for `gen_ops.native`."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib.resources import files

from gen_ops.symbolic.naming import Wrt

from ...program import DTYPES, FAR, Kernel, Op, Result, Rows, Shaped
from ...stamp import BANNER
from ..describe import description
from ..environment import render_template
from ..layout import WIDTH, fit, wrap
from ..names import Names
from ..rows import kernel_names
from ..sharing import Library
from .functions import by_dtype, define_public, definition, slow_paths
from .loops import Fields, Loop, both_fields, functions_of
from .maths import maths_header
from .rows import RowFunction
from .shaped import atom_functions, atom_header, elements
from .spelling import comment, identifier


def render(ops: Sequence[Op]) -> dict[str, str]:
    # No op can have these names.
    rendered = {
        "gen-ops-math.h": maths_header(),
        "gen-ops-kernel.h": _interface("kernel.h"),
        "gen-ops-loops.h": render_template("c/loops.h.j2"),
    }
    if any(op.rows for op in ops):
        rendered["gen-ops-row.h"] = _interface("row.h")
        rendered["gen-ops-reductions.h"] = render_template("c/reductions.h.j2")
        rendered["gen-ops-bundles.h"] = render_template("c/bundles.h.j2")
    if any(op.shaped for op in ops):
        rendered["gen-ops-shaped.h"] = _interface("shaped.h")
        rendered["gen-ops-tiles.h"] = render_template("c/tiles.h.j2", far=FAR)
    for op in ops:
        if op.shaped:
            rendered |= _shaped(op, op.shaped)
        else:
            rendered |= _rowwise(op, op.rows) if op.rows else _elementwise(op, op.results)
    return {f"c/{name}": fit(text) for name, text in rendered.items()}


def _interface(name: str) -> str:
    text = files("gen_ops.native").joinpath("src", name).read_text(encoding="utf-8")
    return f"/* {BANNER} */\n\n{text}"


def _file(op: Op, suffix: str, template: str, **values: object) -> dict[str, str]:
    name, lines = op.spec.name + suffix, map(comment, description(op, WIDTH - len(" * ")))
    return {name: render_template(template, file=name, description=lines, **values)}


def _rowwise(op: Op, rows: Rows) -> dict[str, str]:
    def kernels(form: Rows) -> list[tuple[str, list[RowFunction]]]:
        return [
            (n.title, [RowFunction(op.spec, form, k, p, n) for p in (k.usual, k.program) if p])
            for k, n in zip(form.kernels, kernel_names(op.spec, form, set()), strict=True)
        ]

    # One list of kernels for both dtypes, or float32's and then float64's.
    return _file(op, ".c", "c/row.c.j2", forms=[kernels(f) for f in (rows.single, rows) if f])


def _shaped(op: Op, shaped: Shaped) -> dict[str, str]:
    headers = {
        atom_header(atom): render_template(
            "c/atom.h.j2",
            formula=wrap(comment(atom.spec.formula), WIDTH - len("/*  */")),
            functions=atom_functions(atom),
        )
        for atom in shaped.atoms
    }
    source = _file(
        op, ".c", "c/shaped.c.j2", headers=headers, elements=[*elements(op.spec, shaped)]
    )
    return headers | source | (_elementwise(op, shaped.scalars) if shaped.scalars else {})


def _main_kernels(result: Result) -> list[Kernel]:
    kernels = [partial.kernel for partial in result.partials]
    return [*kernels, result.gradient] if result.gradient else kernels


def _kernels(result: Result) -> Iterator[tuple[str, Kernel, Sequence[Sequence[Wrt]]]]:
    """Each kernel, the macro that leaves it out of a build, and its rows if it is a product."""
    # Many programs never call these. A product does the work of the second partials.
    higher = [p.kernel for p in result.partials if result.products and len(p.wrt) > 1]
    yield from (("GEN_OPS_ONLY_CHAINS", k, ()) for k in _main_kernels(result) if k not in higher)
    for kernel in filter(None, [*higher, *result.chains, result.value_and_gradient]):
        yield "GEN_OPS_WITHOUT_CHAINS", kernel, ()
    yield from (("GEN_OPS_WITHOUT_CHAINS", each.kernel, each.rows) for each in result.products)


def _on_a_cpu(kernel: Kernel) -> Kernel:
    if not kernel.quick:
        return kernel
    return replace(kernel, usual=replace(kernel.usual, float32=kernel.quick), widened=None)


def _as_widened(kernel: Kernel) -> Kernel:
    usual = replace(kernel.usual, float64=kernel.widened or kernel.usual.float64)
    return replace(kernel, usual=usual, special=None)


def _elementwise(op: Op, results: Sequence[Result]) -> dict[str, str]:
    """The header, and the loops unless the op has shaped kernels."""
    spec, name = op.spec, identifier(op.spec.name)
    library = Library(Names(()))
    public = [
        define_public(library, spec, result, kernel)
        for result in results
        for kernel in (*_main_kernels(result), *result.chains)
    ]
    parts: dict[str, list[tuple[str, Sequence[Fields], list[str]]]] = {}
    for result in op.results:
        alone = {partial.wrt: partial.kernel for partial in result.partials}
        for guard, general, rows in _kernels(result):
            kernel, singles = _on_a_cpu(general), [alone[wrt] for wrt in general.partials]
            loop = functools.partial(Loop, spec, library=library, rows=rows)
            dtypes, own = DTYPES[bool(kernel.widened) :], list(map(_on_a_cpu, singles))
            loops = {dtype: loop(kernel, dtype, parts=own) for dtype in dtypes}
            texts, fields = functions_of(loops), both_fields(loops, result.trusts_float64)
            if kernel.widened:
                third = loops["float64"]
                if kernel.widened != (kernel.usual.float64 or kernel.full.float64):
                    own = list(map(_as_widened, singles))
                    third = loop(_as_widened(kernel), "float64", parts=own, tag="_widened")
                    texts += functions_of({"float64": third})
                fields = [*fields, third.fields]
            parts.setdefault(guard, []).append((kernel.name, fields, texts))
    functions = library.finish()
    texts = [definition(n, f, n in library.called or n not in public) for n, f in functions.items()]
    end = list(functions).index(public[-1]) + 1
    scaled = "\n\n".join(text for result in results for text in slow_paths(spec, result))
    slow = [by_dtype({"float64": scaled})] if scaled else []
    header = _file(op, ".h", "c/op.h.j2", name=name, functions=slow + texts[:end])
    loops_file = _file(op, ".c", "c/op.c.j2", functions=texts[end:], parts=parts) if parts else {}
    return header | loops_file
