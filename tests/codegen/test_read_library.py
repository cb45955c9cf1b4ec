import math
import shutil
from pathlib import Path

import numpy as np
import pytest
from gen_ops.codegen.errors import BadInput
from gen_ops.codegen.read import read_formula, read_library
from gen_ops.codegen.spec import Variable
from gen_ops.codegen.targets import TARGETS
from gen_ops.symbolic.calculus import differentiate
from gen_ops.symbolic.domain import FiniteSet, Interval
from gen_ops.symbolic.evaluate import evaluate

FOCAL = '''\
[library]
package = "src/my_ops"
order = 3
targets = ["torch", "engine"]

[ops.focal]
doc = "Focal loss, für Anfänger."
inputs = ["f"]
data = ["y"]
params = { alpha = 0.25, gamma = 2 }
domain = { y = "{1, 0}", gamma = "[0, inf)" }
expr = """
p = 1 / (1 + exp(-f))
pt = y*p + (1 - y)*(1 - p)
-alpha * (1 - pt)**gamma * log(pt)
"""

[ops.cube]
expr = "x**3"
order = 1
'''


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "ops.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_library(path, ["engine", "numpy", "torch"])

    return read


@pytest.fixture
def problems(read):
    def problems(content):
        with pytest.raises(BadInput) as error:
            read(content)
        return error.value.problems

    return problems


def partial(spec, wrt, result=0, **point):
    expr = spec.results[result]
    for name in wrt:
        expr = differentiate(expr, name)
    return float(evaluate(expr, {name: np.float64(v) for name, v in point.items()}))


def test_the_whole_format(read, tmp_path):
    library = read(FOCAL)
    focal, cube = library.ops
    assert library.package == tmp_path / "src" / "my_ops"
    assert library.targets == ("engine", "torch")
    assert (focal.order, cube.order, focal.doc) == (3, 1, "Focal loss, für Anfänger.")
    assert focal.variables == (
        Variable("f"),
        Variable("y", FiniteSet((0, 1))),
        Variable("alpha", default=0.25),
        Variable("gamma", Interval(0, math.inf, includes_low=True), 2.0),
    )
    assert partial(focal, "", f=0, y=1, alpha=1, gamma=2) == pytest.approx(math.log(2) / 4)


def test_defaults(read, tmp_path):
    library = read('ops.f.expr = "x"')
    assert (library.package, len(library.targets)) == (tmp_path / "generated", 3)
    assert (library.ops[0].inputs, library.ops[0].order) == ((Variable("x"),), 2)


def test_a_windows_file_reads_the_same(read):
    assert read(FOCAL.replace("\n", "\r\n").encode("utf-8-sig")) == read(FOCAL)
    assert read(FOCAL.replace("\n", "\r")) == read(FOCAL)


def test_the_samples_read_the_same_however_they_are_saved(tmp_path):
    root = Path(__file__).parents[2]
    for sample in (root / "templates/starter.toml", *root.glob("examples/*/ops.toml")):
        text, found = sample.read_text(encoding="utf-8"), []
        shutil.copytree(root / "examples/cpp_registry", tmp_path, dirs_exist_ok=True)
        for saved in (text, "\ufeff" + text.replace("\n", "\r\n").rstrip(), f"\n{text}\t \n"):
            (tmp_path / "ops.toml").write_bytes(saved.encode())
            found.append(read_library(tmp_path / "ops.toml", list(TARGETS)))
        assert found[0].ops and found == found[:1] * 3, sample


@pytest.mark.parametrize(
    ("text", "domain"),
    [
        (" ( -pi/2 , pi/2 ] ", Interval(-math.pi / 2, math.pi / 2, False, True)),
        ("[-1/e, +inf)", Interval(-1 / math.e, math.inf, True)),
        ("(-∞, sqrt(2))", Interval(-math.inf, math.sqrt(2))),
        ("(1e-3, 2^4)", Interval(0.001, 16)),
        ("{1, -1, 1.0}", FiniteSet((-1, 1))),
        ("[2, 2]", FiniteSet((2,))),
    ],
)
def test_domains(read, text, domain):
    assert read(f'[ops.f]\nexpr = "x"\ndomain.x = "{text}"').ops[0].inputs[0].domain == domain


def test_a_name_is_a_variable_then_an_op_then_a_primitive(read):
    ops = read("""
        ops.variables = { inputs = ["gamma", "pi", "e", "np"], expr = "gamma*pi + np.sin(e^np)" }
        ops.other = { expr = "tanh(x)" }
        ops.prefixed = { expr = "np.tanh(x)" }
        ops.tanh = { expr = "2*tanh(x)" }
    """).ops
    assert partial(ops[0], "", gamma=2, pi=3, e=4, np=0.5) == 6 + math.sin(2)
    expected = [read_formula(text).results for text in ("2*tanh(x)", "tanh(x)", "2*tanh(x)")]
    assert [op.results for op in ops[1:]] == expected


def test_names_that_python_takes_for_one_are_one(read):
    micro, mu = "\N{MICRO SIGN}", "\N{GREEK SMALL LETTER MU}"
    [op] = read(f'[ops.f]\nparams."{micro}" = 1\nexpr = "x*{micro} + {mu}"').ops
    assert op.results[0].variables == {"x", op.params[0].name}


def test_a_called_op_is_inlined_without_its_domain(read):
    caller, _ = read("""
        ops.caller = { inputs = ["y", "x"], expr = "scaled(y, stop_grad(x)) + scaled(x, 1, k=3)" }
        [ops.scaled]
        data = ["y"]
        params.k = 0.1
        domain.x = "(0, 1)"
        expr = "k*x*y"
    """).ops
    assert caller.results == read_formula("0.1*y*stop_grad(x) + 3*x").results
    assert caller.inputs == (Variable("y"), Variable("x"))


def test_a_grad_entry_holds_at_every_order_and_through_calls(read):
    op, caller = read("""
        [ops.f]
        inputs = ["u", "v"]
        expr = "t = u*u; t * v**2"
        grad.u = "5*t"
        [ops.caller]
        expr = "f(2*x, x)"
    """).ops
    point = {"u": 2, "v": 3}
    assert op.overrides == (("u", "5*t"),)
    wrts = ("", "u", "uu", "v", "uv", "vu")
    assert [partial(op, wrt, **point) for wrt in wrts] == [36, 20, 20, 24, 0, 24]
    assert partial(caller, "x", x=1) == 2 * 20 + 8


def test_a_grad_formula_sees_the_input_not_its_reassignment(read):
    [op] = read('ops.f = { expr = "x = 2*x; floor(x)", grad.x = "x" }').ops
    assert partial(op, "x", x=3) == 3


def test_several_results(read):
    pair, caller = read("""
        ops.pair = { expr = "round(x), x*x", grad.x = "1, 7" }
        ops.caller = { expr = "a, b = pair(x); a + b" }
    """).ops
    assert [partial(pair, "x", result, x=0.2) for result in (0, 1)] == [1, 7]
    assert partial(caller, "x", x=0.2) == 8


def test_every_fault_is_reported_with_its_line(problems):
    text = '''\
[library]
ordr = 2

[ops.a]  # a comment with "quotes" and [brackets
doc = """
[ops.b]
expr = 1
"""
params = { beta = 1.0 }
expr = """
t = exq(x)
t + betta
"""

[ops."b"]
inputs = [
    "x",  # it's = [
]
domian = { x = "(0, 1)" }
expr = 'a(x) +'

[ops.b.grad]
z = "1"
'''
    for variant in (text, text.replace("\n", "\r\n")):
        found = problems(variant)
        places = [(2, ""), (11, "a"), (12, "a"), (19, "b"), (20, "b"), (23, "b")]
        assert [(p.line, p.op) for p in found] == places
        for problem, word in zip(found, ("order", "exp", "beta", "domain"), strict=False):
            assert f"did you mean {word!r}?" in problem.cause
    assert str(found[2]).endswith(
        "ops.toml:12: error: op 'a': unknown name 'betta'; did you mean 'beta'?\n"
        "    t + betta\n"
        "        ^^^^^"
    )


def op(*lines):
    return "\n".join(["[ops.f]", 'expr = "x"', *lines])


def library(*lines):
    return "\n".join(["[library]", *lines, op()])


def chain(first, body, count):
    ops = (f'ops.f{i + 1}.expr = "{body}"'.replace("f(", f"f{i}(") for i in range(count))
    return "\n".join([f'ops.f0.expr = "{first}"', *ops])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no ops"),
        ('[op.f]\nexpr = "x"', "did you mean 'ops'?"),
        ('[mish]\nexpr = "x"', "[ops.mish]"),
        ("order = 2\n" + op(), "[library]"),
        ("library = 1\n" + op(), "must be a table"),
        ("ops = 1", "must be a table"),
        ('ops.f = "x"', "an op is a table"),
        ('[[ops.f]]\nexpr = "x"', "an op is a table"),
        ("[ops.f]", "no formula"),
        ("[ops.f]\nexpr = 1", "must be text"),
        ("[ops.f]\nexpr = x + 1", '"quotes"'),
        ('[ops.f]\nexpr = """x', "left open"),
        (op(r'doc = "\sigma"'), "single quotes"),
        (op() + "\n" + op(), "twice"),
        ('[ops.f]\nexpr\N{NO-BREAK SPACE}= "x"', "no-break space"),
        ("[ops.f]\nexpr = \N{LEFT DOUBLE QUOTATION MARK}x", "left double quotation mark"),
        ("a = " + "[" * 5000, "invalid TOML"),
        (op().encode("utf-16"), "UTF-8"),
        (op('doc = "é"').encode("cp1252"), "UTF-8"),
        (op("#" * 2_000_000), "2 MB"),
        ("\n".join(f'ops.f{i}.expr = "x"' for i in range(2001)), "2,000"),
        (op('inputs = "x"'), "must be a list"),
        (op("inputs = [1]"), "names in quotes"),
        (op(f"inputs = {list('xabcdefgh')}"), "1 to 8 inputs"),
        (op(*(f"params.p{i} = 1" for i in range(32))), "at most 32"),
        (op('data = ["x"]'), "declared twice"),
        (op('data = ["lambda"]'), "try 'lam'"),
        (op('data = ["_y"]'), "underscore"),
        (op('data = ["y true"]'), "try 'y_true'"),
        (op("params.axis = 1"), "axis argument"),
        (op('params.k = "1"'), "must be a number"),
        (op("params.k = true"), "must be a number"),
        (op("params.k = nan"), "must be a number"),
        (op("params.k = 0", 'domain.k = "(0, inf)"'), "outside its domain (0, inf)"),
        (op("order = 7"), "1 to 6"),
        (op("order = 0"), "1 to 6"),
        (op("order = true"), "whole number"),
        (op('domain.xx = "(0, 1)"'), "did you mean 'x'?"),
        (op("domain.x = [0, 1]"), "in quotes"),
        (op('domain.x = "x > 0"'), "write an interval"),
        (op('domain.x = "(1, 0)"'), "empty"),
        (op('domain.x = "(0, y)"'), "'y' is not a number"),
        (op('domain.x = "(0, 1e999)"'), "not a number"),
        (op('domain.x = "{}"'), "not a number"),
        (op('data = ["y"]', 'grad.y = "1"'), "only an input"),
        (op('grad.x = "1, 2"'), "one slope for each result"),
        (op('grad.x = "y"'), "unknown name 'y'"),
        ('[ops.f]\nparams.gamma = 1\nexpr = "gamma(x)"', "math.gamma"),
        ('ops.torch_ops.expr = "x"', "has its own"),
        ('ops.tests.expr = "x"', "has its own"),
        ('ops.class.expr = "x"', "keyword"),
        ('ops.log-cosh.expr = "x"', "try 'log_cosh'"),
        ('ops."../f".expr = "x"', "not a name"),
        ('ops.gelu.expr = "x"\nops.GELU.expr = "x"', "only by case"),
        ('ops.f.expr = "f(x)"', "calls itself"),
        ('ops.a.expr = "b(x)"\nops.b.expr = "d(x)"\nops.d.expr = "a(x)"', "a -> b -> d -> a"),
        (op('grad.x = "g(x)"', "[ops.g]", 'expr = "f(x)"'), "circle"),
        (op("params.k = 1", "[ops.g]", 'expr = "f(x, k=2*x)"'), "declare it under `inputs`"),
        (op('data = ["y"]', "[ops.g]", 'expr = "f(1, x)"'), "declare it under `inputs`"),
        (op("params.k = 1", "[ops.g]", 'expr = "f(x, 2)"'), "wrong arguments for f(x, k=...)"),
        (op("params.beta = 1", "[ops.g]", 'expr = "f(x, bet=2)"'), "did you mean 'beta'?"),
        (chain("sin(x)", "f(f(x))", 60), "too large"),
        (chain("x*x", "f(f(x))", 6) + '\nops.g.expr = "x*f6(3)"', "too large"),
        (library('targets = ["troch"]'), "did you mean 'torch'?"),
        (library("targets = []"), "empty"),
        (library('package = "../out"'), "inside"),
        (library('package = "/out"'), "inside"),
        (library('package = "."'), "inside"),
        (library('package = "my-ops"'), "could not be imported"),
        (library('package = "math"'), "clash"),
    ],
    ids=lambda value: ascii(value[-28:]),
)
def test_one_fault_gives_one_message(problems, content, cause):
    [problem] = problems(content)
    assert cause in problem.cause
    assert problem.file.endswith("ops.toml")


def test_a_long_chain_of_calls_needs_no_recursion(read):
    assert read(chain("sin(x)", "f(x)", 1500)).ops[-1].results == read_formula("sin(x)").results
