from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shapes(generate):
    return generate(Path(__file__).with_name("formulas.toml").read_text(encoding="utf-8"))


@pytest.fixture(params=["c", "numpy"])
def op(request, package):
    """An op of the module's `package`, by name, on each backend."""
    return lambda name: getattr(package, name).on_backend(request.param)
