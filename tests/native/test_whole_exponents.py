"""A param that is 2 by default, in an exponent that the stable form has moved into an `exp`."""

import re
from importlib.resources import files

import numpy as np
import pytest
from gen_ops import ops
from numpy.testing import assert_allclose, assert_array_equal


def test_the_loop_for_the_default_has_fewer_exponentials():
    source = (files("gen_ops.ops") / "c" / "focal.c").read_text(encoding="utf-8")
    counts = {
        name: re.search(rf"gen_real GEN_T\({name}_d0\).*?\n}}", source, re.S)[0].count("gen_exp")
        for name in ("usual", "whole")
    }
    assert counts == {"usual": 2, "whole": 1}
    assert re.search(r"LOOP\(loop_whole_d0,[^}]*GEN_T\(whole_d0\)", source)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", [0, 1, 2])
def test_an_element_is_the_same_among_any_other_exponents(dtype, order):
    rng = np.random.default_rng(0)
    f, y = rng.normal(0, 5, 3000).astype(dtype), rng.integers(2, size=3000).astype(dtype)
    gamma = rng.choice([2, 1.5], 3000).astype(dtype)
    native, portable = (ops.focal.on_backend(b).derivative(*"f" * order) for b in ("c", "numpy"))
    mixed = native(f, y, gamma=gamma)
    assert_array_equal(mixed, np.where(gamma == 2, native(f, y), native(f, y, gamma=1.5)))
    assert_allclose(mixed, portable(f, y, gamma=gamma), atol=200 * np.finfo(dtype).eps, rtol=1e-5)
