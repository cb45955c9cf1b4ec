"""Generated code is for people too: it fits the page, and says each thing once."""

import ast
import importlib
import re
import runpy
import shutil
import subprocess
from collections import Counter
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from gen_ops import native
from gen_ops.codegen import targets
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.program import Argument, ByDtype, Call, Constant, Program, Step, Temporary
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.targets.layout import WIDTH, fit

STANDARD = Path(str(files("gen_ops.ops") / "c")).parent
LONG_NAMES = """
[library]
order = 1

[ops.a_loss_with_a_long_name]
inputs = ["the_predicted_location", "the_predicted_scale"]
data = ["the_observed_value"]
params = { weight_of_the_penalty = 0.5 }
domain = { weight_of_the_penalty = "(0, inf)" }
expr = '''
error = the_observed_value - the_predicted_location
the_predicted_scale * error * exp(weight_of_the_penalty)
'''

[ops.a_row_with_a_long_name]
inputs = ["the_predicted_scores"]
data = ["the_weights_of_the_classes"]
expr = "sum(the_weights_of_the_classes * the_predicted_scores) / sum(the_weights_of_the_classes)"
"""


def long_lines(folder):
    paths = [path for path in folder.rglob("*.*") if path.suffix != ".pyc"]
    assert paths
    lines = ((path.name, line) for path in paths for line in path.read_text("utf-8").split("\n"))
    return [(name, line) for name, line in lines if len(line) > WIDTH]


def test_every_line_of_the_standard_ops_fits():
    assert long_lines(STANDARD) == []


def test_long_names_fit_too_and_still_run(generate):
    package = generate(LONG_NAMES)
    assert long_lines(Path(package.__file__).parent) == []
    for backend in ("c", "numpy"):
        loss = package.a_loss_with_a_long_name.on_backend(backend)
        assert loss(1.0, 2.0, 4.0) == pytest.approx(6 * np.exp(0.5))
        assert package.a_row_with_a_long_name.on_backend(backend)([1.0, 4.0], [2.0, 1.0]) == 2


def test_a_broken_line_of_python_means_the_same():
    line = "x = f(" + " + ".join(f'g("a, (b", -y{k} if k else 1e-5)' for k in range(9)) + ")"
    broken = fit(line, in_brackets=True)
    assert max(map(len, broken.split("\n"))) <= WIDTH < len(line)
    assert ast.dump(ast.parse(broken)) == ast.dump(ast.parse(line))


@pytest.mark.parametrize("library", ["numpy", "torch", "jax"])
def test_no_kernel_is_written_twice_in_a_file(library):
    tree = ast.parse((STANDARD / f"{library}_ops.py").read_bytes())
    kernels = [n for n in tree.body if re.search(r"_(value|d\d.*)$", getattr(n, "name", ""))]
    bodies = Counter((ast.unparse(k.args), *map(ast.unparse, k.body)) for k in kernels)
    assert len(kernels) > 200
    assert [body for body, count in bodies.items() if count > 1] == []


def test_a_partial_is_written_once_for_both_dtypes_and_every_kernel(package):
    folder = Path(package.__file__).parent / "c"
    text = "".join((folder / name).read_text("utf-8") for name in ("bell.h", "bell.c"))
    assert text.count("gen_erf(") == 1
    assert all(f"GEN_OPS_LOOP(loop_{name}," in text for name in ("chain0", "value_and_gradient"))


@pytest.mark.parametrize("compiler", ["gcc -std=c99", "clang -std=c99", "clang++ -xc++ -std=c++17"])
def test_every_standard_header_compiles_without_a_warning(tmp_path, compiler):
    headers = sorted(path for path in STANDARD.glob("c/*.h") if "-" not in path.name)
    user = tmp_path / "user.c"
    user.write_text("".join(f'#include "{path}"\n' for path in headers * 2), "utf-8")
    command = [*compiler.split(), "-Wall", "-Wextra", "-pedantic", "-fsyntax-only", user]
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    run = subprocess.run(command, capture_output=True, text=True)
    assert (run.returncode, run.stderr[:2000]) == (0, "")


def atom_of(operand, first):
    """The steps of `cos(u) / (1 + exp(u)) - u*u`, from position `first` on."""
    t = [Temporary(first + k) for k in range(5)]
    steps = [("cos", operand), ("exp", operand), ("add", Constant(1), t[1]), ("div", t[0], t[2])]
    steps += [("mul", operand, operand), ("sub", t[3], t[4])]
    return tuple(Step(op, tuple(operands)) for op, *operands in steps)


ATOM = Program(atom_of(Argument(0), 0), (Temporary(5),))


def host(inner, outer):
    """`outer(atom(inner(x, y)), y)`."""
    x, y, u, result = Argument(0), Argument(1), Temporary(0), Temporary(6)
    steps = (Step(inner, (x, y)), *atom_of(u, 1), Step(outer, (result, y)))
    return Program(steps, (Temporary(7),), (Call("wavy", ATOM, (u,), (result,)),))


@pytest.mark.parametrize("target", ["c", "numpy", "torch", "jax"])
@pytest.mark.parametrize("is_a_partial", [False, True])
def test_an_atom_is_written_once_and_called(tmp_path, target, is_a_partial):
    op = build_op(replace(read_formula("x * y", order=1), name="f"))
    value = Program(atom_of(Argument(1), 0), ATOM.results) if is_a_partial else host("add", "add")
    programs = [value, host("sub", "mul"), host("div", "div")]
    partials = [
        replace(p, kernel=replace(p.kernel, full=ByDtype(each, each), usual=ByDtype(None, None)))
        for p, each in zip(op.results[0].partials, programs, strict=True)
    ]
    result = replace(op.results[0], partials=partials, chains=(), gradient=None)
    op = replace(op, results=(replace(result, value_and_gradient=None),))
    (tmp_path / "c").mkdir()
    texts = importlib.import_module(f".{target}", targets.__name__).render([op])
    for name, text in texts.items():
        (tmp_path / name).write_text(text, "utf-8")

    x, y = np.array([0.5, -2], "f4"), np.array([3, 0.25], "f4")
    if target == "c":
        code = texts["c/f.h"]
        got = [native.load(tmp_path / "c/f.c").ufunc(name)(x, y) for name in ("d0", "d1")]
    else:
        code = texts[f"{target}_ops.py"].partition("_SPELLINGS.update(")[2]
        asarray = pytest.importorskip(target.replace("jax", "jax.numpy")).asarray
        rule = runpy.run_path(f"{tmp_path}/{target}_ops.py")["_RULES"]["f"]
        got = [rule.partial(0, (i,), [asarray(x), asarray(y)]) for i in (0, 1)]
    assert code.count("cos(") == 1
    assert ("f_value_atom1" in code) != is_a_partial

    def atom(u):
        return np.cos(u) / (1 + np.exp(u)) - u * u

    np.testing.assert_allclose(got, [atom(x - y) * y, atom(x / y) / y], rtol=1e-5)
