"""The direction of imports, which docs/architecture.md explains."""

import ast
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from typing import NamedTuple

import pytest
from gen_ops.codegen.moved import MOVED

ROOT = Path(__file__).parents[1]
ENGINE, CODEGEN = "gen_ops", "gen_ops.codegen"
FOLDERS = {ENGINE: ROOT / "engine/gen_ops", CODEGEN: ROOT / "codegen"}

# A part may import from the lines above its own, and from nothing beside or below it.
LAYERS = {
    ENGINE: [
        "cache core snapshot symbolic",
        "accuracy autograd containers gpu native standalone",
        "__init__ func runtime",
        "boosting testing",
    ],
    CODEGEN: [
        "atomic errors moved spec stamp versions",
        "graph program",
        "read derive safety",
        "schedule",
        "verify",
        "stabilise",
        "cut",
        "rowwise shaped",
        "pipeline",
        "driver targets",
        "custom output",
        "notation",
        "explain",
        "holes",
        "audit report",
        "commands",
        "api cli",
        "__init__ __main__",
    ],
}
SHARED_VALUES = {"program", "spec", "stamp"}


class Import(NamedTuple):
    part: str  # of the package, which holds the statement
    name: str  # in full
    is_relative: bool
    place: str
    module: str  # which holds the statement


def imports(package):
    """Those inside functions count too."""
    folder, found = FOLDERS[package], []
    for path in sorted(folder.rglob("*.py")):
        parts = path.relative_to(folder).with_suffix("").parts
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                prefix, level = "", 0
            elif isinstance(node, ast.ImportFrom):
                level, parent = node.level, ".".join([package, *parts[:-1]])
                prefix = resolve_name("." * level + (node.module or ""), parent) + "."
            else:
                continue
            place = f"{path.relative_to(ROOT)}:{node.lineno}"
            module = ".".join([package, *parts]).removesuffix(".__init__")
            found += [
                Import(parts[0], prefix + a.name, level > 0, place, module) for a in node.names
            ]
    assert found
    return found


def part_of(package, name):
    """The part of `package` that `name` lies in, or None if it lies elsewhere."""
    if not name.startswith(f"{package}."):
        return None
    part = name.removeprefix(f"{package}.").partition(".")[0]
    return part if part in ranks(package) else "__init__"


def ranks(package):
    return {part: rank for rank, line in enumerate(LAYERS[package]) for part in line.split()}


def users(package, *modules):
    prefixes = tuple(f"{module}." for module in modules)
    return [i for i in imports(package) if f"{i.name}.".startswith(prefixes)]


@pytest.mark.parametrize("package", LAYERS)
def test_every_part_has_a_layer(package):
    folder = FOLDERS[package]
    parts = {path.relative_to(folder).with_suffix("").parts[0] for path in folder.rglob("*.py")}
    assert parts == set(ranks(package))


@pytest.mark.parametrize("package", LAYERS)
def test_imports_point_one_way(package):
    rank = ranks(package)
    pairs = [(i, part_of(package, i.name)) for i in users(package, package)]
    across = [(i, part) for i, part in pairs if part not in (None, i.part)]
    assert across
    assert [i for i, part in across if rank[part] >= rank[i.part]] == []


@pytest.mark.parametrize("package", LAYERS)
def test_no_modules_import_each_other_in_a_circle(package):
    found = imports(package)
    needs = {i.module: set() for i in found}
    for i in found:
        needs[i.module].add(i.name if i.name in needs else i.name.rpartition(".")[0])
    for path in FOLDERS[package].rglob("__init__.py"):
        if 'import_module(f".' in path.read_text(encoding="utf-8"):  # any of its submodules
            parent = ".".join([package, *path.parent.relative_to(FOLDERS[package]).parts])
            needs[parent] |= {name for name in needs if name.rpartition(".")[0] == parent}
    assert len(list(TopologicalSorter(needs).static_order())) > 20  # or CycleError names one


def test_the_engine_needs_nothing_of_the_generator():
    assert users(ENGINE, CODEGEN, "gen_ops.templates", "sympy", "jinja2", "click") == []


def test_the_generator_imports_itself_relatively_and_the_engine_absolutely():
    own = set(users(CODEGEN, CODEGEN))
    assert [i for i in imports(CODEGEN) if i.is_relative != (i in own)] == []
    assert users(CODEGEN, "codegen", "engine") == []


def test_a_target_reads_finished_ops_and_no_stage():
    read = {part_of(CODEGEN, i.name) for i in users(CODEGEN, CODEGEN) if i.part == "targets"}
    assert read == {"targets", *SHARED_VALUES}


@pytest.mark.parametrize(
    ("library", "parts"), [("sympy", {"derive", "notation"}), ("jinja2", {"custom", "targets"})]
)
def test_a_library_stays_in_its_stage(library, parts):
    assert {i.part for i in users(CODEGEN, library)} == parts


@pytest.mark.parametrize(("old", "new"), MOVED.items())
def test_a_released_module_keeps_its_name(old, new):
    old, new = (vars(import_module(f"{CODEGEN}.{name}")) for name in (old, new))
    public = [name for name in new if not name.startswith("_")]
    assert public
    assert all(old[name] is new[name] for name in public)
