"""Keep a generated module's own names apart from the ones its user chose."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable


class Names:
    """Hands out names that nothing else in one scope has."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)

    def fresh(self, wish: str) -> str:
        while wish in self._taken:
            wish += "_"
        self._taken.add(wish)
        return wish


def global_names(source: str) -> set[str]:
    """The imports, builtins and private names that `source` defines or relies on."""
    read: set[str] = set()
    local: set[str] = set()
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            is_global = isinstance(node.ctx, ast.Load) or node.col_offset == 0
            (read if is_global else local).add(node.id)
        elif isinstance(node, ast.arg):
            local.add(node.arg)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            bound = (alias.asname or alias.name.partition(".")[0] for alias in node.names)
            (local if node.col_offset else read).update(bound)
        elif isinstance(node, ast.FunctionDef | ast.ClassDef):
            (local if node.col_offset else read).add(node.name)
    return read - {name for name in local if not name.startswith("_")}


def unshadow(source: str, clashes: Collection[str]) -> str:
    """Let ops take the names in `clashes` (`np`, `sum`): the module reaches those by an alias."""
    if not clashes:
        return source
    tree = ast.parse(source)
    uses = [
        node
        for statement in tree.body
        if not (isinstance(statement, ast.FunctionDef) and statement.name[0] != "_")
        for node in ast.walk(statement)
        if isinstance(node, ast.Name) and node.id in clashes
    ]
    names = Names(re.findall(r"\b_real_\w+", source))
    aliases = {name: names.fresh(f"_real_{name}") for name in sorted({use.id for use in uses})}
    lines = source.encode().split(b"\n")
    for use in sorted(uses, key=lambda use: -use.col_offset):
        line = lines[use.lineno - 1]
        alias = aliases[use.id].encode()
        lines[use.lineno - 1] = line[: use.col_offset] + alias + line[use.end_col_offset :]
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    end = imports[-1].end_lineno
    lines[end:end] = [
        b"",
        *(f"{alias} = {name}  # an op takes this name".encode() for name, alias in aliases.items()),
    ]
    return b"\n".join(lines).decode()
