"""From a library's specs to its finished ops."""

from __future__ import annotations

import functools
import importlib
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from ..errors import BadInput
from ..program import Op
from ..read import Library
from ..spec import OpSpec
from . import cache
from .apart import call_apart
from .workers import Failure, attempt, run_with_progress

if TYPE_CHECKING:
    from gen_ops.accuracy.subject import Subject

T = TypeVar("T")
# A search is budgeted in steps. A program that sets this gets an error for an op that takes longer.
SECONDS_PER_OP: float = math.inf
# What the libraries import on first use, and so each worker would import again.
_LAZY = ("numpy.ma", "numpy.random", "scipy.special", "sympy.sets.setexpr", "sympy.tensor.tensor")


def build_ops(library: Library, progress: bool = False, apart: bool = False) -> list[Op]:
    """Every op, in order. Raises `BadInput` for those that failed, once the others are cached.

    With `apart`, this process never forks.
    """
    # The stages never read the doc, so editing it need not cost a new search.
    specs = [replace(spec, doc="") for spec in library.ops]
    ops = {spec: op for spec in specs if (op := cache.load(spec))}
    problems, missing = [], [spec for spec in specs if spec not in ops]
    outcomes = _without_forking(missing) if apart and missing else _build(missing, progress)
    for spec, outcome in outcomes:
        if isinstance(outcome, Failure):
            problems.append(library.problem(spec.name, outcome.cause))
        else:
            ops[spec] = outcome
            cache.store(spec, outcome)
    if problems:
        raise BadInput(*sorted(problems, key=lambda problem: problem.line))
    return [replace(ops[key], spec=spec) for key, spec in zip(specs, library.ops, strict=True)]


def _without_forking(specs: Sequence[OpSpec]) -> list[tuple[OpSpec, Op | Failure]]:
    if len(specs) == 1 and "sympy" not in sys.modules:  # then it is as fresh as a worker would be
        return [(specs[0], attempt(_builder(), specs[0]))]
    return call_apart(_listed, specs)


def _listed(specs: Sequence[OpSpec]) -> list[tuple[OpSpec, Op | Failure]]:
    return list(_build(specs, progress=False))


def _build(specs: Sequence[OpSpec], progress: bool) -> Iterator[tuple[OpSpec, Op | Failure]]:
    if not specs:
        return
    for module in _LAZY if len(specs) > 1 else ():
        importlib.import_module(module)
    seconds = None if math.isinf(SECONDS_PER_OP) else SECONDS_PER_OP
    yield from run_with_progress(_builder(), specs, "Deriving", progress, seconds)


def _builder() -> Callable[[OpSpec], Op]:
    # Importing SymPy would take most of the time of a run that is all cached.
    from .. import cut, pipeline

    stabiliser = functools.partial(_atom, cut.stabilise_atom)
    return functools.partial(pipeline.build_op, stabiliser=stabiliser)


def _atom(search: Callable[[Subject], T], subject: Subject) -> T:
    found: T | None = cache.load(subject)
    if found is None:
        cache.store(subject, found := search(subject))
    return found
