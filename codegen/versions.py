"""The installed versions of what decides the generated code. None of it is imported."""

from __future__ import annotations

from importlib.metadata import version

GENERATORS = ("gen-ops", "sympy", "python-flint")


def installed(*names: str) -> dict[str, str]:
    return {name: version(name) for name in names}


def series() -> dict[str, str]:
    """`major.minor` only, so that a patch release with the same output is not drift."""
    return {name: ".".join(v.split(".")[:2]) for name, v in installed(*GENERATORS).items()}
