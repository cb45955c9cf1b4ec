"""Find the op that a command's OP argument means."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from gen_ops.symbolic.expr import call
from gen_ops.symbolic.text import to_text

from ..errors import BadInput, Problem, did_you_mean
from ..notation.rows import as_typed
from ..read import Library, read_formula
from ..read.document import Document
from ..read.names import normal
from ..read.standard import spec_of, standard_folder, standard_ops
from ..spec import OpSpec
from .project import DEFAULT_CONFIG, open_library


def find_op(text: str, config: Path) -> Library:
    """A library of one op: the file's op of that name, a standard op, or else a formula."""
    name = normal(text.strip())
    if not name.isidentifier():
        return Library(Path(), (), (read_formula(text),), Document())
    known: list[str] = []
    if config.exists() or config != DEFAULT_CONFIG:
        library = open_library(config)
        known = [spec.name for spec in library.ops]
        if name in known:
            return replace(library, ops=(library.ops[known.index(name)],))
    standard = standard_ops()
    if name in standard:
        spec = _with_formula(spec_of(standard[name]))
        return Library(standard_folder(), ("engine",), (spec,), Document())
    hint = did_you_mean(name, [*known, *standard], 'give its formula instead, as in "erfc(x)"')
    raise BadInput(Problem(f"no op {name!r} in {config} or among the standard ops{hint}"))


def _with_formula(spec: OpSpec) -> OpSpec:
    typed = (as_typed(result, spec.inputs[0].name) for result in spec.results)
    # As the arguments of one call, several results share their named parts.
    *named, results = to_text(call("results", *typed)).split("\n")
    last = results.removeprefix("results(").removesuffix(")")
    return replace(spec, formula="\n".join([*named, last]))
