import sys
import warnings

import pytest
from click.testing import CliRunner
from gen_ops.codegen.cli import cli


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs `gen-ops *arguments` in this process and in `tmp_path`, which keeps torch loaded."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    warnings.filterwarnings("ignore", ".*fork")  # the forked workers never touch JAX
    yield lambda *arguments: CliRunner().invoke(cli, arguments, catch_exceptions=False)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]
