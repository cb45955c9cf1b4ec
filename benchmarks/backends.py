"""How many times as fast an op's C backward kernel is as its NumPy one, in the same run.

Usage: python benchmarks/backends.py [OP ...]    (one-input standard ops; sigmoid by default)
"""

from __future__ import annotations

import sys
import timeit
from collections.abc import Callable
from functools import partial
from importlib.resources import files

import numpy as np
from gen_ops import native
from gen_ops.native.runtime import usable_cpus
from gen_ops.ops import numpy_ops
from gen_ops.runtime.backends import with_heads

SIZE = 2**20


def microseconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=3, repeat=15)) / 3 * 1e6


def compare(name: str, dtype: type[np.floating]) -> None:
    y_grad, x = np.random.default_rng(0).normal(0, 3, (2, SIZE)).astype(dtype)
    library = native.load(str(files("gen_ops.ops") / "c" / f"{name}.c"))
    in_c = partial(library.kernel("d0", heads=1), y_grad, x)
    in_numpy = partial(with_heads(numpy_ops._KERNELS[name]["d0"], 1), y_grad, x)
    np.testing.assert_allclose(in_c(), in_numpy(), rtol=1e-4, atol=1e-5)
    slow = microseconds(in_numpy)
    for threads in sorted({1, usable_cpus()}):
        native.set_num_threads(threads)
        fast = microseconds(in_c)
        cells = (name, dtype.__name__, threads, f"{slow:.0f}", f"{fast:.0f}", f"{slow / fast:.1f}")
        print("|", " | ".join(map(str, cells)), "|")


def main() -> None:
    print(f"Backward kernel on {SIZE} elements\n")
    print("| op | dtype | C threads | NumPy, us | C, us | ratio |\n|---|---|---|---|---|---|")
    for name in sys.argv[1:] or ["sigmoid"]:
        for dtype in (np.float32, np.float64):
            compare(name, dtype)


if __name__ == "__main__":
    main()
