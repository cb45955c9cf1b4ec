"""`gen-ops verify` finds the holes that are planted, and no others."""

import html
import re
import shutil

import numpy as np
import pytest
from gen_ops.codegen.commands.project import open_library
from gen_ops.codegen.driver import build_ops
from gen_ops.codegen.holes.hunt import Hunt
from gen_ops.codegen.holes.package import shipped
from gen_ops.codegen.holes.sweep import sweep
from gen_ops.codegen.holes.trial import Trial
from gen_ops.codegen.verify.draw import Draw
from gen_ops.native.compiler import Compiler, Unavailable

OPS = """
[library]
targets = ["engine", "c"]
order = 1
[ops.wave]
expr = "atan(x)"
[ops.scaled]
inputs = ["a"]
data = ["b"]
params = { k = 1.0 }
domain = { k = "(0, inf)" }
expr = "a if b > 0 else k"
[ops.chirp]
expr = "sin(x**2)"
domain = { x = "(1e19, inf)" }
[ops.picked]
data = ["label"]
expr = "max(x) - x[label]"
"""


@pytest.fixture(scope="module")
def sound(tmp_path_factory, gen_ops_command):
    try:
        Compiler.find()
    except Unavailable as reason:
        pytest.skip(str(reason))
    folder = tmp_path_factory.mktemp("verify")
    (folder / "ops.toml").write_text(OPS)
    assert gen_ops_command(folder).returncode == 0
    return folder


@pytest.fixture
def project(sound, tmp_path):
    shutil.copytree(sound, tmp_path, dirs_exist_ok=True)
    return tmp_path


def plant(project, op, condition):
    """Makes the value 0.1% too large where `condition` holds, in the loop over arrays."""
    path = project / f"generated/c/{op}.c"
    loop = re.compile(r"(GEN_OPS_LOOP\(loop_(?:value|chain0),.*?out\[0\]\[i\] = )", re.DOTALL)
    text, count = loop.subn(rf"\1({condition} ? (gen_real)1.001 : 1) * ", path.read_text())
    assert count == 2
    path.write_text(text)


def holes(output):
    found = re.findall(r"^  (\S+) +(float\d\d) +\S+  at (.*?)  HOLE", output, re.MULTILINE)
    return {(label, dtype): where for label, dtype, where in found}


def test_sound_kernels_pass_and_the_report_shows_the_same_figures(run, project):
    result = run("verify", "--quick", "wave", "picked")
    assert (result.exit_code, result.output.splitlines()[-1]) == (0, "2 ops: no holes.")
    lines = re.findall(r"^  (\S+) +float\d\d +([\d.]+)  at (.*)", result.output, re.MULTILINE)
    assert len(lines) >= 6
    assert all(float(size) < 16 for _, size, _ in lines)
    assert run("report", "wave", "picked").exit_code == 0
    page = html.unescape((project / "report.html").read_text(encoding="utf-8"))
    for label, size, where in lines:
        assert f"<th>{label}</th><td>{size}</td><td>{where}</td>" in page


def test_a_hole_in_one_binade_of_both_dtypes_is_found(run, project):
    plant(project, "wave", "in[0][i] <= -0x1p-70 && in[0][i] > -0x1p-69")
    result = run("verify", "--quick", "wave", "--seed", "1")
    found = holes(result.output)
    assert (result.exit_code, set(found)) == (1, {("value", "float32"), ("value", "float64")})
    assert all(2**-70 <= -float(where.split()[-1]) < 2**-69 for where in found.values())


def test_the_sweep_finds_one_wrong_input(project):
    plant(project, "wave", "GEN_OPS_BITS == 32 && in[0][i] == 1.2345f")
    op = build_ops(open_library(project / "ops.toml"))[0]
    hunt = Hunt(Trial(op, 0, shipped(project / "generated", op.spec)))
    one = int(np.float32(1).view(np.uint32))
    with np.errstate(all="ignore"):
        draw = Draw(hunt.trial.subject, "float32", np.random.default_rng(0))
        sweep(hunt, draw, range(one, one + 2**23))
    assert {(e.label, e.dtype, e.where) for e in hunt.findings.holes} == {
        ("value", "float32", "x = 1.2345")
    }


def test_a_hole_far_from_a_params_default_is_found(run, project):
    plant(project, "scaled", "GEN_OPS_BITS == 32 && v_k > 1e9f && v_k < 1e12f && v_b < -1")
    result = run("verify", "--quick", "scaled")
    [(cell, where)] = holes(result.output).items()
    assert (result.exit_code, cell) == (1, ("value", "float32"))
    assert 1e9 < float(where.split()[-1]) < 1e12


def test_the_kernels_are_held_to_the_file_and_not_to_their_own_formula(run, project):
    (project / "ops.toml").write_text(OPS.replace("max(x) -", "1.001*max(x) -"))
    result = run("verify", "--quick", "picked")
    assert result.exit_code == 1
    assert "the package has another formula" in result.stderr
    assert ("d/dx", "float64") in holes(result.output)


def test_a_warned_hole_is_told_apart(run, project):
    result = run("verify", "--quick", "chirp")
    assert (result.exit_code, holes(result.output)) == (1, {})
    assert "hole, as warned: got NaN" in result.output
    assert run("verify", "--quick", "--allow-warned", "chirp").exit_code == 0


def test_bad_input(run, project):
    def refusal(*arguments):
        result = run("verify", *arguments)
        assert result.exit_code == 2
        return result.stderr

    assert "did you mean 'wave'" in refusal("wav")
    assert "No such option" in refusal("--quik")
    assert "real at no point" in refusal("--quick", "log(-1 - abs(x))")
    (project / "ops.toml").write_text(OPS + '[ops.new]\nexpr = "x"')
    assert "it has no op 'new'" in refusal("new")
    shutil.rmtree(project / "generated")
    assert "there is no package yet; run `gen-ops`" in refusal()
