"""Copies of the run time's source, for a standalone file. Modules are named within `gen_ops`."""

from __future__ import annotations

import ast
import builtins
import functools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from importlib.resources import files
from importlib.util import resolve_name

from .layout import INDENT, WIDTH, bracketed, fit, wrap

_Import = ast.Import | ast.ImportFrom


class Copy:
    """Whole modules, each after those that it imports.

    One function imports the engine when it is called. Until `with_engine` puts an excerpt there,
    which no renaming may touch, a line that binds the same names holds its place.
    """

    def __init__(self, entries: Sequence[str], imports: str = "") -> None:
        modules = dict.fromkeys(m for entry in entries for m in _after_its_imports(entry))
        _refuse_clashes((m, s) for m in modules for s in _read(m)[1].body)
        statements = [*ast.parse(imports).body, *(s for m in modules for s in _read(m)[1].body)]
        self.imports = "\n".join(_import_lines(s for s in statements if isinstance(s, _Import)))
        self._wanted: list[tuple[str, str]] = []
        self.text = "\n\n\n".join(map(self._whole, modules))

    def _whole(self, module: str) -> str:
        lines, tree = _read(module)
        start = max(s.end_lineno or 0 for s in tree.body if isinstance(s, _Import))
        kept = dict(enumerate(lines[start:], start + 1))
        inner = [n for n in ast.walk(tree) if isinstance(n, ast.ImportFrom) and n.lineno > start]
        for node in inner:
            self._wanted += [(_source(module, node), alias.name) for alias in node.names]
            del kept[node.lineno]
        if inner:
            self._place = INDENT + " = ".join([*(name for _, name in self._wanted), "None"])
            kept[inner[0].lineno] = self._place
        return _heading(module) + "\n\n" + "\n".join(kept[k] for k in sorted(kept)).strip()

    def with_engine(self, source: str, shadowed: Collection[str], imported: Collection[str]) -> str:
        """`shadowed` are global names that may hide a builtin. `imported` are there already."""
        return source.replace(self._place, _excerpt(self._wanted, shadowed, imported), 1)


def _excerpt(
    names: Sequence[tuple[str, str]], shadowed: Collection[str], imported: Collection[str]
) -> str:
    """What `names` need, as the body of a function, so that none of it can meet an op's name."""
    imports: list[_Import] = []
    taken: dict[str, set[ast.stmt]] = defaultdict(set)
    hidden: set[str] = set()
    waiting = list(names)
    while waiting:
        where, wanted = waiting.pop()
        match _bindings(where).get(wanted):
            case None if wanted in shadowed and hasattr(builtins, wanted):
                hidden.add(wanted)
                imports.append(ast.Import([ast.alias("builtins")]))
            case ast.Import() | ast.ImportFrom(level=0) if wanted in {"dataclass", *imported}:
                pass
            case ast.Import() as statement:
                imports.append(statement)
            case ast.ImportFrom(module=source, level=0):
                imports.append(ast.ImportFrom(source, [ast.alias(wanted)], 0))
            case ast.ImportFrom() as statement:
                waiting.append((_source(where, statement), wanted))
            case ast.stmt() as statement if statement not in taken[where]:
                additions = (s for s in _read(where)[1].body if isinstance(s, ast.AugAssign))
                for part in (statement, *(s for s in additions if ast.unparse(s.target) == wanted)):
                    taken[where].add(part)
                    waiting += ((where, n.id) for n in ast.walk(part) if isinstance(n, ast.Name))
    _refuse_clashes((module, statement) for module in taken for statement in taken[module])
    lines = []
    for line in _import_lines(imports):
        # ruff takes a name in an annotation for the op that has it.
        listed = line.startswith("from") and line.partition(" import ")[2].split(", ")
        lines.append(line + "  # noqa: F401, RUF100" * any(n in shadowed for n in listed or ()))
    lines += ["", "dataclass = _dataclass", *(f"{n} = builtins.{n}" for n in sorted(hidden))]
    modules = dict.fromkeys(m for module, _ in names for m in _after_its_imports(module))
    for where in filter(taken.get, modules):
        lines += ["", _heading(where), *_lines(where, taken[where])]
    text = "\n".join((INDENT + line).rstrip() for line in lines)
    return fit(re.sub(r"\n{3,}", "\n\n", text), in_brackets=True)


def _heading(module: str) -> str:
    return f"# ---- gen_ops/{module.replace('.', '/')}.py ----"


def _refuse_clashes(statements: Iterable[tuple[str, ast.stmt]]) -> None:
    own = [(m, s) for m, s in statements if not isinstance(s, _Import)]
    defined = Counter(name for m, s in own for name, found in _bindings(m).items() if found is s)
    if clashes := sorted(name for name, count in defined.items() if count > 1):
        raise ValueError(f"two copied modules of gen_ops define {', '.join(clashes)}")


def _import_lines(statements: Iterable[_Import]) -> Iterator[str]:
    """The absolute ones, merged and in ruff's order."""
    found: dict[tuple[bool, bool, str], set[str]] = defaultdict(set)
    for node in statements:
        is_from = isinstance(node, ast.ImportFrom)
        for alias in node.names:
            source = getattr(node, "module", alias.name)
            if not getattr(node, "level", 0) and source != "__future__":
                is_foreign = source.partition(".")[0] not in sys.stdlib_module_names
                found[is_foreign, is_from, source].add(ast.unparse(alias))
    first_foreign = min((key for key in found if key[0]), default=None)
    for key, names in sorted(found.items()):
        yield from [""] * (key == first_foreign)
        listed = sorted(names, key=lambda name: (not name.isupper(), name))
        yield bracketed(f"from {key[2]} " * key[1] + "import ", listed, "")


def _source(module: str, node: ast.ImportFrom) -> str:
    package = f"gen_ops.{module}".rpartition(".")[0]
    return resolve_name("." * node.level + (node.module or ""), package).removeprefix("gen_ops.")


@functools.cache
def _read(module: str) -> tuple[list[str], ast.Module]:
    package, _, name = f"gen_ops.{module}".rpartition(".")
    text = files(package).joinpath(f"{name}.py").read_text(encoding="utf-8")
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
                parts = getattr(target, "elts", [target])
                names = [node.id for node in parts if isinstance(node, ast.Name)]
            case _:
                names = []
        found |= dict.fromkeys(names, statement)
    return found


def _after_its_imports(module: str) -> Iterator[str]:
    for statement in _read(module)[1].body:
        if isinstance(statement, ast.ImportFrom) and statement.level:
            yield from _after_its_imports(_source(module, statement))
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
