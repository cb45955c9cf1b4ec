"""The standard ops, read back from `gen_ops.ops`: an installed gen-ops has no `ops.toml`."""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from gen_ops.runtime.op import BaseOp

from ..spec import OpSpec, Variable

_PACKAGE = "gen_ops.ops"


def is_standard(package: Path) -> bool:
    """Whether the standard ops are written to that folder."""
    spec = find_spec(_PACKAGE)
    folders = (spec and spec.submodule_search_locations) or ()
    return any(Path(folder).resolve() == package.resolve() for folder in folders)


def standard_folder() -> Path:
    return Path(str(import_module(_PACKAGE).__file__)).parent


def standard_ops() -> dict[str, BaseOp[...]]:
    try:
        package = import_module(_PACKAGE)
    except Exception:  # in a checkout, they may be unwritten or hold a merge conflict
        return {}
    return {name: op for name, op in vars(package).items() if isinstance(op, BaseOp)}


def spec_of(op: BaseOp[...]) -> OpSpec:
    """Its results have the ops that it calls written out, so no later name can change them."""
    variables = {n: Variable(n, op.domains[n], op.params.get(n), op.shapes[n]) for n in op.domains}
    return OpSpec(
        name=op.__name__,
        inputs=tuple(variables[name] for name in op.inputs),
        data=tuple(variables[name] for name in op.data),
        params=tuple(variables[name] for name in op.params),
        results=op.formulas,
        order=op.order,
        doc=(op.__doc__ or "").partition("\n\n")[0],
        returns_tuple=op.returns_tuple,
    )
