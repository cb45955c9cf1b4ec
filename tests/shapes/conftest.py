from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def shapes(generate):
    return generate(Path(__file__).with_name("formulas.toml").read_text(encoding="utf-8"))
