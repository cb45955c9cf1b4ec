"""Ops with fixed shapes on 100,000 elements, beside `jax.jit` of the typed formula.

Usage: python benchmarks/shapes.py [PACKAGE]    (gen_ops.ops by default)

Order 0 is the value, order 1 adds the gradient, and order 2 adds a Hessian-vector product.
"""

from __future__ import annotations

import itertools
import sys
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from harness.race import Race, check_agreement

SIZE = 100_000
CONTENDERS = {"engine": "shapes:in_engine", "jax_ops": "shapes:in_jax", "jit": "shapes:typed"}


class Case(NamedTuple):
    op: str
    dtype: str
    order: int

    def arrays(self) -> tuple[list[Any], Any, list[Any]]:
        """The inputs, the result's gradient, and a vector for each input."""
        random = np.random.default_rng(0)
        if self.op == "rotate":
            *xs, head, u, v = random.normal(size=(5, SIZE, 3)).astype(self.dtype)
            return xs, head, [u, v]
        strain, vector = random.uniform(-0.2, 0.2, (2, SIZE, 3, 3)).astype(self.dtype)
        return [np.eye(3, dtype=self.dtype) + strain], np.ones(SIZE, self.dtype), [vector]


def in_engine(case: Case, package: str) -> Callable[[], list[Any]]:
    from gen_ops import Tensor, autograd

    op, (arrays, head, vectors) = getattr(import_module(package), case.op), case.arrays()
    xs, y_grad, second = list(map(Tensor, arrays)), Tensor(head), list(map(Tensor, vectors))
    for x in xs:
        x.attach_grad()

    def step() -> list[Any]:
        with autograd.record():
            y = op(*xs)
            grads = autograd.grad(y, xs, y_grad, create_graph=case.order > 1) if case.order else []
        products = autograd.grad(grads, xs, second) if case.order > 1 else []
        return [tensor._data for tensor in (y, *grads, *products)]

    return step


def in_jax(case: Case, package: str) -> Callable[[], list[Any]]:
    return _jitted(case, getattr(import_module(f"{package}.jax_ops"), case.op))


def typed(case: Case, package: str) -> Callable[[], list[Any]]:
    import jax.numpy as jnp

    def rotate(w: Any, v: Any) -> Any:
        t, turned = jnp.linalg.norm(w, axis=-1, keepdims=True), jnp.cross(w, v)
        return v + jnp.sin(t) / t * turned + (1 - jnp.cos(t)) / t**2 * jnp.cross(w, turned)

    def neo_hookean(f: Any) -> Any:
        log_volume = jnp.log(jnp.linalg.det(f))
        return (jnp.sum(f**2, (-2, -1)) - 3) / 2 - log_volume + log_volume**2 / 2

    return _jitted(case, rotate if case.op == "rotate" else neo_hookean)


def _jitted(case: Case, function: Any) -> Callable[[], list[Any]]:
    import jax

    jax.config.update("jax_enable_x64", True)

    @jax.jit
    def orders(xs: Any, head: Any, vectors: Any) -> list[Any]:
        def first(*xs: Any) -> list[Any]:
            y, pull_back = jax.vjp(function, *xs)
            return [y, *pull_back(head)]

        found, slopes = jax.jvp(first, xs, vectors)
        return [found[:1], found, found + slopes[1:]][case.order]

    arrays = jax.device_put(case.arrays())
    return lambda: jax.block_until_ready(orders(*arrays))


def main() -> None:
    print("| op | dtype | order | `jax.jit`, us | engine, times as fast | `jax_ops` |")
    print("|---|---|---|---|---|---|")
    cases = itertools.product(["neo_hookean", "rotate"], ["float32", "float64"], range(3))
    package = sys.argv[1] if sys.argv[1:] else "gen_ops.ops"
    with tempfile.TemporaryDirectory() as cache, Race(CONTENDERS, package, Path(cache)) as race:
        for case in itertools.starmap(Case, cases):
            cell: Any = case
            check_agreement(cell, race.prepare(cell))
            *ours, jit = race.time(0.03).values()
            cells = (*case, f"{jit * 1e6:.0f}", *(f"{jit / time:.1f}" for time in ours))
            print("|", " | ".join(map(str, cells)), "|", flush=True)


if __name__ == "__main__":
    main()
