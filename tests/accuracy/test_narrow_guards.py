"""A guard with a width hides a smooth formula's derivatives, and its author is told."""

import pytest
from gen_ops.codegen import define
from gen_ops.codegen.cut.guards import flat_spots
from gen_ops.codegen.errors import AccuracyWarning
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.stabilise import subject_of
from gen_ops.symbolic.shapes import entries

TURNED = "v + sin(t)*cross(k, v) + (1 - cos(t))*cross(k, cross(k, v))"
GRADIENT, CURVATURE = "the gradient is", "the partials of order 2 are"


def lost(remarks):
    return [part for remark in remarks for part in (GRADIENT, CURVATURE) if part in remark]


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("1 if abs(x) < 1e-8 else expm1(x)/x", [GRADIENT]),
        ("sin(x)/x if x*x >= eps else 1", [CURVATURE]),
        ("x if abs(x - y) < eps else (x - y)/(exp(x - y) - 1)*x", [GRADIENT]),
        ("1 if y < 1e-8 else log1p(y)/y", [GRADIENT]),
        ("x**3/(x**2 + 1e-9)", [GRADIENT]),
        ("1 + x/2 + x*x/6 if abs(x) < 1e-4 else expm1(x)/x", []),  # its series is long enough
        ("1 if abs(x) < 0.5 else expm1(x)/x", []),
        ("x/max(abs(x), eps)", []),  # no limit to hide
        ("sqrt(x**2 + 1e-30)", []),
        ("stop_grad(x)/max(abs(x), eps)", []),
        ("x*log(abs(x) + eps)", []),
        ("x if abs(eps) < 1e-8 else expm1(eps*x)/eps", []),  # a param has no slope
    ],
)
def test_elementwise(formula, expected):
    table = {"inputs": ["x", "y"], "params": {"eps": 1e-6}, "domain": {"y": "[0, inf)"}}
    spec = read_table("f", table | {"expr": f"y + x + eps + ({formula})"})
    assert lost(flat_spots(spec.results, subject_of(spec, *spec.results), entries)) == expected


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (f"t = norm(w)\nk = w/t\nv if t < 1e-8 else {TURNED}", [GRADIENT]),
        (f"t = norm(w)\nk = w/max(t, 1e-15)\n{TURNED}", [GRADIENT]),
        (f"t = sqrt(dot(w, w) + 1e-12)\nk = w/t\n{TURNED}", []),
    ],
)
def test_shaped(formula, expected):
    table = {"inputs": ["w", "v"], "shape": {"w": [3], "v": [3]}, "order": 1, "expr": formula}
    assert lost(build_op(read_table("f", table)).remarks) == expected


def test_define_warns_of_one_in_a_row():
    with pytest.warns(AccuracyWarning, match=r"where sqrt\(sum\(x\*\*2\)\) is near 0, the grad"):
        define("tanh(norm(x))*x/max(norm(x), 1e-15)", order=1)


def test_strict_shows_the_warning_and_passes(tmp_path, gen_ops_command):
    text = '[library]\ntargets = ["numpy"]\n[ops.f]\norder = 1\nexpr = "x if abs(x) > 1e-8 else 0"'
    (tmp_path / "ops.toml").write_text(text, encoding="utf-8")
    run = gen_ops_command(tmp_path, "--strict")
    assert run.returncode == 0
    assert "warning: f, where abs(x) is near 0, the gradient is the guard's" in run.stderr
