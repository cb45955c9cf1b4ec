"""A copy of one function of `gen_ops.symbolic`, with all that it needs, for a standalone file."""

from __future__ import annotations

import ast
import builtins
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from importlib.resources import files

from .layout import INDENT, WIDTH, fit, wrap


def excerpt(module: str, name: str, shadowed: Collection[str], imported: Collection[str]) -> str:
    """The body of a function, so that none of the copied names can meet an op's.

    `shadowed` are global names that may hide a builtin. Those `imported` are there already.
    """
    imports: dict[str, set[str]] = defaultdict(set)  # "" stands for the module itself
    taken: dict[str, set[ast.stmt]] = defaultdict(set)
    hidden: set[str] = set()
    waiting = [(module, name)]
    while waiting:
        where, wanted = waiting.pop()
        match _bindings(where).get(wanted):
            case None if wanted in shadowed and hasattr(builtins, wanted):
                hidden.add(wanted)
                imports["builtins"].add("")
            case ast.Import() | ast.ImportFrom(level=0) if wanted in imported:
                pass
            case ast.Import():
                imports[wanted].add("")
            case ast.ImportFrom(module=str(source), level=0):
                imports[source].add(wanted)
            case ast.ImportFrom(module=str(source)):
                waiting.append((source, wanted))
            case ast.stmt() as statement if statement not in taken[where]:
                taken[where].add(statement)
                waiting += ((where, n.id) for n in ast.walk(statement) if isinstance(n, ast.Name))
    defined = Counter(n for m in taken for n, s in _bindings(m).items() if s in taken[m])
    if clashes := sorted(name for name, count in defined.items() if count > 1):
        raise ValueError(f"two copied modules of gen_ops.symbolic define {', '.join(clashes)}")
    lines = [f"import {source}" for source in sorted(imports) if "" in imports[source]]
    for source, names in sorted(imports.items()):
        listed = sorted(names - {""}, key=lambda name: (not name.isupper(), name))
        # ruff takes a name in an annotation for the op that has it.
        excuse = "  # noqa: F401, RUF100" * any(name in shadowed for name in listed)
        lines += [f"from {source} import {', '.join(listed)}{excuse}"] * bool(listed)
    lines += ["", *(f"{name} = builtins.{name}" for name in sorted(hidden))]
    for where in filter(taken.get, dict.fromkeys(_after_its_imports(module))):
        lines += ["", f"# ---- gen_ops/symbolic/{where}.py ----", *_lines(where, taken[where])]
    text = "\n".join((INDENT + line).rstrip() for line in lines)
    return fit(re.sub(r"\n{3,}", "\n\n", text), in_brackets=True)


@functools.cache
def _read(module: str) -> tuple[list[str], ast.Module]:
    text = files("gen_ops.symbolic").joinpath(f"{module}.py").read_text(encoding="utf-8")
    return text.split("\n"), ast.parse(text)


@functools.cache
def _bindings(module: str) -> dict[str, ast.stmt]:
    """The statement that gives each global name its value."""
    found: dict[str, ast.stmt] = {}
    for statement in _read(module)[1].body:
        match statement:
            case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
                names = [alias.name for alias in aliases]
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names = [name]
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                names = [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]
            case _:
                names = []
        found |= dict.fromkeys(names, statement)
    return found


def _after_its_imports(module: str) -> Iterator[str]:
    for statement in _read(module)[1].body:
        if isinstance(statement, ast.ImportFrom) and statement.level and statement.module:
            yield from _after_its_imports(statement.module)
    yield module


def _lines(module: str, statements: Collection[ast.stmt]) -> Iterator[str]:
    """Each statement with the comments above it. Prose is wrapped to leave room for the indent."""
    lines, tree = _read(module)
    strings = (
        n for n in ast.walk(tree) if isinstance(n, ast.Expr) and type(n.value) is ast.Constant
    )
    prose = {k for node in strings for k in range(node.lineno - 1, node.end_lineno or 0)}
    start, width = 0, WIDTH - len(INDENT)
    for statement in tree.body:
        end = statement.end_lineno or 0
        for k in range(start, end) if statement in statements else ():
            if len(lines[k]) <= width or k in prose:
                yield from wrap(lines[k], width)
                continue
            code, _, remark = lines[k].partition("# ")
            margin = " " * (len(code) - len(code.lstrip())) + "# "
            yield from (margin + part for part in wrap(remark, width - len(margin)) if part)
            yield from filter(None, [code.rstrip()])
        start = end
