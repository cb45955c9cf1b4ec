import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from gen_ops.codegen import pipeline
from gen_ops.codegen.driver import build_ops, cache, workers
from gen_ops.codegen.driver.workers import Failure, run_each
from gen_ops.codegen.errors import BadInput
from gen_ops.codegen.read import read_library

# Other tests may have started JAX's or a kernel's threads in this process; workers use neither.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def library(tmp_path, monkeypatch):
    monkeypatch.setenv("GEN_OPS_CACHE_DIR", str(tmp_path / "cache"))
    (tmp_path / "ops.toml").write_text('ops.f.expr = "2*x"\nops.g.expr = "3*x"')
    return read_library(tmp_path / "ops.toml", ["numpy"])


def same(a, b):
    return repr(a) == repr(b)  # programs hold NaN, which is not equal to itself


def misbehave(how):
    if how == "hangs in C":
        return sum(range(10**18))
    if how == "dies":
        os.kill(os.getpid(), signal.SIGTERM)
    return bytes(10**6) if how == "answers at length" else int(how)


def fail(spec, stabiliser):
    raise AssertionError("derived again")


def test_one_job_cannot_take_the_others_down():
    jobs = ["hangs in C", "dies", "raises", "answers at length", "7"]
    outcomes = dict(run_each(misbehave, jobs, seconds=2))
    assert (outcomes["7"], outcomes["answers at length"]) == (7, bytes(10**6))
    assert outcomes["hangs in C"].cause.startswith("stopped after 2 seconds")
    assert "died" in outcomes["dies"].cause
    assert isinstance(outcomes["raises"], Failure)
    assert "ValueError" in outcomes["raises"].cause
    assert not multiprocessing.active_children()


def test_leaving_early_stops_the_workers():
    outcomes = run_each(misbehave, ["7", "hangs in C"], seconds=60)
    assert next(outcomes) == ("7", 7)
    outcomes.close()
    assert not multiprocessing.active_children()


def test_no_clock_stops_an_op(library, monkeypatch):
    days = itertools.count(step=86_400)
    monkeypatch.setattr(workers, "time", SimpleNamespace(monotonic=days.__next__))
    assert [op.spec.name for op in build_ops(library)] == ["f", "g"]


def test_a_program_may_still_put_a_clock_on_each_op(library, monkeypatch):
    monkeypatch.setattr("gen_ops.codegen.driver.build.SECONDS_PER_OP", 0.1)
    monkeypatch.setattr(pipeline, "build_op", lambda *_, **__: misbehave("hangs in C"))
    with pytest.raises(BadInput, match=r"ops\.toml:2: error: op 'g': stopped after 0\.1 seconds"):
        build_ops(library)


def test_a_failed_op_is_named_with_its_line(library, monkeypatch):
    monkeypatch.setattr(pipeline, "build_op", fail)
    with pytest.raises(BadInput, match=r"ops\.toml:2: error: op 'g': gen-ops failed on it"):
        build_ops(library)


def test_only_a_changed_op_is_derived_again(library, monkeypatch):
    ops = build_ops(library)
    monkeypatch.setattr(pipeline, "build_op", fail)
    assert same(build_ops(library), ops)

    f, g = library.ops
    documented = replace(f, doc="Twice x.")
    assert same(build_ops(replace(library, ops=(documented,))), [replace(ops[0], spec=documented)])
    with pytest.raises(BadInput) as error:
        build_ops(replace(library, ops=(f, replace(g, order=3))))
    assert [problem.op for problem in error.value.problems] == ["g"]


def test_a_damaged_or_unusable_cache_is_harmless(library, tmp_path, monkeypatch):
    ops = build_ops(library)
    first, second = (tmp_path / "cache" / "ops").iterdir()
    first.write_bytes(first.read_bytes()[:-9])
    second.write_bytes(second.read_bytes()[:50] + b"damage" + second.read_bytes()[56:])
    assert same(build_ops(library), ops)
    monkeypatch.setenv("GEN_OPS_CACHE_DIR", str(tmp_path / "ops.toml" / "not a folder"))
    assert same(build_ops(library), ops)


def test_a_change_to_the_generator_misses_the_cache(library, tmp_path, monkeypatch):
    stage = tmp_path / "stage.py"
    monkeypatch.setattr(cache, "pipeline_sources", lambda: [stage])
    monkeypatch.setattr(cache, "generator_digest", cache.generator_digest.__wrapped__)
    stage.write_text("before")
    cache.store(library.ops[0], "an op")
    assert cache.load(library.ops[0]) == "an op"
    stage.write_text("after")
    assert cache.load(library.ops[0]) is None


def test_the_key_covers_every_module_that_the_pipeline_loads():
    script = """
import sys
import gen_ops
before = set(sys.modules)
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.spec import OpSpec, Variable
from gen_ops.symbolic.expr import call, variable
build_op(OpSpec("f", (Variable("x"),), (call("exp", variable("x")) - 1,)))
for name in set(sys.modules) - before:
    if name.startswith("gen_ops."):
        print(sys.modules[name].__file__)
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    assert Path(pipeline.__file__) in map(Path, loaded)
    assert set(map(Path, loaded)) <= set(cache.pipeline_sources())
