"""What a user gets from `pip install git+...`, which builds and installs a wheel."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
INSTALLED_AS = {
    "engine/gen_ops": "gen_ops",
    "codegen": "gen_ops/codegen",
    "templates": "gen_ops/templates",
    "generated": "gen_ops/ops",
}
LITTER = shutil.ignore_patterns("__pycache__", "*.egg-info", ".*")


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return {path for path in paths if not LITTER(None, path.parts)}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_an_install_from_git_has_every_file_and_generates(tmp_path):
    pytest.importorskip("setuptools", minversion="77")
    repository, venv, project = tmp_path / "repository", tmp_path / "venv", tmp_path / "project"
    for folder in INSTALLED_AS:
        shutil.copytree(ROOT / folder, repository / folder, ignore=LITTER)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, repository)
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "All"]):
        run(*git, *command, cwd=repository)

    # The dependencies are borrowed from this environment, but not its editable gen-ops.
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    paths = sysconfig.get_paths("venv", {"base": venv, "platbase": venv})
    packages, scripts = Path(paths["purelib"]), Path(paths["scripts"])
    borrowed = [entry for entry in sys.path if entry.endswith(("site-packages", "dist-packages"))]
    (packages / "borrowed.pth").write_text("\n".join(borrowed))
    pip = (scripts / "python", "-m", "pip", "install", "--no-index", "--no-build-isolation")
    run(*pip, "--no-deps", "--ignore-installed", "--no-compile", f"git+{repository.as_uri()}")
    for folder, name in INSTALLED_AS.items():
        assert files(ROOT / folder) <= files(packages / name)

    project.mkdir()
    (project / "ops.toml").write_text('ops.cube.expr = "lerp(0, x**3, 1)"')
    run(scripts / "gen-ops", cwd=project)
    script = """
import gen_ops, generated
print(gen_ops.__file__, generated.cube.derivative("x")(2.0), gen_ops.ops.square(3.0), sep="\\n")
"""
    origin, *values = run(scripts / "python", "-c", script, cwd=project).splitlines()
    assert Path(origin).is_relative_to(venv)
    assert list(map(float, values)) == [12, 9]
