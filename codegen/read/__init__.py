"""The first stage: from `ops.toml`, or from one formula, to checked `OpSpec`s."""

from .bare import read_formula
from .library import Library, read_library

__all__ = ["Library", "read_formula", "read_library"]
