import gc
import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

gc.set_threshold(100_000)  # or walking the objects of PyTorch and JAX takes a twentieth of the run


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    lines = Path(__file__).with_name("slow.txt").read_text(encoding="utf-8").splitlines()
    slow = re.compile("|".join(line for line in lines if line and not line.startswith("#")))
    for item in items:
        if slow.search(item.nodeid):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def gen_ops_command():
    """Runs `gen-ops *arguments` in a folder; keywords are environment variables."""

    def run(folder, *arguments, **environment):
        return subprocess.run(
            [sys.executable, "-P", "-m", "gen_ops.codegen", *map(str, arguments)],
            cwd=folder,
            env=os.environ | {name: str(value) for name, value in environment.items()},
            capture_output=True,
            encoding="utf-8",
        )

    return run


@pytest.fixture(scope="session")
def generate(tmp_path_factory, gen_ops_command):
    """Turns the text of an `ops.toml` into its imported package, once for each text."""
    packages = {}

    def generate(text):
        if text not in packages:
            folder = tmp_path_factory.mktemp("ops")
            (folder / "ops.toml").write_text(text, encoding="utf-8")
            run = gen_ops_command(folder)
            assert run.returncode == 0, run.stderr
            [lock] = folder.rglob("gen-ops.lock")
            packages[text] = _import(lock.parent, f"generated_{folder.name}")
        return packages[text]

    return generate


def _import(folder, name):
    spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package
