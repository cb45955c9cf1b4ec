"""The two calls of NumPy's C API that kernels need.

They go through ctypes, so that a machine needs no Python or NumPy headers to build kernels.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import PYFUNCTYPE, c_char_p, c_int, c_void_p, py_object, pythonapi
from importlib import import_module
from typing import cast

import numpy as np

_NO_IDENTITY = -1

_capsule_table = PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)(
    ("PyCapsule_GetPointer", pythonapi)
)
_new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", pythonapi))
_keep_forever = PYFUNCTYPE(None, py_object)(("Py_IncRef", pythonapi))

# A function's slot in these tables is part of NumPy's stable ABI.
_core = import_module("numpy._core._multiarray_umath")
_from_func_and_data = PYFUNCTYPE(
    py_object, c_void_p, c_void_p, c_char_p, c_int, c_int, c_int, c_int, c_char_p, c_char_p, c_int
)(_capsule_table(_core._UFUNC_API, None)[1])
# `PyDataMem_SetHandler`: sets the allocator of this context, and returns the previous one.
set_allocator: Callable[[object], object] = PYFUNCTYPE(py_object, py_object)(
    _capsule_table(_core._ARRAY_API, None)[304]
)


def make_ufunc(name: str, loop: int, data: Sequence[int], inputs: int, outputs: int) -> np.ufunc:
    """`loop` is the address of the inner loop, and `data` its last argument for each dtype."""
    loops = (c_void_p * 2)(loop, loop)
    pointers = (c_void_p * 2)(*data)
    types = bytes(np.dtype(dtype).num for dtype in "fd" for _ in range(inputs + outputs))
    label = name.encode()
    _keep_forever((loops, pointers, types, label))  # NumPy copies none of them
    ufunc = _from_func_and_data(
        loops, pointers, types, 2, inputs, outputs, _NO_IDENTITY, label, None, 0
    )
    return cast(np.ufunc, ufunc)


def make_allocator(handler: int) -> object:
    """What `set_allocator` takes, from the address of a `PyDataMem_Handler`."""
    name = b"mem_handler"
    _keep_forever(name)
    return _new_capsule(handler, name, None)
