"""Peak memory of a double backward through mish on 2^24 elements, against PyTorch eager.

Usage: python benchmarks/memory.py    (needs torch)

Each contender runs in its own process. Its figure is how far the peak resident size rises once the
library is warm and the input and both head gradients exist. The target is a ratio of at most 0.5.
"""

from __future__ import annotations

import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import Any

import numpy as np

SIZE = 2**24
MIB = 2**20


def with_gen_ops(values: Any, first_head: Any, second_head: Any) -> Any:
    from gen_ops import Tensor, autograd, ops

    x, y_grad, x_grad_grad = (Tensor(a, copy=False) for a in (values, first_head, second_head))
    x.attach_grad()
    with autograd.record():
        y = ops.mish(x)
        [x_grad] = autograd.grad(y, x, y_grad, create_graph=True)
    return autograd.grad(x_grad, x, x_grad_grad)[0].numpy()


def with_torch(values: Any, first_head: Any, second_head: Any) -> Any:
    import torch

    x, y_grad, x_grad_grad = map(torch.from_numpy, (values, first_head, second_head))
    y = torch.nn.functional.mish(x.requires_grad_())
    [x_grad] = torch.autograd.grad(y, x, y_grad, create_graph=True)
    return torch.autograd.grad(x_grad, x, x_grad_grad)[0].numpy()


def peak_bytes() -> int:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(run: Callable[..., Any], dtype: type[np.floating]) -> tuple[int, Any]:
    """The rise in the peak, and a sample of the result."""
    run(*np.ones((3, 8), dtype))
    arrays = np.random.default_rng(0).standard_normal((3, SIZE), dtype)
    before = peak_bytes()
    result = run(*arrays)
    return peak_bytes() - before, result[::1000].copy()


def main() -> None:
    print("| dtype | one array, MiB | gen-ops, MiB | PyTorch eager, MiB | ratio |")
    print("|---|---|---|---|---|")
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for dtype in (np.float32, np.float64):
            ours, found = pool.submit(measure, with_gen_ops, dtype).result()
            theirs, expected = pool.submit(measure, with_torch, dtype).result()
            np.testing.assert_allclose(found, expected, atol=1e-4)
            cells = (f"{size / MIB:.0f} |" for size in (SIZE * found.itemsize, ours, theirs))
            print(f"| {found.dtype} |", *cells, f"{ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
