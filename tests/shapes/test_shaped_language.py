import numpy as np
import pytest
from gen_ops.codegen.commands.project import open_library
from gen_ops.codegen.errors import BadInput
from gen_ops.symbolic.evaluate import evaluate
from gen_ops.symbolic.shapes import entries, entry_names, shape_of

SHAPES = {"a": [3], "b": [3], "A": [3, 3], "B": [4, 4], "s": []}
VALUES = {name: np.random.default_rng(ord(name)).normal(size=s) for name, s in SHAPES.items()}
HEAD = 'inputs = ["a", "b", "A", "B", "s"]\nshape = { a = [3], b = [3], A = [3, 3], B = [4, 4] }'


def read(folder, formula, head=HEAD):
    (folder / "ops.toml").write_text(f'[ops.f]\n{head}\nexpr = """{formula}"""', encoding="utf-8")
    return open_library(folder / "ops.toml").ops[0]


@pytest.mark.parametrize(
    "formula",
    [
        "a[0] * A[-1, 1] + A[1][2] + len(B)",
        "B[:3, 1:] @ a + b @ A.T - A[:, 0] * s",
        "np.outer(a, b)[::-1] / (1 + a[:, None]**2) + np.eye(3) * np.trace(A)",
        "np.linalg.inv(B) * np.linalg.det(B) + np.linalg.det(B[:2, :2])",
        "np.cross(a, [1, s, 0]) * np.dot(a, b) / np.linalg.norm(A)",
        "np.where((a > 0) & (b < 1), np.exp(a), np.maximum(b, s)) + (a < b)",
        "np.sum(A, axis=0) + np.mean(A, axis=-1, keepdims=True) * np.max(B) - np.min(a)",
        "np.diag(np.diag(A)) + [[*a], b, np.linalg.norm(A, axis=1)]",
    ],
)
def test_a_formula_means_what_it_does_in_numpy(tmp_path, formula):
    [result] = read(tmp_path, formula).results
    named = {
        n: x for v in SHAPES for n, x in zip(entry_names(v, SHAPES[v]), VALUES[v].flat, strict=True)
    }
    found = np.reshape([evaluate(entry, named) for entry in entries(result)], shape_of(result))
    np.testing.assert_allclose(found, eval(formula, {"np": np, **VALUES}), atol=1e-13, strict=True)


def test_other_ops_take_vectors(tmp_path):
    direct = read(tmp_path, "x, y, z = cross(a, b)\n[exp(x), exp(y), exp(z)] / sum(exp([x, y, z]))")
    assert read(tmp_path, "softmax(cross(a, b))").results == direct.results
    assert shape_of(*read(tmp_path, "mish(so3_exp(rotate(a, b)))").results) == (3, 3)


@pytest.mark.parametrize(
    ("formula", "head", "message"),
    [
        ("A + B", HEAD, r"shapes \[3, 3\] and \[4, 4\] do not broadcast"),
        ("B @ a", HEAD, r"\[4, 4\] and \[3\] do not fit a product"),
        ("a[3]", HEAD, r"index does not fit the shape \[3\]"),
        ("a[0.5]", HEAD, "whole number"),
        ("det(a)", HEAD, "square matrix"),
        ("cross(a, s)", HEAD, r"two vectors of shape \[3\]"),
        ("[a, s]", HEAD, "one shape"),
        ("[A, A]", HEAD, "one or two sizes from 1 to 4"),
        ("eye(10**9)", HEAD, "one or two sizes from 1 to 4"),
        ("rotate(a, B[0])", HEAD, r"rotate takes 'v' of shape \[3\], and here it has \[4\]"),
        ("a * sum(s)", HEAD, "cannot also reduce a row"),
        ("B, B, B, B, B", HEAD, "80 components"),
        ("x[0]", "", "declare a `shape`"),
        ("x", "shape = { x = [5] }", "one or two sizes from 1 to 4"),
        ("x", "shape = { x = 3 }", "list of sizes"),
        ("x*p", "params = { p = 1 }\nshape = { p = [2] }", "only inputs and data"),
        ("x", 'inputs = ["x", "y", "z"]\nshape = { x = [4, 4], y = [4, 4] }', "33 components"),
        ("x", 'shape = { x = [2] }\ngrad = { x = "1" }', r"needs the shape \[2, 2\], not \[\]"),
    ],
)
def test_a_misfit_is_refused(tmp_path, formula, head, message):
    with pytest.raises(BadInput, match=message):
        read(tmp_path, formula, head)
