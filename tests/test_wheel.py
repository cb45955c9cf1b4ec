"""A user's package as a wheel, where there is no compiler, no SymPy and no gen-ops."""

import re
import subprocess
import sys
import sysconfig
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from click.testing import CliRunner
from gen_ops.codegen.cli import cli
from gen_ops.native import compiler, prebuilt

OPS = '[library]\npackage = "my_ops"\n\n[ops.cube]\nexpr = "x**3"\n'
SCRIPT = """
import importlib.util, pickle, warnings
warnings.simplefilter("error")
import my_ops
from gen_ops import Tensor, autograd
x = Tensor([2.0])
x.attach_grad()
with autograd.record():
    y = pickle.loads(pickle.dumps(my_ops.cube))(x)
y.backward()
print(my_ops.cube.backend, x.grad.numpy(), my_ops.cube.derivatives(order=2)(2.0)[2])
print(importlib.util.find_spec("sympy"), importlib.util.find_spec("gen_ops.codegen"))
print(*{line.split("/")[-2] for line in open("/proc/self/maps") if "c/built" in line})
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def wheel(tmp_path_factory, gen_ops_command):
    folder = tmp_path_factory.mktemp("project")
    (folder / "ops.toml").write_text(OPS)
    run = gen_ops_command(folder, "wheel", "--version", "1.02", GEN_OPS_CFLAGS="-O1")
    assert run.returncode == 0, run.stderr
    assert sorted(path.name for path in folder.iterdir()) == ["dist", "ops.toml"]
    return folder / run.stdout.strip()


def test_it_runs_in_a_clean_environment(wheel, tmp_path):
    assert wheel.name.startswith("my_ops-1.2-py3-none-linux_")
    about = zipfile.ZipFile(wheel).read("my_ops-1.2.dist-info/METADATA").decode()
    assert {"numpy"} <= set(re.findall(r"Dist: ([\w-]+)", about)) <= {"numpy", "pycparser", "scipy"}
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": tmp_path}))
    for folder in {file.parts[0] for file in distribution("numpy").files} - {".."}:
        (packages / folder).symlink_to(distribution("numpy").locate_file(folder))
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*install, "--quiet", "--target", packages, wheel], check=True)

    def run(**environment):
        command = [tmp_path / "bin" / "python", "-c", SCRIPT]
        environment |= {"PATH": "", "HOME": str(tmp_path / "home")}
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    levels, has = prebuilt.LEVELS[compiler.machine()], compiler.cpu_features().get
    best = next(level for level, needs in levels.items() if all(map(has, needs)))
    assert run().splitlines() == ["c [12.] 12.0", "None None", best]
    assert not (tmp_path / "home").exists()


def test_an_older_processor_gets_its_own_level(wheel, tmp_path, monkeypatch):
    if compiler.machine() != "x86_64":
        pytest.skip("only x86 has several levels")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    sources = compiler.Sources.read(tmp_path / "my_ops/c/cube.c")
    monkeypatch.setattr(prebuilt, "BUILT_FOLDERS", [tmp_path / "my_ops/c/built"])
    monkeypatch.setattr(prebuilt, "cpu_features", lambda: {"AVX2": True})
    flags = ["-DGEN_OPS_WITHOUT_CHAINS"]
    assert Path(prebuilt.loader(sources, flags)(sources, flags)._name).parent.name == "x86-64"


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--version", "one"], "is not a version"), (["--name", "a\nb"], "ASCII letters")],
)
def test_bad_options(options, message):
    result = CliRunner().invoke(cli, ["wheel", *options])
    assert (result.exit_code, message in result.output) == (2, True)
