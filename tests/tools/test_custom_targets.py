import re
import runpy
import shutil
import subprocess
from pathlib import Path

import mpmath
import numpy as np
import pytest
from gen_ops.codegen.custom.spellings import SPELLINGS, spell
from gen_ops.symbolic.expr import CONDITIONS
from gen_ops.symbolic.primitives import PRIMITIVES

ROOT = Path(__file__).parents[2]
STAMP = "# {{ banner }}\n"
CUBE = '[ops.cube]\nexpr = "x**3"\n'
NAMES = STAMP + "{% for op in ops %}{{ op.name }}\n{% endfor %}"
IN_NUMPY = """# {{ banner }}
import numpy as np
{% for kernel in op.row_kernels or op.results[0].partials %}
{% set code = kernel.code("float32", spellings.numpy.float32) %}
def {{ kernel.name }}({{ kernel.arguments | join(", ") }}):
{% for step in code.steps %}
    {{ step.name }} = {{ step.value }}
{% endfor %}
    return {{ code.result }}
{% endfor %}
"""


@pytest.fixture
def project(tmp_path):
    def project(templates, ops=CUBE, targets="[]"):
        library = f'[library]\ntemplates = "mine"\ntargets = {targets}\n'
        (tmp_path / "ops.toml").write_text(library + ops, encoding="utf-8")
        for name, text in templates.items():
            (tmp_path / "mine" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "mine" / name).write_bytes(text.encode())
        return tmp_path / "generated"

    return project


def test_files_follow_their_templates(run, project, tmp_path):
    package = project(
        {
            "names.txt.j2": "\ufeff" + NAMES.replace("\n", "\r\n"),
            "each/{op}.c.j2": STAMP + '{% include "_part.j2" %}',
            "_part.j2": "not C: {{ op.results[0].partial(0).formula }}",
            "README.md": "not a template",
        }
    )
    assert (run().exit_code, run().stderr) == (0, "")
    assert (package / "names.txt").read_bytes().endswith(b"gen-ops.\ncube\n")
    assert (package / "each" / "cube.c").read_text().endswith("not C: 3*x**2")
    assert run("--check").exit_code == 0

    project({"names.txt.j2": NAMES + "more"})
    (tmp_path / "mine" / "each" / "{op}.c.j2").unlink()
    drift = run("--check")
    assert drift.exit_code == 1
    assert re.search(r"stale: .*names.txt", drift.output)
    assert re.search(r"orphaned: .*cube.c", drift.output)
    assert "another version" not in drift.output
    assert run().exit_code == 0
    assert not (package / "each").exists()


def test_the_numpy_spelling_runs(run, project):
    ops = """
[ops.softplus]
inputs = ["np"]
expr = "log(1 + exp(np))"
[ops.lse]
expr = "log(sum(exp(x)))"
"""
    package = project({"{op}.py.j2": IN_NUMPY}, ops)
    assert run().exit_code == 0
    softplus, lse = (runpy.run_path(package / f"{name}.py") for name in ("softplus", "lse"))
    x = np.array([-50, 0, 200], np.float32)
    with np.errstate(all="ignore"):
        value, slope = softplus["value"](x), softplus["d0"](x)
        shares = lse["backward1"](np.float32(3), x + 1000, np.float32(2))
    assert value.dtype == slope.dtype == np.float32
    np.testing.assert_allclose(value, np.logaddexp(0, x), 1e-5)
    np.testing.assert_allclose(slope, [np.exp(-50), 0.5, 1], 1e-5)
    np.testing.assert_allclose(shares, [0, 0, 2])


def test_a_spelling_of_ones_own(run, project):
    lisp = """{% set lisp = {"mul": "(* {0} {1})", "constant": "{0}d0"} %}
{{ ops[0].results[0].partial().code("float64", lisp).steps[0].value }}"""
    package = project({"a.j2": STAMP + lisp}, '[ops.f]\nexpr = "2.5*x"')
    assert run().exit_code == 0
    assert (package / "a").read_text().endswith("(* 2.5d0 v_x)")


def test_the_c_spelling_compiles_for_every_step(run, project):
    if not (compiler := shutil.which("cc")):
        pytest.skip("no C compiler")
    steps = [*CONDITIONS, "select", *(name for name, p in PRIMITIVES.items() if not p.expansion)]
    in_scipy = {step for step in steps if not step.startswith(("gamma_pdf", "gammainc_a"))}
    assert all(in_scipy <= set(table) for table in SPELLINGS["numpy"].values())
    lines = [spell(table, op, "iii") for table in SPELLINGS["c"].values() for op in steps]
    body = "".join(f"(void)({line});" for line in lines)
    package = project({"a.c.j2": "{{ c_math_header }}\nvoid f(int i) { " + body + " }\n"})
    assert run().exit_code == 0
    flags = ["-fsyntax-only", "-Werror=implicit-function-declaration"]
    subprocess.run([compiler, *flags, package / "a.c"], check=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{{ ops[0].nmae }}", "no attribute 'nmae'"),
        ("{% for op in ops %}", "Unexpected end of template"),
        ("{{ 1 / 0 }}", "division by zero"),
        ('{{ fail("no good") }}', "no good"),
        ("{{ ops | random }}", "No filter named 'random'"),
        ("{{ ops[0].results[0].partial(0, 0, 0) }}", "there is no partial"),
        ('{{ ops[0].results[0].partial().code("float64", {}) }}', "no entry for 'mul'"),
        ("{{ ops.__class__ }}", "unsafe"),
        ("{{ fail.__globals__ }}", "unsafe"),
        ("{{ ops[0].results[0].partial()._programs }}", "unsafe"),
        ("{{ spellings.clear() }}", "unsafe"),
        ('{% include "../ops.toml" %}', "there is no template '../ops.toml'"),
        ('{% include "a.j2" %}', "recursion"),
    ],
)
def test_a_fault_has_its_file_and_line(run, project, text, message):
    package = project({"a.j2": f"{STAMP}\n{text}"})
    result = run()
    assert result.exit_code == 2
    assert result.stderr.startswith(f"{Path('mine', 'a.j2')}:3: error: ")
    assert message in result.stderr
    assert not package.exists()


def test_a_fault_in_a_macro_names_the_macros_file(run, project):
    macro = "{% macro m() %}\n{{ missing }}\n{% endmacro %}"
    project({"_m.j2": macro, "a.j2": STAMP + '{% from "_m.j2" import m %}{{ m() }}'})
    assert "_m.j2:2: error: 'missing' is undefined" in run().stderr


@pytest.mark.parametrize(
    ("templates", "message"),
    [
        ({}, "there is no folder"),
        ({"a.txt": ""}, "holds no template"),
        ({"a.j2": "no stamp"}, "must hold {{ banner }}"),
        ({"NumPy_ops.py.j2": STAMP}, "also written by gen-ops itself"),
        ({"gen-ops.lock.j2": STAMP}, "also written by gen-ops itself"),
        ({"cube.j2": STAMP, "{op}.j2": STAMP}, "also written by cube.j2"),
    ],
)
def test_bad_folders(run, project, templates, message):
    project(templates, targets='["numpy"]')
    result = run()
    assert result.exit_code == 2
    assert message in result.stderr


def test_a_link_cannot_lead_out_of_the_folder(run, project, tmp_path):
    project({"a.j2": STAMP})
    (tmp_path / "mine" / "_b.j2").symlink_to(tmp_path / "ops.toml")
    assert "leads out of its folder" in run().stderr


def test_a_file_of_the_users_is_not_replaced(run, project):
    package = project({"names.txt.j2": NAMES})
    package.mkdir()
    (package / "names.txt").write_text("mine")
    assert run().exit_code == 2
    assert (package / "names.txt").read_text() == "mine"


def test_the_manuals_template(run, project):
    manual = (ROOT / "docs" / "custom-targets.md").read_text(encoding="utf-8")
    template, output = re.search(r"```jinja\n(.*?)```.*?```c\n(.*?)```", manual, re.S).groups()
    package = project({"{op}.h.j2": template}, '[ops.square]\nexpr = "x**2"')
    assert run().exit_code == 0
    assert (package / "square.h").read_text() == output


@pytest.mark.parametrize("as_released", [False, True], ids=["today's", "release 0.1"])
def test_the_cpp_registry(run, tmp_path, as_released):
    if not (compiler := shutil.which("c++")):
        pytest.skip("no C++ compiler")
    if as_released:
        shutil.unpack_archive(ROOT / "tests/stored/custom-target.tar.gz", tmp_path, filter="data")
    else:
        example, output = ROOT / "examples" / "cpp_registry", shutil.ignore_patterns("gener*")
        shutil.copytree(example, tmp_path, dirs_exist_ok=True, ignore=output)
    assert run().exit_code == 0
    flags = ["-std=c++17", "-O2", "-Wall", "-Wextra", "-Werror", "-I."]
    subprocess.run([compiler, *flags, "main.cpp", "generated/ops.cpp", "-o", "demo"], check=True)
    formulas = {
        "arcsinh": (1, mpmath.asinh),
        "gated": (2, lambda value, gate: value * mpmath.tanh(gate)),
        "softplus": (1, lambda x: mpmath.log(1 + mpmath.exp(x))),
    }
    for x in (-40, -0.25, 2, 30):
        output = subprocess.check_output([tmp_path / "demo", str(x)], text=True)
        got = [list(map(float, line.split())) for line in re.findall(r": (.*)", output)]
        exact = [row for count, f in formulas.values() for row in _gradients(f, count, x)]
        assert got == [pytest.approx(row, rel=1e-13, abs=0) for row in exact]


def _gradients(function, count, x):
    """What main.cpp prints for one op, from high-precision differences."""
    inputs = range(count)
    point, heads, y_grad = [x + i for i in inputs], [0.6 - i for i in inputs], 0.5

    def partial(*wrt):
        with mpmath.workdps(80):
            return float(mpmath.diff(function, point, [wrt.count(i) for i in inputs]))

    yield [partial()]
    yield [y_grad * partial(i) for i in inputs]
    yield [sum(heads[i] * partial(i) for i in inputs)]
    yield [sum(heads[i] * y_grad * partial(i, j) for i in inputs) for j in inputs]
