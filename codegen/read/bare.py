"""One formula with no file around it."""

from __future__ import annotations

import ast
from dataclasses import replace

from ..errors import BadInput
from ..spec import OpSpec
from .document import Document
from .functions import CONSTANTS
from .link import link
from .syntax import Formula, Source, parse
from .tables import read_op


def read_formula(text: str, name: str = "f", order: int = 2) -> OpSpec:
    """An op whose inputs are the free names of `text`, in the order they first appear."""
    formula = parse(Source(text, Document(), ()))
    inputs = _free_names(formula) if formula else []
    document = Document()
    draft = read_op(document, name, {"expr": text, "inputs": inputs or ["x"], "order": order}, 2)
    spec = link({draft.spec.name: draft})[draft.spec.name]
    if spec is None or document.problems:
        raise BadInput(*(replace(problem, op="") for problem in document.problems))
    return spec


def _free_names(formula: Formula) -> list[str]:
    nodes = formula.nodes()
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    prefixes = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    names = (n.id for n in nodes if isinstance(n, ast.Name) and n not in callees | prefixes)
    bound = formula.assigned() | set(CONSTANTS)
    return [name for name in dict.fromkeys(names) if name not in bound]
