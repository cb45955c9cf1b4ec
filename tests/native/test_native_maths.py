"""Every primitive of the maths header, held to `Primitive.error` against ball arithmetic."""

import functools
import itertools
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from flint import arb, ctx
from gen_ops import native
from gen_ops.native import runtime
from gen_ops.native.compiler import Compiler, Sources
from gen_ops.symbolic.balls import smooth_value
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.expr import variable
from gen_ops.symbolic.primitives import PRIMITIVES

# The third has no fused multiply-add.
TOOLCHAINS = ["cc", "clang -march=haswell", "gcc -march=x86-64", "Arm"]
DTYPES = [np.float32, np.float64]
POINTS = 150  # of each kind
# Left of 0 these have roots where two terms of up to this size cancel.
CANCELLING = {"digamma": 20.0, "polygamma_2": 20.0}


@pytest.fixture(scope="module", params=TOOLCHAINS)
def library(request, primitives_file, use_toolchain):
    if request.param == "Arm":
        with on_arm(primitives_file) as process:
            yield SimpleNamespace(ufunc=lambda name: functools.partial(ask, process, name))
        return
    with pytest.MonkeyPatch.context() as monkeypatch:
        use_toolchain(request.param, monkeypatch)
        loaded = native.load(primitives_file)
    yield loaded


def on_arm(source):
    """A process under QEMU, with the run time and the file's kernels."""
    gcc, qemu = map(shutil.which, ("aarch64-linux-gnu-gcc", "qemu-aarch64"))
    if not (gcc and qemu):
        pytest.skip("needs gcc-aarch64-linux-gnu and qemu-user")
    compiler, kernels = Compiler.at((gcc,), "armv8-a"), source.with_name("arm.so")
    compiler.compile(Sources.read(source), ["-DGEN_OPS_WITHOUT_CHAINS"], kernels)
    files, server = (
        [Path(__file__).with_name("emulated.c"), *runtime.sources().paths],
        kernels.with_suffix(""),
    )
    flags = ["-pthread", f"-I{runtime.SOURCES}", "-o", server, "-lm"]
    subprocess.run([*compiler.command(), *files, *flags], check=True)
    command = [qemu, "-L", "/usr/aarch64-linux-gnu", server, kernels]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def ask(process, name, x, y):
    x, y = np.broadcast_arrays(x, y)
    head = f"gen_ops_v2_{name} {x.itemsize // 8} {x.size}\n"
    process.stdin.write(head.encode() + x.tobytes() + y.tobytes())
    process.stdin.flush()
    return np.frombuffer(process.stdout.read(x.nbytes), x.dtype).reshape(x.shape)


def spread(rng, dtype):
    info = np.finfo(dtype)
    lowest, highest = np.log(float(info.smallest_subnormal)), np.log(float(info.max))
    uniform = functools.partial(rng.uniform, size=POINTS)
    sizes = [
        np.exp(uniform(lowest, highest)),
        np.exp(uniform(-20, 30)),
        *(uniform(0, top) for top in (1, 3, 10, 30, 1 - lowest)),
        rng.choice([highest, -lowest], POINTS) + uniform(-1, 1),
        1 + uniform(-1, 1) * np.exp(uniform(np.log(info.eps), 0)),
        np.round(np.exp(uniform(0, 12))) * np.pi / 2,
    ]
    return (np.concatenate(sizes) * rng.choice([-1, 1], len(sizes) * POINTS)).astype(dtype)


@functools.cache
def reference(expr, dtype):
    """Arguments, and the exact results as balls."""
    rng = np.random.default_rng(0)
    x, y = spread(rng, dtype), rng.permutation(spread(rng, dtype))
    if expr.op == "pow":  # most pairs would overflow, so aim half of them at the finite range
        with np.errstate(all="ignore"):
            y[::2] = (
                rng.uniform(-1, 1, y[::2].size) * np.log(np.finfo(dtype).max) / np.log(abs(x[::2]))
            )
        y[::4] = np.rint(y[::4])
    with ctx.workprec(2400 if expr.op == "mod" else 200):
        points = (
            {variable("x"): arb(float(a)), variable("y"): arb(float(b))}
            for a, b in zip(x, y, strict=True)
        )
        return x, y, [smooth_value(expr, point) for point in points]


def error_in_eps(value, exact, smallest, info):
    """Relative to `exact` or `smallest`, whichever is larger. NaN if the reference is unsure."""
    size = max(abs(exact.mid()), arb(smallest))
    if not exact.is_finite() or exact.rad() > size * 1e-20:
        return np.nan
    if exact.contains(value) or (
        np.isinf(value) and exact * (1 if value > 0 else -1) > info.max.item()
    ):
        return 0
    return (
        float(abs(value - exact.mid()) / size) / info.eps.item() if np.isfinite(value) else np.inf
    )


@pytest.mark.parametrize("dtype", DTYPES)
def test_error_stays_within_each_primitives_budget(library, primitive_calls, dtype):
    info, failures = np.finfo(dtype), {}
    for name, expr in primitive_calls.items():
        x, y, exact = reference(expr, dtype)
        got = library.ufunc(name)(x, y).tolist()
        smallest = np.where(x < 0, CANCELLING.get(name, info.tiny), info.tiny).tolist()
        errors = [error_in_eps(*point, info) for point in zip(got, exact, smallest, strict=True)]
        assert np.mean(~np.isnan(errors)) > 0.25, name
        worst = np.nanargmax(errors)
        if errors[worst] > PRIMITIVES[expr.op].error:
            failures[name] = f"{errors[worst]:.2f} eps at {x[worst]!r}, {y[worst]!r}"
    assert not failures


@pytest.mark.parametrize("dtype", DTYPES)
def test_edges_are_numpys(library, primitive_calls, dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 2.5, 3, 1e30, info.max, np.inf]
    edges = np.array([*sizes, *(-dtype(size) for size in sizes), np.nan], dtype)
    x, y = np.array(list(itertools.product(edges, edges))).T.copy()
    failures = {}
    for name, expr in primitive_calls.items():
        keep = np.ones(x.shape, bool)
        if expr.op in ("polygamma", "gamma", "lgamma"):  # SciPy is slow or inexact out there
            keep = ~((x < -1e9) | ((x != 0) & (abs(x) < info.tiny)))
        a, b = x[keep], y[keep]
        got, wanted = library.ufunc(name)(a, b), evaluate(expr, {"x": a, "y": b})
        with np.errstate(all="ignore"):
            right = np.isclose(got, wanted, rtol=1e-5, atol=info.tiny, equal_nan=True)
        # NumPy's choice between 0 and -0 varies by processor, and SciPy's erfinv drops the sign.
        if expr.op not in ("min", "max", "erfinv"):
            right &= (np.signbit(got) == np.signbit(wanted)) | np.isnan(wanted)
        if not right.all():
            failures[name] = [values[~right][0] for values in (a, b, got, wanted)]
    assert not failures


@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_results_are_exact(library, dtype):
    def check(name, x, wanted, y=0):
        np.testing.assert_array_equal(library.ufunc(name)(dtype(x), dtype(y)), wanted, name)

    for name in ("exp", "exp_negative", "cos", "cosh", "erfc", "erfcx"):
        check(name, 0, 1)
    for name in ("log", "acos", "acosh", "lgamma"):
        check(name, 1, 0)
    exponents = np.arange(-149, 128)
    check("exp2", exponents, 2.0**exponents)
    check("log2", 2.0**exponents, exponents)
    check("log10", 10 ** np.arange(11), np.arange(11))
    whole = np.arange(-255, 256)
    check("cbrt", whole**3, whole)
    check("hypot", 3 * whole, 5 * abs(whole), y=4 * whole)
    check("gamma", [1, 2, 3, 4, 5], [1, 1, 2, 6, 24])
    for power in range(7):
        check("pow", whole % 31 - 15, (whole % 31 - 15) ** power, y=power)
    check("pow", whole**2, abs(whole), y=0.5)
    check("pow", 10, 10 ** np.arange(11), y=np.arange(11))


@pytest.mark.parametrize("dtype", DTYPES)
def test_mod_is_numpys_to_the_bit_beside_whole_quotients(library, dtype):
    rng = np.random.default_rng(0)
    b = (rng.normal(size=3000) * np.exp(rng.uniform(-20, 20, 3000))).astype(dtype)
    a = (b * np.rint(rng.normal(size=3000) * np.exp(rng.uniform(0, 40, 3000)))).astype(dtype)
    assert library.ufunc("mod")(a, b).tobytes() == np.mod(a, b).tobytes()
