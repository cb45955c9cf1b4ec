import platform
import shutil

import pytest
from gen_ops import native
from gen_ops.codegen.program import ByDtype, Op, Partial, Result
from gen_ops.codegen.schedule.lower import lower_kernel, lower_plain
from gen_ops.codegen.spec import OpSpec, Variable
from gen_ops.codegen.targets import c
from gen_ops.symbolic.expr import ZERO, call, variable
from gen_ops.symbolic.primitives import PRIMITIVES


def _op(name, kernels, inputs, params, doc):
    """An op whose kernels run exactly the given expressions, untouched by any earlier stage."""
    names = [*inputs, *params]
    partials, chains = [], []
    for label, exprs in kernels.items():
        exprs = exprs if isinstance(exprs, tuple) else (exprs,)
        forms = {(len(partials) + i,): ByDtype(e, e) for i, e in enumerate(exprs)}
        for i, wrt in enumerate(forms):
            kernel = lower_kernel(label if len(forms) == 1 else f"part{i}", [wrt], forms, names)
            partials.append(
                Partial(wrt, label, "0", ByDtype((), ()), kernel, lower_plain(ZERO, []))
            )
        if len(forms) > 1:
            chains.append(lower_kernel(label, list(forms), forms, names))
    result = Result("", True, tuple(partials), tuple(chains), None, (), ByDtype((), ()))
    inputs, params = tuple(map(Variable, inputs)), tuple(map(Variable, params))
    return Op(OpSpec(name, inputs, (ZERO,), params=params, doc=doc), (result,))


@pytest.fixture(scope="session")
def write_c(tmp_path_factory):
    """Renders `{kernel name: expression or tuple of them}` and returns the C file."""

    def write(kernels, inputs=("x", "y"), params=(), name="op", doc=""):
        folder = tmp_path_factory.mktemp("native")
        (folder / "c").mkdir()
        for path, text in c.render([_op(name, kernels, inputs, params, doc)]).items():
            (folder / path).write_text(text, encoding="utf-8")
        return folder / "c" / f"{name}.c"

    return write


@pytest.fixture(scope="session")
def primitive_calls():
    """Each primitive on plain variables, and again on arguments that select a cheaper form."""
    x, y = variable("x"), variable("y")
    calls = {
        p.name: call(p.name, *(x, y)[: p.arity])
        for p in PRIMITIVES.values()
        if "." in p.numpy  # tests/accuracy/test_special_functions.py has the incomplete gammas
    }
    del calls["polygamma"]
    return calls | {
        **{f"polygamma_{n}": call("polygamma", n, x) for n in (1, 2, 3, 5)},
        "exp_negative": call("exp", -abs(x)),
        "expm1_negative": call("expm1", -abs(x)),
        "log1p_positive": call("log1p", abs(x)),
        "log1p_unit": call("log1p", call("min", abs(x), 1)),
        "erfc_positive": call("erfc", abs(x)),
        "erfcx_positive": call("erfcx", abs(x)),
    }


@pytest.fixture(scope="session")
def primitives_file(write_c, primitive_calls):
    return write_c(primitive_calls, name="primitives")


@pytest.fixture(scope="session")
def use_toolchain():
    """Points the environment at a toolchain such as "clang -march=haswell", or skips the test."""

    def use(toolchain, monkeypatch):
        compiler, _, flags = toolchain.partition(" ")
        if not shutil.which(compiler):
            pytest.skip(f"{compiler} is not installed")
        if flags and platform.machine() != "x86_64":
            pytest.skip(f"{flags} needs an x86 processor")
        native.build([])  # the run time stays as the other tests have it
        monkeypatch.setenv("CC", compiler)
        monkeypatch.setenv("GEN_OPS_CFLAGS", flags)

    return use
