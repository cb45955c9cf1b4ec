"""A row kernel, compiled again for the dtypes and layout of its arrays: see `src/fused_rows.h`."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Collection, Mapping, Sequence

from ..core.arrays import Shape
from .fused import BFLOAT16, FEWEST_ELEMENTS, FLOAT16, ITEM_SIZES, STREAMED_BYTES, Fuser, header
from .grid import Strided, merged_axes

_LANES = 32
# Side by side. With fewer rows the runs of memory are too short, and with more the cache too small.
_FEWEST_ROWS, _MOST_ROWS, _MOST_BYTES = 48, 256, 1 << 22
# The longest rows that gain by a stack. A kernel that takes any row has more steps than the op's
# own for an ordinary one, and so needs shorter rows.
_LONGEST_STACKED, _LONGEST_STACKED_IN_FULL = 512, 320
_STACK, _STACKED_ENTRIES = 16, 3072  # rows fill a vector; two, if they still fit the cache
_MACROS = "rows_stacked.h", "rows_across.h"
_HALVES = {BFLOAT16, FLOAT16}


class RowDescriptor(ctypes.Structure):
    """`gen_ops_row_kernel` of `src/row.h`."""

    _fields_ = (
        *((n, ctypes.c_int) for n in ("item_size", "operands", "results", "scratch", "cost")),
        ("kinds", ctypes.c_char_p),
        *((name, ctypes.c_void_p) for name in ("row", "usual")),
    )


def _by_array(values: Mapping[int, object], otherwise: object) -> str:
    return f"({''.join(f'a == {a} ? {value} : ' for a, value in values.items())}{otherwise})"


def _stack(length: int, is_checked: bool, is_bundled: bool, saves_a_pass: bool) -> int:
    """How many contiguous rows go together, or 0 if the op's own kernel is as quick."""
    if length < _LANES or (length > _LANES and is_bundled):
        return 0
    if length > (_LONGEST_STACKED if is_checked else _LONGEST_STACKED_IN_FULL):
        return int(is_checked and saves_a_pass)
    return 2 * _STACK if 2 * _STACK * length <= _STACKED_ENTRIES else _STACK


def plan_fusion(
    fuser: Fuser,
    name: str,
    kernel: RowDescriptor,
    shape: Shape,
    arrays: Sequence[Strided | None],
    summed: Collection[int],
    is_bundled: bool,
) -> bytes | None:
    """The `fusion` of `src/rows.h`, if one pays. `arrays` are the operands and the results, with
    None for a result that is not wanted."""
    size, length = kernel.item_size, shape[-1]
    if "GEN_ARRAYS(" not in fuser.code or math.prod(shape) < FEWEST_ELEMENTS:
        return None
    single, _, both = fuser.code.partition("#else /* read once for each dtype")
    own = single if size == 4 and "#elif GEN_OPS_BITS == 32" in single else both
    is_checked = f"GEN_TRY(usual_{name})" in own  # which gives up on any row that is not ordinary
    known = [x or Strided(0, (0,) * len(shape)) for x in arrays]
    even, downs = merged_axes(shape[:-1], known, tuple(range(len(shape), 0, -1)))[-1]
    large = {a: x for a, x in enumerate(known) if downs[a] and kernel.kinds[a] == ord("r")}
    formats = {x.stored for x in large.values()}
    if not formats or formats - {size == 8, *_HALVES}:
        return None
    if is_across := all(downs[a] == ITEM_SIZES[x.stored] for a, x in large.items()):
        most = min(_MOST_ROWS, _MOST_BYTES // (length * size))
        together = max((k for k in range(_FEWEST_ROWS, most + 1) if even % k == 0), default=0)
    elif all(x.strides[-1] == ITEM_SIZES[x.stored] for x in large.values()):
        streams = math.prod(shape) * size >= STREAMED_BYTES  # which gains more than summing here
        saves_a_pass = bool(formats & _HALVES or length % _LANES or (summed and not streams))
        together = _stack(length, is_checked, is_bundled, saves_a_pass)
    else:
        return None
    uses = [
        "IN_PLACE" if a in large else "SUMMED" if a in summed else "SHARED" if x else "UNWANTED"
        for a, x in enumerate(arrays)
    ]
    macros = {
        "SOURCE": f'"{fuser.file}"',
        "KERNEL": f"{'usual' if is_checked else 'row'}_{name}_f{8 * size}",
        "REAL": f"gen_real_f{8 * size}",
        "IS_ACROSS": int(is_across),
        "IS_CHECKED": int(is_checked),
        "IS_RAGGED": int(length % _LANES != 0),
        "MOST_ROWS": _MOST_ROWS if is_across else together,
        "GIVEN": len(arrays),
        "ALL": len(arrays) + kernel.scratch,
        "FORMAT(a)": _by_array({a: x.stored for a, x in large.items()}, 0),
        "USE(a)": _by_array(dict(enumerate(uses)), "IN_PLACE"),
    }
    text = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    text += "".join(map(header, ["formats.h", _MACROS[is_across], "fused_rows.h"]))
    if not (address := together and fuser.build(text)):
        return None
    in_place = bytes(use == "IN_PLACE" for use in uses)
    return struct.pack("3P", address, is_across, together) + in_place
