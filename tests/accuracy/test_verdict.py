"""What cannot be made accurate is said, in every place that a user looks."""

import re
import subprocess
import sys

import numpy as np
import pytest
from gen_ops.accuracy.sampling import Sampler
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.program import Constant
from gen_ops.codegen.read import read_formula
from gen_ops.codegen.read.bare import read_table
from gen_ops.codegen.stabilise import subject_of
from gen_ops.codegen.verify import verdict
from gen_ops.codegen.verify.verdict import failing_regions
from gen_ops.symbolic.caveat import Caveat

# The angle overflows. Float32 can turn to float64, but nothing mends that in float64.
OPS = """
[library]
targets = ["engine"]
[ops.chirp]
expr = "sin(x**2)"
order = 1
[ops.jump]
expr = "x/abs(x)"
order = 1
[ops.tone]
data = ["k"]
domain = { k = "(0, inf)" }
expr = "sin(k*x)"
order = 1
"""
SAMPLES = (("seen", 2000), ("unseen", 10_000))


@pytest.fixture(scope="module")
def project(tmp_path_factory, gen_ops_command):
    folder = tmp_path_factory.mktemp("verdict")
    (folder / "ops.toml").write_text(OPS)
    return folder, gen_ops_command(folder)


def warnings_of(run):
    return dict(re.findall(r"^warning: (\w+), (.*)", run.stderr, re.MULTILINE))


def test_each_op_has_one_warning_with_its_range_and_its_size(project):
    _, run = project
    assert (run.returncode, len(run.stderr.splitlines())) == (0, 3)
    found = warnings_of(run)
    ends = re.match(
        r"value and d/dx, float64: gives NaN for \|x\| > (\S+); at worst no digit is left; ",
        found["chirp"],
    )
    assert 1e100 < float(ends[1]) < 2**512
    assert found["jump"] == (
        "value, float32 and float64: has no limit and gives NaN for x = 0; "
        'to exclude it, declare domain = { x = "(0, inf)" }'
    )
    assert "k*x" in found["tone"]


def test_a_dtype_that_has_no_warning_is_right(generate):
    x = np.float32([1e20, 3e30])
    np.testing.assert_allclose(generate(OPS).chirp(x), np.sin(x.astype(float) ** 2), 1e-6)


def test_the_domain_line_silences_the_warning(project, tmp_path, gen_ops_command):
    text = re.sub(r"domain = .*\n", "", OPS)
    for name, warning in warnings_of(project[1]).items():
        line = warning.partition("declare ")[2]
        text = text.replace(f"[ops.{name}]\n", f"[ops.{name}]\n{line}\n")
    assert re.search(r'k = "[(\[]\d', text)  # what was declared is kept
    (tmp_path / "ops.toml").write_text(text)
    run = gen_ops_command(tmp_path, "--strict")
    assert (run.returncode, run.stderr) == (0, "")


@pytest.mark.parametrize(
    ("fails", "named"),
    [
        (lambda a, b: a <= b, "a <= b"),
        (lambda a, b: np.abs(a / b - 1) < 1e-3, "|a/b - 1| < "),
        (lambda a, b: np.abs(a * b) > 1e20, "|a*b| > "),
        (lambda a, b: (a > 100) & (np.abs(b) < 0.01), "a > "),
    ],
)
def test_regions_name_a_relation_and_hold_the_failures_between_samples(fails, named):
    spec = read_formula("a*exp(b) + sin(a*b)")
    subject = subject_of(spec, spec.results[0])
    seen, unseen = (np.array(Sampler(subject, "float32", s).rows(n)) for s, n in SAMPLES)
    regions = failing_regions(subject, list(map(tuple, seen)), 2.0 * fails(*seen.T))
    caveat = Caveat((), "value", "float32", "loses digits", regions)
    assert named in str(caveat)
    covered, failing = caveat.covered(dict(zip("ab", unseen.T, strict=True))), fails(*unseen.T)
    assert covered[failing].mean() > 0.99, caveat
    assert covered[~failing].mean() < 0.05


def test_near_misses_do_not_draw_an_extreme_range_over_ordinary_inputs():
    spec = read_formula("a*b*c")
    subject = subject_of(spec, spec.results[0])
    rows = np.array(Sampler(subject, "float32", "near misses").rows(2000))
    failing = (rows[:, 1] > 1e30) & (rows[:, 0] < -1)
    excess = np.where(failing, 2, 0.6 * (rows[:, 1] > 0))
    regions = failing_regions(subject, list(map(tuple, rows)), excess)
    caveat = Caveat((), "value", "float32", "loses digits", regions)
    assert failing.any() and caveat.covered(dict(zip("abc", rows.T, strict=True)))[failing].all()
    assert not caveat.covers({"a": -2.0, "b": 1.5, "c": 0.25})


def test_scattered_failures_are_not_said_to_be_any_input():
    spec = read_formula("a*b*c")
    subject = subject_of(spec, spec.results[0])
    rows = np.array(Sampler(subject, "float32", "scattered").rows(2000))
    failing = (np.abs(np.frexp(rows)[1]).max(axis=1) > 30) & (np.arange(len(rows)) % 9 == 0)
    regions = failing_regions(subject, list(map(tuple, rows)), 2.0 * failing)
    caveat = Caveat((), "value", "float32", "loses digits", regions)
    assert caveat.covered(dict(zip("abc", rows.T, strict=True)))[failing].all()
    assert not caveat.covers({"a": 1.5, "b": -2.0, "c": 0.25})


@pytest.mark.parametrize(
    ("share", "words"),
    [(1, "any input"), (0.17, "scattered inputs, about 17%"), (0, "scattered inputs, under 1%")],
)
def test_a_warning_with_no_range_says_how_much_fails(share, words):
    assert f"for {words}" in str(Caveat((), "value", "float64", "loses digits", ((),), share=share))


def test_a_share_changes_the_words_and_excuses_no_more(monkeypatch):
    spec = read_formula("sin(x**2)")
    before = build_op(spec).results[0].caveats
    monkeypatch.setattr(verdict, "NEARLY_ALL", -1)  # as if the ranges held every ordinary point
    after = build_op(spec).results[0].caveats
    assert [caveat.regions for caveat in after] == [caveat.regions for caveat in before]
    assert "scattered inputs" in str(after[0])
    assert not after[0].covers({"x": 1.0})


def test_strict_makes_it_an_error(project, gen_ops_command):
    assert gen_ops_command(project[0], "--strict").returncode == 2


def test_the_docstring_has_the_note_and_the_kernel_keeps_to_it(generate):
    jump = generate(OPS).jump
    assert "has no limit and gives NaN for x = 0" in jump.__doc__
    np.testing.assert_array_equal(jump(np.array([-2.0, 0.0, 3.0])), [-1, np.nan, 1])


def test_the_generated_tests_report_the_range_by_name(project):
    command = [sys.executable, "-m", "pytest", "-rx", "-vv", "generated"]
    run = subprocess.run(command, cwd=project[0], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout
    assert re.search(r"XFAIL .*chirp holds except where warned: d/dx, float64", run.stdout)


def test_a_careful_formula_is_computed_as_typed():
    value = build_op(read_formula("max(x, 0) + log1p(exp(-abs(x)))")).results[0].partials[0]
    for dtype in ("float32", "float64"):
        steps = value.kernel.full[dtype].steps
        assert sorted(step.op for step in steps) == ["abs", "add", "exp", "log1p", "max", "neg"]


def test_a_constant_with_no_known_digit_is_not_read_as_zero():
    program = build_op(read_formula("x*exp(exp(exp(100)))", order=1)).results[0].partials[0].plain
    constants = [o.value for s in program.steps for o in s.operands if isinstance(o, Constant)]
    assert not np.isfinite(constants).any()


def test_a_range_names_a_label_and_leaves_out_what_the_domain_implies():
    table = {"data": ["y"], "domain": {"x": "(0, 1)", "y": "{0, 1}"}, "expr": "y*log(x)"}
    spec = read_table("f", table)
    rows = np.column_stack([np.linspace(0.001, 0.999, 400), np.arange(400) % 2])
    failing = (rows[:, 1] == 1) & (rows[:, 0] > 0.1) & (rows[:, 0] < 0.7)
    subject = subject_of(spec, spec.results[0])
    [region] = failing_regions(subject, list(map(tuple, rows)), 2.0 * failing)
    assert sorted(map(str, region)) == ["x > 0.05", "y = 1"]


def test_a_failure_at_the_end_of_a_domain_is_named_as_a_point():
    spec = read_table("f", {"inputs": ["x", "s"], "domain": {"s": "(0, inf)"}, "expr": "x/s"})
    rows = np.column_stack([np.linspace(-2, 2, 400), np.arange(400) % 4])
    subject = subject_of(spec, spec.results[0])
    [region] = failing_regions(subject, list(map(tuple, rows)), 2.0 * (rows[:, 1] == 0))
    assert list(map(str, region)) == ["s = 0"]
