"""Which compiler is found, which flags it may have, and the systems that it builds for."""

import os
import shutil
import subprocess
import sys
from importlib.resources import files

import pytest
from gen_ops import native
from gen_ops.native import compiler, runtime

STANDARD = files("gen_ops.ops") / "c"
SUBNORMALS = """
import warnings
from gen_ops import ops
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    print(ops.square.backend, ops.square(3.0), eval("5e-324 * 2") > 0, *(w.message for w in caught))
"""


def in_a_new_process(**environment):
    inherited = {k: v for k, v in os.environ.items() if k not in ("CC", "GEN_OPS_BACKEND")}
    command = [sys.executable, "-c", SUBNORMALS]
    return subprocess.check_output(command, env=inherited | environment, text=True)


@pytest.mark.parametrize(
    "flag", ["-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-ffp-contract=fast"]
)
@pytest.mark.parametrize(("variable", "before"), [("GEN_OPS_CFLAGS", "-g"), ("CC", "cc")])
def test_a_harmful_flag_is_refused(flag, variable, before, monkeypatch):
    monkeypatch.setenv(variable, f"{before} {flag}")
    with pytest.raises(native.Unavailable, match=f"{flag} is refused"):
        compiler.Compiler.find()


def test_their_opposites_are_not(monkeypatch):
    monkeypatch.setenv("GEN_OPS_CFLAGS", "-fno-fast-math -fno-finite-math-only -ffp-contract=off")
    assert compiler.Compiler.find().flags[-3] == "-fno-fast-math"


@pytest.mark.parametrize("way", ["flag", "file", "wrapper"])
def test_fast_math_never_reaches_the_process(way, tmp_path):
    (tmp_path / "flags").write_text("-funsafe-math-optimizations")
    (tmp_path / "wrapper").write_text('#!/bin/sh\nexec cc "$@" -ffast-math\n')
    (tmp_path / "wrapper").chmod(0o755)
    settings = {
        "flag": {"GEN_OPS_CFLAGS": "-ffast-math"},
        "file": {"GEN_OPS_CFLAGS": f"@{tmp_path / 'flags'}"},
        "wrapper": {"CC": str(tmp_path / "wrapper")},
    }
    output = in_a_new_process(**settings[way], GEN_OPS_CACHE_DIR=str(tmp_path))
    assert output.startswith("numpy 9.0 True")
    assert "is refused" in output
    assert not list(tmp_path.rglob("*.so"))


@pytest.mark.parametrize("program", ["gcc", "clang"])
def test_the_c_has_no_warnings(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    ops = [STANDARD / f"{name}.c" for name in ("focal", "power", "swiglu", "layer_norm")]
    flags = ["-std=gnu11", "-fopenmp-simd", "-Wall", "-Werror", "-fsyntax-only"]
    subprocess.run([program, *flags, *runtime.sources().paths, *ops], check=True)


def test_zig_serves_where_there_is_no_other_compiler(tmp_path):
    pytest.importorskip("ziglang")
    assert in_a_new_process(PATH=str(tmp_path)) == "c 9.0 True\n"


@pytest.mark.parametrize("target", ["aarch64-macos", "x86_64-windows-gnu"])
def test_the_c_compiles_for_other_systems(target, tmp_path):
    pytest.importorskip("ziglang")
    ops = [STANDARD / f"{name}.c" for name in ("gammaln", "softmax")]
    command = [*compiler.zig(), "-target", target, "-std=gnu11", "-O0", "-fno-sanitize=all", "-c"]
    environment = os.environ | {"ZIG_GLOBAL_CACHE_DIR": str(tmp_path)}
    for source in (*runtime.sources().paths, *ops):
        subprocess.run([*command, source, "-o", tmp_path / "out.o"], check=True, env=environment)
