"""Compiles generated C for this machine and runs it as NumPy ufuncs."""

from .compiler import Unavailable
from .library import Library, build, load
from .runtime import recycling, set_num_threads

__all__ = ["Library", "Unavailable", "build", "load", "recycling", "set_num_threads"]
