import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import pytest
from click.testing import CliRunner
from gen_ops.codegen.cli import cli
from gen_ops.codegen.driver import build_ops, cache
from gen_ops.codegen.read import read_library
from gen_ops.symbolic.caveat import Bound, Caveat

pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

SMALL = '[library]\ntargets = ["numpy"]\n\n[ops.cube]\ndoc = "Cube."\nexpr = "x**3"\n'
VARIED = """
[ops.mix]
inputs = ["b", "a"]
data = ["y"]
params = { k = 2.0 }
domain = { y = "{0, 1}" }
expr = "k*a*b + y*soft(a) if b > 0 else b"

[ops.soft]
expr = "log(1 + exp(x))"
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("ops.toml").write_text(SMALL)
    return lambda *arguments: CliRunner().invoke(cli, arguments, catch_exceptions=False)


def contents(folder="."):
    files = filter(Path.is_file, Path(folder).rglob("*"))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_check_follows_the_formula_and_writes_nothing(run):
    assert run("--check").exit_code == 1
    assert list(contents()) == ["ops.toml"]
    assert run().exit_code == 0
    assert run("--check").stdout == "generated: 1 op, up to date\n"
    assert run("--quiet").output == ""

    Path("ops.toml").write_text(SMALL.replace("x**3", "x**4"))
    before, check = contents(), run("--check")
    assert check.exit_code == 1
    assert "--- a/generated/numpy_ops.py\n+++ b/generated/numpy_ops.py\n@@" in check.stdout
    assert "stale: generated/numpy_ops.py" in check.stdout
    assert check.stdout.endswith("Run `gen-ops` to regenerate it.\n")
    assert "@@" not in run("--check", "--quiet").stdout
    assert contents() == before


def test_the_package_lies_beside_the_config(run):
    assert run("init", "--config", "my ops/a.toml").exit_code == 0
    Path("my ops/a.toml").write_text(SMALL)
    assert (
        "`gen-ops --config 'my ops/a.toml'`" in run("--check", "--config", "my ops/a.toml").stdout
    )
    assert run("--config", "my ops/a.toml").exit_code == 0
    assert Path("my ops/generated/numpy_ops.py").exists()
    assert not Path("generated").exists()


def test_bad_input_leaves_the_old_output(run):
    run()
    Path("ops.toml").write_text(SMALL.replace("x**3", "x**y") + '[ops.g]\nexpr = "sine(x)"')
    before = contents()
    for arguments in ([], ["--check"], ["list"]):
        result = run(*arguments)
        assert result.exit_code == 2
        assert "ops.toml:6: error: op 'cube'" in result.stderr
        assert "ops.toml:8: error: op 'g'" in result.stderr
    assert contents() == before


def test_a_missing_file_points_to_init(run):
    result = run("--config", "nowhere.toml")
    assert (result.exit_code, "gen-ops init" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("arguments", "path"),
    [([], "generated/gen-ops.lock"), (["init", "--config", "a.toml"], "a.toml")],
)
def test_a_failed_write_names_the_file(run, monkeypatch, arguments, path):
    def full(path, content):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", full)
    result = run(*arguments)
    assert (result.exit_code, result.stderr) == (2, f"{path}: error: No space left on device\n")
    assert list(contents()) == ["ops.toml"]


def test_removed_files_are_named_and_a_copy_is_kept(run):
    Path("ops.toml").write_text(SMALL.replace('"numpy"', '"numpy", "jax"'))
    run()
    shutil.copy("generated/jax_ops.py", "generated/my_ops.py")
    Path("ops.toml").write_text(SMALL)
    assert run("--quiet").stderr == "removed generated/jax_ops.py\n"
    assert Path("generated/my_ops.py").exists()
    assert run("--check").exit_code == 0


def test_cached_caveats_warn_and_strict_refuses_them(run, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("GEN_OPS_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    assert run("--strict").exit_code == 0
    [op] = build_ops(read_library(Path("ops.toml"), ["numpy"]))
    caveat = Caveat((0,), "d/dx", "float32", "loses digits", ((Bound("x", high=-5.2),),))
    flawed = replace(op, results=(replace(op.results[0], caveats=(caveat,)),))
    cache.store(replace(op.spec, doc=""), flawed)
    text = "d/dx, float32: loses digits for x < -5.2"

    before, strict = contents(), run("--strict")
    assert (strict.exit_code, text in strict.stderr) == (2, True)
    assert contents() == before
    for arguments in (["--quiet"], ["--check"]):
        result = run(*arguments)
        assert (result.exit_code, result.stderr) == (0, f"warning: cube, {text}\n")
    assert f"1 warning    Cube.\n    {text}\n" in run("list").stdout


def test_init_writes_a_working_file_and_never_a_second(run):
    assert run("init").exit_code == 2
    assert Path("ops.toml").read_text() == SMALL
    assert run("--config", "new/ops.toml", "init").exit_code == 0
    rows = run("list", "--config", "new").stdout.splitlines()
    signatures = [row.split("  ")[0] for row in rows]
    assert signatures == ["smooth_abs(x)", "robust_loss(f, y, *, delta=1.0)"]
    assert all("accurate" in row for row in rows)


def test_help_version_and_misuse(run):
    assert "gen-ops --check" in run("--help").stdout
    assert run("--version").stdout == f"gen-ops {version('gen-ops')}\n"
    assert run("--check", "init").exit_code == 2


def test_output_is_the_same_across_hash_seeds_and_folders(tmp_path, gen_ops_command):
    def generate(seed, folder):
        folder.mkdir(parents=True)
        (folder / "ops.toml").write_text(VARIED)
        environment = {"PYTHONHASHSEED": seed, "GEN_OPS_CACHE_DIR": tmp_path / f"cache{seed}"}
        result = gen_ops_command(folder, CC="no-such-compiler", **environment)
        assert result.returncode == 0, result.stderr
        assert result.stderr.count("no-such-compiler") == 1
        return contents(folder / "generated")

    first = generate(1, tmp_path / "a")
    assert generate(2, tmp_path / "déjà vu" / "b") == first
    assert all(b"@generated by gen-ops" in text.splitlines()[0] for text in first.values())


def test_two_runs_can_fill_one_cache_and_a_warm_check_is_light(tmp_path, gen_ops_command):
    (tmp_path / "ops.toml").write_text('ops.cube.expr = "x**3"')
    shared = {"GEN_OPS_CACHE_DIR": tmp_path / "cache"}
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: gen_ops_command(tmp_path, **shared), range(2)))
    assert [run.returncode for run in runs] == [0, 0], [run.stderr for run in runs]

    check = gen_ops_command(tmp_path, "--check", PYTHONPROFILEIMPORTTIME=1, **shared)
    imported = {line.rpartition("|")[2].strip() for line in check.stderr.splitlines()}
    assert (check.returncode, "jinja2" in imported) == (0, True)
    assert not imported & {"sympy", "torch", "jax"}


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(run, tmp_path, monkeypatch):
    monkeypatch.setenv("GEN_OPS_CACHE_DIR", str(tmp_path / "cache"))
    library = read_library(Path("ops.toml"), ["numpy"])
    screen, terminal = os.openpty()
    with open(terminal, "w") as stderr, open(screen, "rb", 0) as shown, monkeypatch.context() as m:
        m.setattr(sys, "stderr", stderr)
        build_ops(library, progress=True)
        assert b"Deriving" in shown.read(4096)
    shutil.rmtree(tmp_path / "cache")
    assert run().stderr == ""
