"""The generator trusts each library to stay in `Primitive.error`, and to run steps as written."""

import functools
import math
import operator

import numpy as np
import pytest
from gen_ops.codegen.program import Argument, Constant, Program, Step, Temporary
from gen_ops.codegen.targets.c.maths import maths_header
from gen_ops.symbolic.balls import FUNCTIONS, ball, precision
from gen_ops.symbolic.evaluate import expanded, numpy_function
from gen_ops.symbolic.expr import FALSE, call, dumps, number, variable
from gen_ops.symbolic.incomplete_gamma import _INCOMPLETE
from gen_ops.symbolic.primitives import PRIMITIVES

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
COUNT = 320
HEADER = maths_header().encode()
# Every primitive by itself, and polygamma at several orders. See also test_special_functions.py.
CASES = [(name, ()) for name in PRIMITIVES if name not in ("polygamma", *_INCOMPLETE)]
CASES += [("polygamma", (order,)) for order in (1.0, 2.0, 5.0)]
# Where the libraries are known to slip, besides the ends of the range.
TRAPS = [9.2223, 26.545, -0.4129, 19.92, 1.4944, 0.9999999, -9.9547, -1e15, 1e-20, 2e21]
# These may add what one rounding of their argument would: no library does better on all of them.
CONDITIONED = {"cbrt", "cosh", "digamma", "erfc", "erfcx", "erfinv", "exp", "exp2", "expm1"}
CONDITIONED |= {"gamma", "lgamma", "mod", "polygamma", "sinh", "sqrt", "i0", "i1", "lbeta"}


def sample(dtype, rng):
    largest = float(np.finfo(dtype).max)
    top, part = math.log10(largest) - 1, COUNT // 5
    sizes = [
        rng.uniform(0, 1, part),
        rng.uniform(0, 30, part),
        10 ** rng.uniform(-4, 3, part),
        10 ** rng.uniform(-top, top, part),
        1 + rng.choice([-1, 1], part) * 10 ** rng.uniform(-7, 0, part),
    ]
    values = np.concatenate(sizes) * rng.choice([-1, 1], COUNT)
    edges = [*TRAPS, math.log(largest) + 0.5, 3 - math.log(largest), 0.9 * largest, -0.9 * largest]
    values[: len(edges)] = edges
    return rng.permutation(values).astype(dtype)


@functools.cache
def reference(name, fixed, dtype):
    """The arguments, and for each row its exact result and its error budget, or None."""
    rng, primitive, info = np.random.default_rng(0), PRIMITIVES[name], np.finfo(dtype)
    arrays = [sample(dtype, rng) for _ in range(primitive.arity - len(fixed))]
    if name == "mod":  # past a quotient that overflows, a remainder means nothing
        arrays = [np.clip(abs(a), 1e-15, 1e15) * np.sign(a) for a in arrays]
    if primitive.expansion and primitive.arity == 2:  # they take no negative number
        arrays = [np.clip(abs(a), 1e-15, 1e15) for a in arrays]
    rows = []
    with precision(1300 if name in ("sin", "cos", "tan", "rint") else 250):
        for row in zip(*arrays, strict=True):
            *others, last = map(ball, [*fixed, *map(float, row)])
            exact = FUNCTIONS[name](*others, last)
            scale = abs(exact)
            if name in CONDITIONED:
                scale += abs(FUNCTIONS[name](*others, last * (1 + ball(2) ** -80)) - exact) * 2**80
            if name == "lbeta":  # which is the same with its arguments swapped
                scale += (
                    abs(FUNCTIONS[name](last, others[0] * (1 + ball(2) ** -80)) - exact) * 2**80
                )
            budget = primitive.error * float(info.eps) * scale + float(info.tiny)
            rows.append((exact, budget) if abs(exact) < float(info.max) else None)
    return arrays, rows


def evaluate(library, function, arguments):
    if library == "numpy":
        with np.errstate(all="ignore"):
            return function(arguments)
    if library == "jax":
        jax = pytest.importorskip("jax")
        with jax.enable_x64(True):
            return jax.jit(function)(arguments)
    torch = pytest.importorskip("torch")
    function = torch.compile(function, fullgraph=True) if library == "inductor" else function
    return function([[torch.from_numpy(array) for array in arrays] for arrays in arguments])


def in_triton(name, *arguments):
    """One step as a kernel of its own, on a GPU if there is one."""
    torch, kernels = pytest.importorskip("torch"), pytest.importorskip("gen_ops.gpu").Kernels
    fixed = list(filter(np.isscalar, arguments))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    xs = [torch.as_tensor(x, device=device) for x in arguments[len(fixed) :]]
    step = call(name, *map(number, fixed), *(variable(f"x{k}") for k in range(len(xs))))
    steps = dumps(call("list", *[call("partial", FALSE, *[expanded(step)] * 2)] * 2))
    table = f'[f]\nvariables = {len(xs)}\nkernels = ["value"]\nsteps = "{steps}"'
    y, op = torch.empty_like(xs[0]), kernels("f", table.encode(), HEADER)
    op.elementwise(((("value", ()),),), xs, [y], y.dtype, y.shape)(xs, [y], None)
    return y.cpu()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_triton_has_the_special_values_of_numpy(dtype):
    values = np.array([0.0, -0.0, 1, -1, 2, -2, 0.5, 5, np.inf, -np.inf, np.nan], dtype)
    for name, primitive in PRIMITIVES.items():
        if primitive.numpy and name not in ("polygamma", *_INCOMPLETE):
            arrays = [x.ravel() for x in np.meshgrid(*[values] * primitive.arity)]
            with np.errstate(all="ignore"):
                right, found = numpy_function(name)(*arrays), in_triton(name, *arrays).numpy()
            np.testing.assert_allclose(found, right, 8 * np.finfo(dtype).eps, err_msg=name)
            if name not in ("sign", "max", "min", "erfinv"):
                assert (np.signbit(found) == np.signbit(right))[right == 0].all(), name


@pytest.mark.parametrize("library", ["numpy", "torch", "inductor", "jax", "triton"])
def test_every_primitive_is_within_its_error(library, by_hand):
    target = "torch" if library in ("inductor", "triton") else library
    pytest.importorskip(target)
    spellings = {op: getattr(operator, op) for op in ("add", "sub", "mul", "neg")}
    spellings |= {"div": operator.truediv, **by_hand(target)._SPELLINGS}
    if library == "triton":
        spellings = {name: functools.partial(in_triton, name) for name in PRIMITIVES}
    # Inductor is slow, and these are made of the others.
    cases = [(n, f) for n, f in CASES if library != "inductor" or (PRIMITIVES[n].numpy and not f)]
    cells = [(name, fixed, dtype) for name, fixed in cases for dtype in ("float32", "float64")]

    def every_cell(arguments):
        return [spellings[c[0]](*c[1], *a) for c, a in zip(cells, arguments, strict=True)]

    results = evaluate(library, every_cell, [reference(*cell)[0] for cell in cells])
    failures = []
    for cell, result in zip(cells, map(np.asarray, results), strict=True):
        arrays, rows = reference(*cell)
        assert result.dtype == cell[2], cell
        assert sum(row is not None for row in rows) > COUNT / 8, cell
        with precision(1300):
            failures += [
                (*cell, *(array[i] for array in arrays), result[i])
                for i, row in enumerate(rows)
                if row and not abs(float(result[i]) - row[0]) <= row[1]
            ]
    assert not failures


A, B, C, T0, T1 = *map(Argument, range(3)), Temporary(0), Temporary(1)
# A program, and float32 arguments at which the form that a compiler prefers goes wrong.
FRAGILE = {
    "a/b/c": ([("div", A, B), ("div", T0, C)], (1e30, 1e30, 1e30)),
    "a/(b/c)": ([("div", B, C), ("div", A, T0)], (1e30, 1e30, 1e30)),
    "2e-9/a": ([("div", Constant(2e-9), A)], (3e-39 * 4, 0, 0)),
    "exp(a)*exp(b)": ([("exp", A), ("exp", B), ("mul", T0, T1)], (80, 3.5e-6, 0)),
    "a/exp(b)": ([("exp", B), ("div", A, T0)], (1e30, 88, 0)),
    "log(exp(a))": ([("exp", A), ("log", T0)], (1e-10, 0, 0)),
    "(a+k)-k": ([("add", A, Constant(2.0**23)), ("sub", T0, Constant(2.0**23))], (2.75, 0, 0)),
    "(a-b)+k": ([("sub", A, B), ("add", T0, Constant(1e-9))], (1, 1, 0)),
    "a*k*k": ([("mul", A, Constant(1e30)), ("mul", T0, Constant(1e30))], (1e-30, 0, 0)),
    "(a*k)*(b*k)": (
        [("mul", A, Constant(1e-30)), ("mul", B, Constant(1e-30)), ("mul", T0, T1)],
        (1e30, 1e30, 0),
    ),
}


@pytest.mark.parametrize(("dtype", "last"), [("float32", 9.1), ("float64", 26.1)])
@pytest.mark.parametrize("library", ["numpy", "jax"])
def test_the_tail_of_erfc_does_not_magnify_a_rounding(library, dtype, last, by_hand):
    pytest.importorskip(library)
    x = np.append(np.linspace(3.1, last, 50), [-np.inf, np.inf, np.nan]).astype(dtype)
    found = evaluate(library, by_hand(library)._SPELLINGS["erfc"], x)
    np.testing.assert_allclose(found, list(map(math.erfc, x)), rtol=6 * np.finfo(dtype).eps)


@pytest.mark.parametrize("form", FRAGILE)
def test_xla_runs_a_program_as_written(form, by_hand):
    jax = pytest.importorskip("jax")
    steps, point = FRAGILE[form]
    program = Program(tuple(Step(s[0], s[1:]) for s in steps), (Temporary(len(steps) - 1),))
    a, b, c = (np.full(4, value, "float32") for value in point)
    expected = by_hand("numpy", value=program).f(a, b, c)
    f = by_hand("jax", value=program).f
    np.testing.assert_allclose(jax.jit(f)(a, b, c), expected, rtol=5e-7)
    if form != "a/exp(b)":  # XLA divides by a constant through its reciprocal, here subnormal
        np.testing.assert_allclose(jax.jit(lambda a: f(a, b, c))(a), expected, rtol=5e-7)


def test_inductor_runs_a_program_as_written(by_hand):
    pytest.importorskip("torch")
    kernels, arguments, expected = [], [], []
    for steps, point in FRAGILE.values():
        program = Program(tuple(Step(s[0], s[1:]) for s in steps), (Temporary(len(steps) - 1),))
        arguments.append([np.full(32, value, "float32") for value in point])
        expected.append(by_hand("numpy", value=program).f(*arguments[-1]))
        kernels.append(by_hand("torch", value=program).f)

    def every_form(arguments):
        return [kernel(*arrays) for kernel, arrays in zip(kernels, arguments, strict=True)]

    results = evaluate("inductor", every_form, arguments)
    np.testing.assert_allclose(np.stack(results), expected, rtol=5e-7)
