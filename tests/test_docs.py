"""The manual's code runs, its links lead somewhere, and its table of ops is current."""

import ast
import os
import re
import runpy
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple

import pytest
from gen_ops.codegen.commands.project import open_library

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SHOWN_ONLY = {"c", "jinja", "text", "yaml"}
SETTING_UP = re.compile(r"python3 -m venv \S+ && \S+/pip install .*? && |\.venv/bin/")
TOO_SLOW = ("pytest -n", "benchmarks/")  # `.ci/run` runs the first
REPOSITORY_PATH = re.compile(
    r"(?<![\w/.])(?:benchmarks|codegen|docs|engine|examples|scripts|tests)/[\w/.-]*[\w/]"
)


class Block(NamedTuple):
    language: str
    text: str
    line: int


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page):
    text = read(page)
    return [Block(m[1], m[2], text.count("\n", 0, m.start(2))) for m in FENCE.finditer(text)]


def prose(page):
    return FENCE.sub("", read(page))


def each_page(pages=PAGES):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run(folder, *command):
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return subprocess.run(
        command,
        cwd=folder,
        env=os.environ | {"PATH": path, "OMP_NUM_THREADS": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
    )


def add_to_ops_toml(folder, block):
    with (folder / "ops.toml").open("a", encoding="utf-8") as file:
        file.write(f"\n{block.text}")
    if "[ops." in block.text:
        open_library(folder / "ops.toml")


def run_commands(folder, block):
    for line in SETTING_UP.sub("", block.text).replace("\\\n", "").splitlines():
        if not any(slow in line for slow in TOO_SLOW):
            result = run(folder, "bash", "-c", line)
            assert result.returncode == 0, f"{line}\n{result.stdout}"


def run_session(folder, block):
    """`$ command`, then its output, with `...` for what is left out."""
    command, *shown = block.text.removeprefix("$ ").splitlines()
    for framework in re.findall(r"--framework (torch|jax)", command):
        pytest.importorskip(framework)
    output = run(folder, "bash", "-c", command).stdout
    for part in (part for line in shown for part in line.split("...")):
        assert " ".join(part.split()) in " ".join(output.split())


def run_python(folder, python_blocks):
    """As one script with the page's line numbers. A comment after `print` is its output."""
    script = ""
    for block in python_blocks:
        script += "\n" * (block.line - script.count("\n")) + block.text
    for node in ast.walk(ast.parse(script)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", node.names[0].name).partition(".")[0]
            if module in ("dask", "jax", "lightgbm", "pandas", "sklearn", "torch", "xgboost"):
                pytest.importorskip(module)
    (folder / "page.py").write_text(script, encoding="utf-8")
    result = run(folder, sys.executable, "page.py")
    assert result.returncode == 0, result.stdout
    for printed in re.findall(r"^print\(.*\)  # (.*)", script, re.MULTILINE):
        assert printed in result.stdout.splitlines()


IN_ORDER = {"toml": add_to_ops_toml, "sh": run_commands, "console": run_session}


@each_page([page for page in PAGES if {b.language for b in blocks(page)} - SHOWN_ONLY])
def test_the_code_runs(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for block in blocks(page):
        if block.language in IN_ORDER:
            IN_ORDER[block.language](tmp_path, block)
    run_python(tmp_path, [block for block in blocks(page) if block.language == "python"])


def test_the_readmes_first_command_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.delenv("GEN_OPS_BACKEND", raising=False)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    command, output = blocks(PAGES[0])[:2]
    assert output.text.startswith("backend   c\n")
    assert run(tmp_path, "bash", "-c", SETTING_UP.sub("", command.text)).stdout.endswith(
        output.text
    )


def test_the_tutorial_runs_and_shows_what_it_has_stored(tmp_path):
    nbclient, nbformat = map(pytest.importorskip, ("nbclient", "nbformat"))

    def shown(notebook):
        outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
        return "".join(output.get("text") or output.data["text/latex"] for output in outputs)

    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", 4)
    stored, client = shown(notebook), nbclient.NotebookClient(notebook)
    assert shown(client.execute(cwd=tmp_path)) == stored
    assert "log-cosh: 3.0 x" in stored


def test_no_block_is_overlooked():
    for page in PAGES:
        assert "```" not in prose(page), page
    found = {block.language for page in PAGES for block in blocks(page)}
    assert found - SHOWN_ONLY == {"python", *IN_ORDER}
    assert {block.language for block in blocks(PAGES[0])} >= {"python", "sh", "toml"}


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page()
def test_links_and_paths_lead_somewhere(page):
    without_code = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", without_code):
        name, _, anchor = link.partition("#")
        target = page.parent / (name or page.name)
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link
    assert [p for p in REPOSITORY_PATH.findall(read(page)) if not (ROOT / p).exists()] == []


def test_the_tests_that_the_manual_names_exist():
    named = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", prose(page))}
    sources = [*ROOT.glob("tests/**/*.py"), *ROOT.glob("templates/tests/*")]
    defined = {name for path in sources for name in re.findall(r"def (test_\w+)", read(path))}
    assert named
    assert named <= defined


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.*?\]\((.*?)\)", read(PAGES[0]), re.MULTILINE)
    assert sorted(ROOT / name for name in listed) == PAGES[1:]


def test_the_table_of_ops_is_current():
    script = runpy.run_path(str(ROOT / "scripts/list_ops.py"))
    assert read(script["PAGE"]) == script["page"](), "run `python scripts/list_ops.py`"
