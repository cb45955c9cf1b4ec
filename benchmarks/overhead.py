"""The engine's own cost: forward plus backward over a chain of 200 ops on 8 elements.

Usage: python benchmarks/overhead.py    (needs torch and autograd)

The contenders take turns in one process, so that they meet the same noise. The ratio is the time of
the quicker peer over that of gen-ops, and the target is 1.5.
"""

from __future__ import annotations

import itertools
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import autograd as hips
import autograd.numpy as hips_numpy
import numpy as np
import torch
from gen_ops import Tensor, autograd, ops

LENGTH = 200
TURNS = 100
START = np.linspace(0.95, 1.05, 8)

# The next value, from a library's functions, the last value and the variable.
Step = Callable[[Any, Any, Any], Any]
KINDS: dict[str, Step] = {
    "tanh(y)": lambda lib, y, x: lib.tanh(y),
    "sin(y)": lambda lib, y, x: lib.sin(y),
    "softplus(y, beta=2)": lambda lib, y, x: lib.softplus(y, beta=2.0),
    "y + 0.5": lambda lib, y, x: y + 0.5,
    "y * 1.01": lambda lib, y, x: y * 1.01,
    "y + x": lambda lib, y, x: y + x,
    "y * x": lambda lib, y, x: y * x,
    "y - x": lambda lib, y, x: y - x,
    "y / x": lambda lib, y, x: y / x,
}
HIPS = SimpleNamespace(
    tanh=hips_numpy.tanh,
    sin=hips_numpy.sin,
    softplus=lambda y, beta: hips_numpy.logaddexp(0, beta * y) / beta,
)
TORCH = SimpleNamespace(tanh=torch.tanh, sin=torch.sin, softplus=torch.nn.functional.softplus)


def chain(lib: Any, steps: Sequence[Step], x: Any) -> Any:
    y = x
    for step in steps:
        y = step(lib, y, x)
    return y.sum()


def with_gen_ops(steps: Sequence[Step]) -> Any:
    x = Tensor(START)
    x.attach_grad()
    with autograd.record():
        total = chain(ops, steps, x)
    return autograd.grad(total, x)[0].numpy()


def with_torch(steps: Sequence[Step]) -> Any:
    x = torch.tensor(START, requires_grad=True)
    return torch.autograd.grad(chain(TORCH, steps, x), x)[0].numpy()


def with_hips(steps: Sequence[Step]) -> Any:
    return hips.grad(partial(chain, HIPS, steps))(START)


def compare(name: str, kinds: Sequence[Step]) -> None:
    steps = list(itertools.islice(itertools.cycle(kinds), LENGTH))
    runs = [partial(run, steps) for run in (with_gen_ops, with_torch, with_hips)]
    for peer in runs[1:]:
        np.testing.assert_allclose(runs[0](), peer(), rtol=1e-9)
    turns = [[timeit.timeit(run, "gc.enable()", number=1) for run in runs] for _ in range(TURNS)]
    ours, *peers = times = np.min(turns, axis=0) / LENGTH * 1e6
    print(f"| {name} |", *(f"{time:.2f} |" for time in times), f"{min(peers) / ours:.2f} |")


def main() -> None:
    torch.set_num_threads(1)  # its threads only slow it down at this size
    print("| chain | gen-ops, us an op | PyTorch eager | HIPS autograd | ratio |")
    print("|---|---|---|---|---|")
    compare("mixed: all below in turn", list(KINDS.values()))
    for name, step in KINDS.items():
        compare(f"`{name}`", [step])


if __name__ == "__main__":
    main()
