"""The generated C as other compilers see it."""

import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gen_ops import native, ops
from gen_ops.codegen.graph.machine import RARELY
from gen_ops.codegen.schedule.lower import lower
from gen_ops.codegen.targets.c.narrowing import narrow_forms
from gen_ops.codegen.targets.c.spelling import identifier
from gen_ops.native.compiler import Compiler, machine
from gen_ops.symbolic.expr import INF, NAN, call, number, select, variable

STRICT = "-Wall -Wextra -pedantic -Werror"
HOSTILE_DOC = 'Ends */ here /* "or" ??/\nnot \\\n*\\\n/ at\0all\u202e, \u03c3 */*/ ???/\n#error'
NAMES = ("int", "t0", "out", "i", "NAN", "\u03c3", "_U0003C3", "a")
x, y, k = map(variable, "xyk")


def vectorised(source, compiler=None):
    """For each loop of the file and dtype, whether the compiler reports it as vectorised."""
    command = (compiler or Compiler.find()).command()
    clang = "clang" in subprocess.check_output([command[0], "--version"], text=True)
    record = source.with_suffix(".record")
    record.unlink(missing_ok=True)
    report = (
        [f"-foptimization-record-file={record}", "-foptimization-record-passes=loop-vectorize"]
        if clang
        else [f"-fdump-tree-vect-optimized={record}"]
    )
    assembly = subprocess.check_output([*command, *report, "-S", source, "-o", "-"], text=True)
    said = r"Name: +Vectorized\n(?:(?!---).*\n)*?Function: +loop_(\w+)"
    if not clang:
        said = r";; Function loop_(\w+) .*\n(?:(?!;; Function).*\n)*?.*loop vectorized"
    found = re.findall(said, record.read_text())
    return {name: name in found for name in re.findall(r"^loop_(\w+):", assembly, re.M)}


@pytest.fixture(scope="module")
def every_kind_of_loop(write_c, primitive_calls):
    low, odd = call("lt", x, k), call("not", call("eq", k, 2))
    either = call("or", call("and", low, odd), call("ne", y, y))
    branches = select(either, call("exp", x * k), select(odd, y, call("log1p", x / k)))
    extra = {
        "branches": branches,
        "rare": select(call(RARELY, either), 0, call("sin", y)),
        "hoisted": x * call("lgamma", k),
        "chain0": (branches, x * y),
        "scalar": call("exp", x),
    }
    source = write_c(primitive_calls | extra, params=("k",))
    # A loop that calls the C library, to show that the compiler's report can say no.
    call_of_c = "GEN_PICK(1, 0) ? tgammaf(v_x) : gen_exp(v_x)"
    head, name, tail = source.read_text().partition("LOOP(loop_scalar,")
    source.write_text(head + name + re.sub(r"GEN_T\(\w+\)\(.*?\)", call_of_c, tail, count=1))
    return source


@pytest.mark.parametrize("flags", ["", " -march=haswell"])
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_the_compiler_reports_the_loops_vectorised(
    every_kind_of_loop, use_toolchain, monkeypatch, compiler, flags
):
    use_toolchain(compiler + flags, monkeypatch)
    loops = vectorised(every_kind_of_loop)
    assert loops["exp_f32"]
    assert [name for name, ok in loops.items() if not ok] == ["scalar_f32"]


def test_the_loops_vectorise_for_neon(every_kind_of_loop):
    if not (gcc := shutil.which("aarch64-linux-gnu-gcc")):
        pytest.skip("needs gcc-aarch64-linux-gnu")
    loops = vectorised(every_kind_of_loop, Compiler.at((gcc,), "armv8-a"))
    assert [name for name, ok in loops.items() if not ok] == ["scalar_f32"]


def test_a_generated_op_runs_in_vectorised_c(generate, monkeypatch):
    monkeypatch.delenv("GEN_OPS_BACKEND", raising=False)
    package = generate('[ops.sigmoid]\nexpr = "1 / (1 + exp(-x))"')
    assert package.sigmoid.backend == "c"
    loops = vectorised(Path(package.__file__).parent / "c" / "sigmoid.c")
    assert "d0_f32" in loops and all(loops.values())


@pytest.mark.parametrize("expr", ["sum(x**p)", "sum(cos(p*x))", "sum(lgamma(x)*mod(x, p))"])
def test_the_passes_of_an_ordinary_row_vectorise(generate, expr):
    if not (gcc := shutil.which("gcc")) or machine() != "x86_64":
        pytest.skip("needs gcc for x86")
    package = generate(f'[ops.f]\norder = 1\nparams = {{ p = 1.5 }}\nexpr = "{expr}"')
    source = Path(package.__file__).parent / "c" / "f.c"
    command = [*Compiler.at((gcc,), "x86-64-v3").command(), "-fopt-info-vec-optimized", "-S"]
    report = subprocess.run([*command, source, "-o", "-"], capture_output=True, text=True).stderr
    done = {int(line) for line in re.findall(r"f\.c:(\d+):.*loop vectorized", report)}
    text = source.read_text()
    ordinary = re.finditer(r"bool GEN_T\(usual_.*?\n}", text, re.S)
    starts = [f.start() + m.start() for f in ordinary for m in re.finditer("_ELEMENT {", f[0])]
    assert starts and {text.count("\n", 0, start) + 1 for start in starts} <= done


@pytest.fixture(scope="module")
def awkward(write_c):
    total = sum(variable(name) * 2**i for i, name in enumerate(NAMES))
    return write_c({"value": total}, inputs=NAMES, name="math", doc=HOSTILE_DOC)


@pytest.mark.parametrize(
    ("command", "suffix"),
    [
        (f"gcc -std=c99 {STRICT}", "c"),
        (f"clang -std=c99 {STRICT}", "c"),
        (f"g++ -std=c++17 {STRICT}", "cpp"),
        (f"clang++ -std=c++17 {STRICT}", "cpp"),
        ("nvcc -Werror all-warnings", "cu"),
    ],
)
def test_headers_compile_alone(
    primitives_file, primitive_calls, awkward, tmp_path, command, suffix
):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"{command.split()[0]} is not installed")
    # A function each: nvcc takes ten times as long over one that holds every call.
    calls = [
        "__global__ " * (suffix == "cu")
        + f"void use_{name}_{dtype}({real} *out) {{ *out += primitives_{name}_{dtype}(*out, 2); }}"
        for name in primitive_calls
        for dtype, real in (("f32", "float"), ("f64", "double"))
    ]
    headers = [f'#include "{path.with_suffix(".h")}"' for path in (primitives_file, awkward)]
    user = tmp_path / f"user.{suffix}"
    user.write_text("\n".join([*headers, *calls, ""]))
    run = subprocess.run(
        [*command.split(), "-c", user], cwd=tmp_path, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr


def test_users_names_and_text_stay_theirs(awkward):
    assert native.load(awkward).ufunc("value")(*np.eye(8)).tolist() == [2**i for i in range(8)]
    assert 'Ends * / here / * "or"' in awkward.with_suffix(".h").read_text(encoding="utf-8")
    assert len(set(map(identifier, NAMES))) == len(NAMES)


def test_an_op_may_have_a_non_ascii_name(write_c):
    assert native.load(write_c({"value": x - y}, name="\u03c3")).ufunc("value")(3.0, 1.0) == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_constants_are_rounded_once_to_the_dtype(write_c, dtype):
    values = [0.30000000000000004, -1e300, 1e-300, 1e-45, 1e22, -2.0]
    constants = [*map(number, values), -INF, NAN]
    ufunc = native.load(write_c({"chain0": tuple(x - c for c in constants)})).ufunc("chain0")
    with np.errstate(all="ignore"):
        wanted = -np.array([*values, -np.inf, np.nan]).astype(dtype)
    np.testing.assert_array_equal(ufunc(dtype(0), dtype(0)), wanted)


def test_only_polynomials_are_fused(write_c):
    source = write_c({"horner": (x + 2) * x + 3, "line": x * number(1 / 6) + number(0.5)})
    assert source.with_suffix(".h").read_text().count("gen_fma") == 1
    library = native.load(source)
    assert library.ufunc("horner")(2.0, 0) == 11
    assert library.ufunc("line")(-3.0, 0) == 0


@pytest.mark.parametrize(
    ("argument", "narrow"),
    [
        (-(x * x), True),
        (select(call("lt", x, 0), 2 * x, -(2 * x)), True),
        (select(call("le", 0, x - y), -(x - y), x - y), True),
        (select(call("lt", x - y, 0), x - y, y - x), True),
        (select(call("lt", x - y, 0), y - x, x - y), False),
        (select(call("le", 0, x), x, -x), False),
        (select(call("lt", x, 64), x, -x), False),
        (select(call("lt", x, 0), x, -y), False),
        (-(x * y), False),
    ],
)
def test_cheaper_forms_need_a_proof_of_their_range(argument, narrow):
    program = lower([call("log1p", call("exp", argument))], "xy")
    forms = ["exp_negative", "log1p_unit"] if narrow else ["log1p_positive"]
    assert list(narrow_forms(program).values()) == forms


def test_a_loop_with_several_results_computes_their_exponential_once(tmp_path):
    """Counted in the optimised code, by the shift that makes an exponential's power of two."""
    source, dump = Path(ops.__file__).parent / "c" / "tanh.c", tmp_path / "dump"
    command = Compiler.find().command()
    if "clang" in subprocess.check_output([command[0], "--version"], text=True):
        pytest.skip("it reads a dump of gcc's")
    flags = [f"-fdump-tree-optimized={dump}", "-S", "-o", tmp_path / "out.s"]
    subprocess.check_call([*command, *flags, source])
    bodies = dict(re.findall(r";; Function (\w+) (.*?)\n}\n", dump.read_text(), re.S))
    both, one = (bodies[f"loop_{k}_f32"].count("<< 23") for k in ("value_and_gradient", "value"))
    assert both == one > 0


@pytest.mark.parametrize(
    ("processor", "bits", "vectors"),
    [("haswell", 32, 4), ("skylake-avx512", 32, 2), ("skylake-avx512", 64, 4)],
)
def test_a_row_takes_vectors_through_an_exponential_together(processor, bits, vectors, tmp_path):
    source, dump = Path(ops.__file__).parent / "c" / "softmax.c", tmp_path / "dump"
    command = Compiler.find().command()
    version = subprocess.check_output([command[0], "--version"], text=True)
    if "clang" in version or platform.machine() != "x86_64":
        pytest.skip("it reads a dump of gcc's, for x86")
    flags = [f"-march={processor}", f"-fdump-tree-optimized={dump}", "-S", "-o", tmp_path / "out.s"]
    subprocess.check_call([*command, *flags, source])
    [body] = re.findall(rf";; Function row_value_f{bits} (.*?)\n}}\n", dump.read_text(), re.S)
    assert re.search(rf"(\n.*vect.* << (23|52);){{{vectors}}}", body)
