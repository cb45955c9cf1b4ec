"""Float32 kernels that run as float64's, and loops that take one vector at a time."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from gen_ops import native
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.targets import render
from gen_ops.codegen.targets.c import loops


@pytest.fixture(scope="module")
def op():
    table = {"inputs": ["x", "y"], "params": {"k": 2.0}, "expr": "sin(x*y)*exp(k)", "order": 1}
    return build_op(read_table("f", table))


def gradient_of(op, folder, **changes):
    op = replace(op, results=(replace(op.results[0], **changes),))
    (folder / "c").mkdir()
    for path, text in render([op], ["c"], with_tests=False).items():
        (folder / path).write_text(text, encoding="utf-8")
    return native.load(folder / "c/f.c").ufunc("gradient", 1)


def test_rare_elements_are_gathered_for_the_float64_loop(op, tmp_path):
    gradient = gradient_of(op, tmp_path, trusts_float64=True)
    head, x, y, k = np.random.default_rng(0).uniform(1, 3, (4, 3001)).astype(np.float32)
    for step, param in itertools.product([1, 7, 1500], [k, k[0]]):
        far = x.copy()
        far[::step] *= 1e7
        found, is_far = np.array(gradient(head, far, y, param)), far != x
        wide = np.float32(gradient(*(array.astype(float) for array in (head, far, y, param))))
        np.testing.assert_array_equal(found[:, is_far], wide[:, is_far])
        usual = np.array(gradient(head, x, y, param))
        np.testing.assert_array_equal(found[:, ~is_far], usual[:, ~is_far])


def test_float32_is_the_rounded_float64(op, tmp_path, monkeypatch):
    monkeypatch.setattr(loops, "_LONG", 0)
    kernel = op.results[0].gradient
    gradient = gradient_of(op, tmp_path, gradient=replace(kernel, widened=kernel.usual.float64))
    assert "GEN_OPS_LONG_LOOP(" in (tmp_path / "c/f.c").read_text(encoding="utf-8")
    head, x, y, k = np.random.default_rng(0).uniform(-3, 3, (4, 1001)).astype(np.float32)
    x[::7] *= 1e30  # which is rare
    for param in (k, k[0]):
        wide = [array.astype(float) for array in (head, x, y, param)]
        exact = wide[0] * np.cos(wide[1] * wide[2]) * np.exp(wide[3]) * np.array(wide[2:0:-1])
        np.testing.assert_allclose(gradient(*wide), exact, rtol=1e-11)
        np.testing.assert_array_equal(gradient(head, x, y, param), np.float32(gradient(*wide)))
