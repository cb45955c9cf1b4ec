"""Float32 kernels that run as float64's, and loops that take one vector at a time."""

from dataclasses import replace

import numpy as np
from gen_ops import native
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.targets import render
from gen_ops.codegen.targets.c import loops


def test_float32_is_the_rounded_float64(tmp_path, monkeypatch):
    table = {"inputs": ["x", "y"], "params": {"k": 2.0}, "expr": "sin(x*y)*exp(k)", "order": 1}
    op = build_op(read_table("f", table))
    op = replace(op, results=(replace(op.results[0], needs_float64=True),))
    monkeypatch.setattr(loops, "_LONG", 0)
    (tmp_path / "c").mkdir()
    for path, text in render([op], ["c"], with_tests=False).items():
        (tmp_path / path).write_text(text, encoding="utf-8")
    assert "GEN_OPS_LONG_LOOP(" in (tmp_path / "c/f.c").read_text(encoding="utf-8")
    gradient = native.load(tmp_path / "c/f.c").ufunc("gradient", 1)
    head, x, y, k = np.random.default_rng(0).uniform(-3, 3, (4, 1001)).astype(np.float32)
    x[::7] *= 1e30  # which is rare
    for param in (k, k[0]):
        wide = [array.astype(float) for array in (head, x, y, param)]
        exact = wide[0] * np.cos(wide[1] * wide[2]) * np.exp(wide[3]) * np.array(wide[2:0:-1])
        np.testing.assert_allclose(gradient(*wide), exact, rtol=1e-11)
        np.testing.assert_array_equal(gradient(head, x, y, param), np.float32(gradient(*wide)))
