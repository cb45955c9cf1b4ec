"""Triton kernels for `torch_ops`, written from a package's `triton.toml` for each shape of call.

kernels -> maths -> tiling -> source -> launch -> job
"""

from .kernels import Kernels
from .launch import Launch, planned

__all__ = ["Kernels", "Launch", "planned"]
