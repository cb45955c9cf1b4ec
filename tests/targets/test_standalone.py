"""What the three standalone files share: their independence, and their users' words."""

import importlib
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SECOND_DERIVATIVE = {
    "numpy": "ops.{}.derivative('x', 'x')(0.5)",
    "torch": "torch.func.hessian(ops.{})(torch.tensor(0.5))",
    "jax": "jax.hessian(ops.{})(0.5)",
}
THIRD_DERIVATIVE = {
    "numpy": "ops.{}.derivative(*'xxx')(0.5)",
    "torch": "torch.func.grad(torch.func.hessian(ops.{}))(torch.tensor(0.5))",
    "jax": "jax.grad(jax.hessian(ops.{}))(0.5)",
}
NAMES = [
    "np",
    "torch",
    "jax",
    "jnp",
    "math",
    "special",
    "sum",
    "tuple",
    "float",
    "len",
    "isinstance",
    "Tensor",
    "Any",
    "l",
    *("Callable", "functools", "dataclasses", "operator", "Expr", "call"),  # of the engine's copy
]
DOC = 'Größe × α: """ \\N{x} \\ {{ x }} {% end %} \a \u202e ' + "long " * 30 + '"'  # noqa: RUF001
HOSTILE = "\n".join(
    [
        '[library]\ntargets = ["numpy", "torch", "jax"]\norder = 1',
        *(f'[ops.{name}]\ninputs = ["{name}"]\nexpr = "{name}**2"' for name in NAMES),
        "[ops.f]",
        'doc = "' + "".join(f"\\u{ord(character):04x}" for character in DOC) + '"',
        'inputs = ["np", "t0"]',
        'data = ["torch", "jnp", "self", "é"]',
        'expr = "erf(np)**2 if torch < jnp < self < é else t0"',
    ]
)


@pytest.fixture(params=["numpy", "torch", "jax"])
def library(request):
    return pytest.importorskip(request.param).__name__


def module_of(package, library):
    return importlib.import_module(f".{library}_ops", package.__name__)


def test_a_file_copied_out_alone_works_without_gen_ops(package, library, tmp_path):
    shutil.copy(Path(package.__file__).with_name(f"{library}_ops.py"), tmp_path)
    script = f"""
import sys
sys.modules["gen_ops"] = None
import {library}, {library}_ops as ops
print(float({SECOND_DERIVATIVE[library].format("sine")}), "scipy.special" in sys.modules)
print(float({SECOND_DERIVATIVE[library].format("bell")}))
print(float({THIRD_DERIVATIVE[library].format("sine")}))
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    sine, used_scipy, bell, third = output.split()
    assert [float(sine), float(bell)] == pytest.approx([-0.4794255, -0.8787826])
    assert float(third) == pytest.approx(-0.8775826)
    assert library != "numpy" or used_scipy == "False"


@pytest.mark.parametrize("library", ["torch", "jax"], indirect=True)
def test_a_missing_compiler_is_a_warning(package, library, monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.warns(UserWarning, match="without compiled kernels.*no-such-compiler"):
        binding = {"torch": "tensors", "jax": "xla"}[library]
        assert module_of(package, library)._load.__wrapped__(binding, "sine") is None


def test_users_names_clash_with_nothing(generate, library):
    ops = module_of(generate(HOSTILE), library)
    assert [float(getattr(ops, name)(**{name: 3})) for name in NAMES] == [9] * len(NAMES)
    assert float(ops.f(0.5, 1, 2, 3, 4, 5)) == pytest.approx(0.2709201)


def test_users_names_leave_the_copy_of_the_engine_whole(generate, library):
    rule = module_of(generate(HOSTILE), library)._RULES["call"]
    three = importlib.import_module(library.replace("jax", "jax.numpy")).asarray(3.0)
    assert float(rule.partial(0, (0, 0), [three])) == 2


def test_users_text_stays_text(generate, library):
    doc = inspect.getdoc(module_of(generate(HOSTILE), library).f)
    assert doc.split("\n\nFormula:")[0].split() == DOC.split()
    assert "erf(np)**2 if torch < jnp < self < é else t0" in doc


@pytest.mark.parametrize("config", ["--isolated", f"--config={ROOT / 'pyproject.toml'}"])
def test_the_files_pass_ruff(generate, package, config):
    pytest.importorskip("ruff")
    files = [
        f for p in (package, generate(HOSTILE)) for f in Path(p.__file__).parent.glob("*_ops.py")
    ]
    command = [sys.executable, "-m", "ruff", "check", "--no-cache", config, *files]
    run = subprocess.run(command, capture_output=True)
    assert (len(files), run.returncode) == (6, 0), run.stdout.decode()


@pytest.mark.parametrize(("column", "library"), [(2, "torch"), (3, "jax")])
def test_the_manuals_table_of_transforms_names_real_tests(column, library):
    page = (ROOT / "docs" / "frameworks.md").read_text(encoding="utf-8")
    rows = [line.split("|") for line in page.splitlines() if "| `test_" in line]
    named = {name for row in rows for name in re.findall(r"test_\w+", row[column])}
    source = Path(__file__).with_name(f"test_{library}_ops.py").read_text(encoding="utf-8")
    assert named and named <= set(re.findall(r"def (test_\w+)\(.*known", source))
