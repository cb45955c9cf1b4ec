"""Score generated ops beside the same formulas typed into PyTorch and JAX.

    python benchmarks/accuracy.py [--config OPS_TOML] [--points N]

A cell is one op, partial and dtype. It passes if every point meets the measure of
docs/accuracy.md. The points are finite, nonzero, and new to the generator.
"""

import argparse
import functools
import importlib
import math
import operator
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gen_ops.accuracy.measure import Array, expected
from gen_ops.accuracy.reference import Reference
from gen_ops.accuracy.sampling import Sampler
from gen_ops.accuracy.subject import Subject
from gen_ops.codegen.graph.machine import constant
from gen_ops.codegen.read import read_library
from gen_ops.codegen.stabilise import subject_of
from gen_ops.codegen.targets import TARGETS
from gen_ops.symbolic.expr import CONDITIONS, Expr, fold, is_exact, postorder
from gen_ops.symbolic.naming import Wrt
from gen_ops.symbolic.primitives import PRIMITIVES

OPERATORS = {name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "pow", "mod")}
OPERATORS |= {name: getattr(operator, name) for name in ("lt", "le", "eq", "ne", "abs")}
OPERATORS |= {"div": operator.truediv, "and": operator.and_, "or": operator.or_}
OPERATORS |= {"not": operator.invert}
RENAMED = {"select": "where", "max": "maximum", "min": "minimum", "rint": "round"}
RENAMED |= {"lgamma": "gammaln"}


def spelling(op: str, homes: Sequence[Any]) -> Callable[..., Any] | None:
    name = RENAMED.get(op, op)
    return OPERATORS.get(op) or next((getattr(h, name) for h in homes if hasattr(h, name)), None)


def typed(subject: Subject, homes: Sequence[Any], full_like: Any, *arrays: Any) -> Any:
    def visit(node: Expr, args: list[Any]) -> Any:
        if node.op == "variable":
            return arrays[subject.names.index(node.name)]
        if node.op == "pow" and node.args[1].op == "number":
            power = node.args[1].value
            return args[0] ** (int(power) if power.denominator == 1 else float(power))
        if not node.variables:
            return full_like(arrays[0], constant(node))
        return spelling(node.op, homes)(*args)  # type: ignore[misc]

    return fold(subject.formula, visit)


class Torch:
    def __init__(self) -> None:
        self.torch = torch = importlib.import_module("torch")
        self.homes = (torch, torch.special, torch.nn.functional)

    def __call__(self, subject: Subject, columns: Sequence[Array], wrt: Wrt) -> Any:
        torch = self.torch
        tensors = [torch.tensor(column, requires_grad=True) for column in columns]
        result = typed(subject, self.homes, torch.full_like, *tensors)
        for i in wrt:
            if not result.requires_grad:
                return np.zeros_like(columns[0])
            options = {"create_graph": True, "materialize_grads": True}
            [result] = torch.autograd.grad(result.sum(), tensors[i], **options)
        return result.numpy(force=True)


class Jax:
    def __init__(self) -> None:
        self.jax = jax = importlib.import_module("jax")
        jax.config.update("jax_enable_x64", True)
        self.homes = (jax.numpy, importlib.import_module("jax.scipy.special"), jax.nn)

    def __call__(self, subject: Subject, columns: Sequence[Array], wrt: Wrt) -> Any:
        function = functools.partial(typed, subject, self.homes, self.jax.numpy.full_like)
        for i in wrt:
            function = self.jax.grad(function, i)
        return np.asarray(self.jax.jit(self.jax.vmap(function))(*columns))


def generated(op: Any, subject: Subject, columns: Sequence[Array], wrt: Wrt) -> Any:
    count = len(columns) - len(subject.params)
    params = dict(zip(subject.params, columns[count:], strict=True))
    return op.derivative(*(subject.inputs[i] for i in wrt))(*columns[:count], **params)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--config", type=Path, default=Path("ops.toml"))
    parser.add_argument("--points", type=int, default=400)
    options = parser.parse_args()
    library = read_library(options.config, TARGETS)
    sys.path.insert(0, str(options.config.resolve().parent))
    package = importlib.import_module(Path(library.package).name)
    peers = {"PyTorch": Torch(), "JAX": Jax()}
    passed, missed = Counter[str](), Counter[str]()
    ops = cells = 0
    for spec in library.ops:
        steps = {node.op for node in postorder(spec.results) if node.args}
        elementwise = steps <= {*PRIMITIVES, *CONDITIONS, "select"} and not spec.is_shaped
        spelt = all(spelling(step, peer.homes) for step in steps for peer in peers.values())
        if not (elementwise and spelt and is_exact(spec.results[0])) or spec.returns_tuple:
            continue
        ops, subject = ops + 1, subject_of(spec, spec.results[0])
        contenders = {"gen-ops": functools.partial(generated, getattr(package, spec.name)), **peers}
        for dtype in ("float32", "float64"):
            rows = Sampler(subject, dtype, "benchmark").rows(options.points)
            rows = [row for row in rows if all(map(math.isfinite, row))]
            truths, columns = list(map(Reference(subject), rows)), np.array(rows, dtype).T.copy()
            for wrt in subject.partials():
                truth, cells = expected(truths, wrt, dtype), cells + 1
                real = np.array([bool(t.known) and not t.awkward for t in truths])
                for name, contender in contenders.items():
                    misses = int((truth.excess(contender(subject, columns, wrt))[real] > 1).sum())
                    passed[name] += not misses
                    missed[name] += misses
                    if misses and name == "gen-ops":
                        print(f"{spec.name} {wrt} {dtype}: {misses} points", file=sys.stderr)
    print(f"{ops} ops, {cells} cells, {options.points} points a cell\n")
    print("| | Cells passed | Points missed |\n|---|---|---|")
    for name in passed:
        print(f"| {name} | {passed[name]} | {missed[name]} |")


if __name__ == "__main__":
    main()
