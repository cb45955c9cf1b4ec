"""The checks behind a generated package's tests. Stored packages call these names."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
import pytest

from ..accuracy.measure import Array, Expected, expected
from ..accuracy.reference import Reference, Status, Truth
from ..accuracy.sampling import Sampler, rows_for_tests
from ..accuracy.subject import Row, Subject
from ..native import Unavailable, load
from ..symbolic import naming
from ..symbolic.caveat import Bound, Caveat
from ..symbolic.domain import Domain
from ..symbolic.expr import is_exact, loads
from ..symbolic.naming import Wrt
from ..symbolic.validity import tested_for_nan
from .runners import RUNNERS, Gradients, Job, gpu_of

__all__ = ["Bound", "Case", "Caveat", "check_backends_agree", "check_every_order", "check_gpu"]

# Powers of two scale a result exactly, so the measure applies unchanged; none is its own square.
_HEADS = (-0.5, -0.25, -0.125, 0.125, 0.25, 0.5)


@dataclass(frozen=True, eq=False)
class Case:
    """One result of one op. Probes are rows of numbers on both sides of each branch point."""

    name: str
    formula: str
    inputs: Sequence[str] = ("x",)
    order: int = 2
    data: Sequence[str] = ()
    params: Mapping[str, float] = field(default_factory=dict)
    domains: Mapping[str, Domain] = field(default_factory=dict)
    result: int | None = None
    float32_probes: str = ""
    float64_probes: str = ""
    caveats: Sequence[Caveat] = ()

    def __str__(self) -> str:
        return self.name if self.result is None else f"{self.name}[{self.result}]"


class _Points:
    """A case's test points in one dtype, and what is expected at them."""

    def __init__(self, case: Case, dtype: str) -> None:
        self.case, self.dtype = case, dtype
        variables = tuple(case.inputs), tuple(case.data), case.params
        subject = self.subject = Subject(loads(case.formula), *variables, case.domains, case.order)
        numbers = np.array(getattr(case, f"{dtype}_probes").split(), float).astype(dtype)
        probes = map(tuple, numbers.reshape(-1, len(subject.names)).tolist())
        self.rows: list[Row] = [*rows_for_tests(subject, dtype), *probes]
        truths = list(map(Reference(subject), self.rows))
        self.wrts = subject.partials()
        nan_inputs = Truth(dict.fromkeys(self.wrts, Status.NOT_REAL), {})
        last = self.rows[-1]
        for i, name in enumerate(case.inputs):
            if name not in tested_for_nan(subject.formula):
                self.rows.append((*last[:i], math.nan, *last[i + 1 :]))
                truths.append(nan_inputs)
        self.expected = {wrt: expected(truths, wrt, dtype) for wrt in self.wrts}
        self.columns = list(np.array(self.rows, dtype).T.copy())
        choice = Sampler(subject, dtype, "heads").choice
        heads = [[choice(_HEADS) for _ in self.rows] for _ in range(case.order + 1)]
        self.heads = list(np.array(heads, dtype))
        if is_exact(subject.formula):  # the same partials, reached in the other order
            self.expected |= {wrt[::-1]: self.expected[wrt] for wrt in self.wrts}

    def warned(self, wrt: Wrt) -> Iterator[tuple[Caveat, Array]]:
        points = [dict(zip(self.subject.names, row, strict=True)) for row in self.rows]
        for caveat in self.case.caveats:
            if caveat.dtype == self.dtype and caveat.wrt in (wrt, wrt[::-1]):
                yield caveat, np.array([caveat.covers(point) for point in points])

    def require(self, excess: Array, got: Array, wanted: Array, wrt: Wrt, what: str) -> None:
        for _, covered in self.warned(wrt):
            excess = np.where(covered, 0, excess)
        i = int(excess.argmax())
        names = ", ".join(self.case.inputs[k] for k in wrt)
        point = dict(zip(self.subject.names, self.rows[i], strict=True))
        assert excess[i] <= 1, (
            f"{self.case}, order {len(wrt)} ({names}), {self.dtype}: {what} is {float(got[i])!r}, "
            f"not {float(wanted[i])!r}, at {point}: "
            f"{excess[i]:.3g} times the tolerance, and {(excess > 1).sum()} points fail"
        )

    def hold(self, got: Array, wrt: Wrt, what: str, scale: Any = 1, only: Any = True) -> None:
        """Require `got` to be the partial times `scale`, at the points in `only`."""
        assert (got.dtype.name, got.shape) == (self.dtype, (len(self.rows),)), (
            f"{self.case}: {what}"
        )
        truth = self.expected[wrt]
        with np.errstate(over="ignore"):
            excess = np.where(only, truth.excess(got / scale), 0)
        wanted = np.where(truth.status == Status.KNOWN, truth.exact * scale, np.nan)
        self.require(excess, got, wanted, wrt, what)

    def hold_gradients(self, found: Gradients) -> None:
        for wrt, (gradient, *head_grads) in found.items():
            scale = math.prod(self.heads[: len(wrt)])
            self.hold(gradient, wrt, "the gradient" if wrt else "the value", scale)
            for k, head_grad in enumerate(head_grads):
                what = f"the gradient of head gradient {k + 1}"
                self.hold(head_grad, wrt, what, scale / self.heads[k] * self.heads[-1])

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        count = len(arguments) - len(self.case.params)
        params = dict(zip(self.case.params, arguments[count:], strict=True))
        return function(*arguments[:count], **params)

    def pick(self, results: Any) -> Any:
        return results if self.case.result is None else results[self.case.result]

    def job(self, op: Callable[..., Any]) -> Job:
        def function(*arguments: Any) -> Any:
            return self.pick(self.call(op, *arguments))

        return Job(function, self.columns, len(self.case.inputs), list(self.expected), self.heads)

    def partial(self, op: Any, wrt: Wrt, arguments: Sequence[Any] = ()) -> Array:
        function = op.derivative(*(self.case.inputs[i] for i in wrt))
        result: Array = self.pick(self.call(function, *(arguments or self.columns)))
        return result


_points = functools.lru_cache(maxsize=4)(_Points)


def _op(package: str, case: Case, implementation: str) -> Any:
    if implementation in ("torch", "jax"):
        pytest.importorskip(implementation)
    if implementation not in ("c", "numpy"):
        module = implementation.removesuffix("_ops") + "_ops"
        return getattr(import_module(f"{package}.{module}"), case.name)
    op = getattr(import_module(package), case.name).on_backend(implementation)
    try:
        assert op.backend == implementation
    except Unavailable as reason:
        pytest.skip(f"no native kernels: {reason}")
    return op


def check_every_order(package: str, case: Case, dtype: str, implementation: str) -> None:
    """The value, each gradient and each head gradient's gradient, with no warning on the way."""
    points, op = _points(case, dtype), _op(package, case, implementation)
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        if implementation in RUNNERS:
            points.hold_gradients(RUNNERS[implementation](points.job(op)))
        if implementation not in ("torch", "jax"):
            _check_derivatives(points, op)
        if implementation in ("c", "numpy"):
            _check_chains(points, op)
        if implementation == "c":
            _check_joint_kernels(points, op)
    warned = {str(caveat) for wrt in points.wrts for caveat, _ in points.warned(wrt)}
    if warned:
        pytest.xfail(f"{case} holds except where warned: " + "; ".join(sorted(warned)))


def _check_derivatives(points: _Points, op: Any) -> None:
    """`derivative`, with the params as arrays and then as scalars, which have their own loops."""
    defaults = list(points.case.params.values())
    count = len(points.columns) - len(defaults)
    at_defaults = np.equal(
        np.transpose(points.columns[count:]), np.array(defaults, points.dtype)
    ).all(-1)
    for wrt in points.wrts:
        points.hold(points.partial(op, wrt), wrt, "the derivative")
        if defaults:
            got = points.partial(op, wrt, [*points.columns[:count], *defaults])
            points.hold(got, wrt, "the derivative with scalar params", only=at_defaults)


def _check_chains(points: _Points, op: Any) -> None:
    for i, name in enumerate(points.case.inputs):
        chain = points.call(op.derivatives(name, order=points.case.order), *points.columns)
        for order, results in enumerate(chain):
            points.hold(points.pick(results), (i,) * order, "the one-pass derivative")


def _check_joint_kernels(points: _Points, op: Any) -> None:
    """Those that serve every input at once. A product is given one input's direction at a time."""
    case, (head, along) = points.case, (points.heads[0], points.heads[-1])
    library, prefix = load(op._definition.source), naming.result_prefix(case.result or 0)
    inputs = range(len(case.inputs))

    def run(name: str, heads: int, *arrays: Array) -> Sequence[Array]:
        """Nothing, if an op has no use for the kernel or an earlier release generated it."""
        if not library.has_kernel(prefix + name):
            return ()
        results = library.ufunc(prefix + name, heads)(*arrays, *points.columns)
        return results if isinstance(results, tuple) else (results,)

    for i, got in enumerate(run(naming.VALUE_AND_GRADIENT, 0)):
        points.hold(got, (i - 1,) if i else (), "the value with the gradient")
    for i, got in enumerate(run(naming.GRADIENT, 1, head)):
        points.hold(got, (i,), "the one-pass gradient", head)
    for i in inputs:
        vector = [along * (i == j) for j in inputs]
        for got in run(naming.GRADIENT_PRODUCT, 0, *vector):
            points.hold(got, (i,), "the gradient times a vector", along)
        for j, got in enumerate(run(naming.HESSIAN_PRODUCT, 1, head, *vector)):
            points.hold(got, (i, j), "the Hessian times a vector", head * along)


def _require_agreement(points: _Points, wrt: Wrt, a: Array, b: Array, what: str) -> None:
    """This also covers the far tails, where the reference cannot decide."""
    truth = points.expected[wrt]
    a, b = a.astype(np.float64), b.astype(np.float64)
    loose = 1024 * float(np.finfo(points.dtype).eps) * np.abs(b) * (truth.status == Status.UNKNOWN)
    status = np.where((truth.status <= Status.UNKNOWN) & (a != b), Status.KNOWN, Status.FREE)
    room = np.nan_to_num(loose, posinf=0) + np.minimum(truth.tolerance, 1e307) * 2
    huge = np.abs(truth.exact) + truth.tolerance > float(np.finfo(points.dtype).max) / 4
    excess = Expected(np.where(huge, Status.FREE, status), b, room, points.dtype).excess(a)
    points.require(excess, a, b, wrt, what)


def check_backends_agree(package: str, case: Case, dtype: str) -> None:
    points = _points(case, dtype)
    native, portable = (_op(package, case, backend) for backend in ("c", "numpy"))
    for wrt in points.wrts:
        with np.errstate(all="ignore"):
            pair = points.partial(native, wrt), points.partial(portable, wrt)
            _require_agreement(points, wrt, *pair, "C, beside NumPy,")


def check_gpu(package: str, cases: Sequence[Case], framework: str) -> None:
    """On a GPU, every case meets the measure and agrees with the CPU."""
    check_device(package, cases, framework, gpu_of(framework))


def check_device(package: str, cases: Sequence[Case], framework: str, device: str) -> None:
    for case in cases:
        for dtype in ("float32", "float64"):
            points = _points(case, dtype)
            job = points.job(_op(package, case, framework))
            there, here = (RUNNERS[framework](job, place) for place in (device, "cpu"))
            points.hold_gradients(there)
            for wrt in points.wrts:
                scale = np.float64(1) * math.prod(points.heads[: len(wrt)])
                with np.errstate(all="ignore"):
                    pair = there[wrt][0] / scale, here[wrt][0] / scale
                    _require_agreement(points, wrt, *pair, device)
