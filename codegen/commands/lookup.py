"""Find the op that a command's OP argument means."""

from __future__ import annotations

from dataclasses import replace
from importlib import import_module
from pathlib import Path

from gen_ops.runtime.op import BaseOp
from gen_ops.symbolic.expr import call
from gen_ops.symbolic.text import to_text

from ..errors import BadInput, Problem, did_you_mean
from ..notation.rows import as_typed
from ..read import Library, read_formula
from ..read.document import Document
from ..read.names import normal
from ..spec import OpSpec, Variable
from .project import DEFAULT_CONFIG, open_library


def find_op(text: str, config: Path) -> Library:
    """A library of one op: the file's op of that name, a standard op, or else a formula."""
    name = normal(text.strip())
    if not name.isidentifier():
        return _alone(read_formula(text))
    known: list[str] = []
    if config.exists() or config != DEFAULT_CONFIG:
        library = open_library(config)
        known = [spec.name for spec in library.ops]
        if name in known:
            return replace(library, ops=(library.ops[known.index(name)],))
    standard = _standard_ops()
    if name in standard:
        return _alone(_spec(standard[name]))
    hint = did_you_mean(name, [*known, *standard], 'give its formula instead, as in "erfc(x)"')
    raise BadInput(Problem(f"no op {name!r} in {config} or among the standard ops{hint}"))


def _alone(spec: OpSpec) -> Library:
    return Library(Path(), (), (spec,), Document())


def _standard_ops() -> dict[str, BaseOp[...]]:
    try:
        package = import_module("gen_ops.ops")
    except ImportError:  # in a checkout that has not generated them yet
        return {}
    return {name: op for name, op in vars(package).items() if isinstance(op, BaseOp)}


def _spec(op: BaseOp[...]) -> OpSpec:
    """An installed gen-ops has the standard ops but not their `ops.toml`."""
    variables = {name: Variable(name, op.domains[name], op.params.get(name)) for name in op.domains}
    # As the arguments of one call, several results share their named parts.
    *named, results = to_text(
        call("results", *(as_typed(f, op.inputs[0]) for f in op.formulas))
    ).split("\n")
    return OpSpec(
        name=op.__name__,
        inputs=tuple(variables[name] for name in op.inputs),
        data=tuple(variables[name] for name in op.data),
        params=tuple(variables[name] for name in op.params),
        results=op.formulas,
        order=op.order,
        doc=(op.__doc__ or "").partition("\n\n")[0],
        formula="\n".join([*named, results.removeprefix("results(").removesuffix(")")]),
        returns_tuple=op.returns_tuple,
    )
