"""One formula with no file around it."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..errors import BadInput
from ..spec import OpSpec
from .document import Document
from .functions import CONSTANTS
from .link import link
from .syntax import Source, parse
from .tables import read_op


def read_formula(text: str, name: str = "f", order: int = 2) -> OpSpec:
    """An op whose inputs are the free names of `text`, in the order they first appear."""
    try:
        return read_table(name, {"expr": text, "inputs": free_names(text) or ["x"], "order": order})
    except BadInput as error:
        raise BadInput(*(replace(problem, op="") for problem in error.problems)) from None


def read_table(name: str, table: Mapping[str, Any]) -> OpSpec:
    """What `[ops.NAME]` would give."""
    document = Document()
    draft = read_op(document, name, table, 2)
    spec = link({draft.spec.name: draft})[draft.spec.name]
    if spec is None or document.problems:
        raise BadInput(*document.problems)
    return spec


def free_names(text: str) -> list[str]:
    if not (formula := parse(Source(text, Document(), ()))):
        return []
    nodes = formula.nodes()
    callees = {node.func for node in nodes if isinstance(node, ast.Call)}
    prefixes = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    names = (n.id for n in nodes if isinstance(n, ast.Name) and n not in callees | prefixes)
    bound = formula.assigned() | set(CONSTANTS)
    return [name for name in dict.fromkeys(names) if name not in bound]
