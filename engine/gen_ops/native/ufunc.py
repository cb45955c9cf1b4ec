"""Makes NumPy ufuncs from C loops.

NumPy's C API is called through ctypes, so a machine needs no Python or NumPy headers.
"""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_void_p, py_object
from importlib import import_module
from typing import cast

import numpy as np

_API = import_module("numpy._core._multiarray_umath")._UFUNC_API
_FROM_FUNC_AND_DATA = 1  # its slot in the API table, which is part of NumPy's stable ABI
_NO_IDENTITY = -1

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_create = ctypes.PYFUNCTYPE(
    py_object, c_void_p, c_void_p, c_char_p, c_int, c_int, c_int, c_int, c_char_p, c_char_p, c_int
)(_capsule_pointer(_API, None)[_FROM_FUNC_AND_DATA])
_keep_forever = ctypes.PYFUNCTYPE(None, py_object)(("Py_IncRef", ctypes.pythonapi))


def make_ufunc(name: str, loop: int, data: Sequence[int], inputs: int, outputs: int) -> np.ufunc:
    """`loop` is the address of the inner loop, and `data` its last argument for each dtype."""
    loops = (c_void_p * 2)(loop, loop)
    pointers = (c_void_p * 2)(*data)
    types = bytes(np.dtype(dtype).num for dtype in "fd" for _ in range(inputs + outputs))
    label = name.encode()
    _keep_forever((loops, pointers, types, label))  # NumPy copies none of them
    ufunc = _create(loops, pointers, types, 2, inputs, outputs, _NO_IDENTITY, label, None, 0)
    return cast(np.ufunc, ufunc)
