"""Building, the cache and the thread pool, each seen from fresh processes."""

import os
import shutil
import subprocess
import sys
import textwrap

import pytest
from gen_ops import native
from gen_ops.cache import cache_dir
from gen_ops.native import runtime
from gen_ops.symbolic.expr import call, variable

PRELUDE = """
import os, sys
import numpy as np
from gen_ops import native
x = np.linspace(0, 1, 1 << 20)
def run():
    assert np.allclose(native.load(sys.argv[1]).ufunc("value")(x), np.exp(x))
def threads():
    return len(os.listdir("/proc/self/task"))
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")


@pytest.fixture(scope="module")
def source(write_c):
    return write_c({"value": call("exp", variable("x"))}, inputs=("x",))


def start(source, code="run()", **environment):
    return subprocess.Popen(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code), source],
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    try:
        output = process.communicate(timeout=120)[0]
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def test_two_processes_fill_the_cache_and_a_third_starts_no_compiler(source, tmp_path):
    for process in [start(source, GEN_OPS_CACHE_DIR=tmp_path) for _ in range(2)]:
        finish(process)
    built = list((tmp_path / "native").glob("*.so"))
    assert len(built) == 2  # the run time and the op
    finish(
        start(source, "import subprocess; del subprocess.Popen; run()", GEN_OPS_CACHE_DIR=tmp_path)
    )
    for path in built:
        os.truncate(path, 5000)
    finish(start(source, GEN_OPS_CACHE_DIR=tmp_path))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_warnings_as_errors_do_not_stop_a_build(source, use_toolchain, monkeypatch, compiler):
    use_toolchain(compiler, monkeypatch)
    finish(start(source, GEN_OPS_CFLAGS="-Wall -Wextra -Werror"))


def test_an_edited_header_or_another_flag_is_built_anew(source, tmp_path, monkeypatch):
    copy = shutil.copytree(source.parent, tmp_path / "a folder") / source.name
    assert native.load(copy).ufunc("value")(0.0) == 1
    maths = copy.with_name("gen-ops-math.h")
    maths.write_text(maths.read_text().replace("head0 * head1 * partial", "FACTOR * partial"))
    with pytest.raises(native.Unavailable, match="FACTOR"):
        native.load(copy)
    for factor in (2, 3):
        monkeypatch.setenv("GEN_OPS_CFLAGS", f"-DFACTOR={factor}")
        assert native.load(copy).ufunc("value", 1)(1.0, 0.0) == factor


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [
        ("CC", "no-such-compiler", "'no-such-compiler', named by CC, was not found"),
        ("CC", "false", "failed on op.c: exit status 1"),
        ("CC", "'cc", "cannot read CC"),
        ("GEN_OPS_CFLAGS", "-ffast-math", "undo the stable forms"),
        ("GEN_OPS_CACHE_DIR", __file__, "Not a directory"),
    ],
)
def test_unavailable_says_why(source, monkeypatch, variable, value, reason):
    native.build([source])
    monkeypatch.setenv(variable, value)
    with pytest.raises(native.Unavailable, match=reason):
        native.build([source])


def test_no_compiler_at_all(source, monkeypatch, tmp_path):
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(native.Unavailable, match="install gcc or clang"):
        native.load(source)


@pytest.mark.parametrize(
    ("files", "cpus"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 64),
        ({"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "800000 100000"}, 3),
        ({"other/cpu.max": "100000 100000"}, 64),
        ({"cpu/old/cpu.cfs_quota_us": "400000", "cpu/old/cpu.cfs_period_us": "100000"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_containers_quota_limits_the_threads(monkeypatch, tmp_path, files, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(runtime, "_GROUPS", tmp_path)
    monkeypatch.setattr(runtime, "_OWN_GROUPS", tmp_path / "own")
    for name, text in (files | {"own": "2:memory:/other\n1:cpu,cpuacct:/old\n0::/pod/job"}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert runtime.usable_cpus() == cpus


def test_the_cache_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("GEN_OPS_CACHE_DIR", "")
    assert cache_dir() == tmp_path / "gen-ops"
    monkeypatch.setenv("GEN_OPS_CACHE_DIR", str(tmp_path / "mine"))
    assert cache_dir() == tmp_path / "mine"


@on_linux
@pytest.mark.parametrize(("setting", "workers"), [("1", 0), ("3", 2), ("", 0), ("many", 0)])
def test_the_thread_count_follows_the_setting_or_else_the_affinity(source, setting, workers):
    code = """
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    before = threads()
    run()
    print(threads() - before)
    """
    output = finish(start(source, code, GEN_OPS_NUM_THREADS=setting))
    assert output.split()[-1] == str(workers)
    assert ("is ignored" in output) == (setting == "many")


@on_linux
def test_openmps_setting_limits_the_threads(source):
    code = """
    os.sched_getaffinity = lambda _: range(8)
    native.runtime._quotas = tuple
    before = threads()
    run()
    print(threads() - before)
    """
    for setting, workers in [("1", 0), ("3,2", 2)]:
        output = finish(start(source, code, OMP_NUM_THREADS=setting, GEN_OPS_NUM_THREADS=""))
        assert int(output) == workers


@on_linux
def test_torch_ops_follow_pytorchs_thread_count(source):
    pytest.importorskip("torch")
    code = """
    import torch
    from gen_ops.ops import torch_ops
    rows = torch.from_numpy(x).view(1024, -1)
    for count in (1, 3):
        torch.set_num_threads(count)
        before = threads()
        torch_ops.mish(rows), torch_ops.softmax(rows)
        print(threads() - before)
    """
    assert finish(start(source, code, GEN_OPS_NUM_THREADS=8)).split() == ["0", "2"]


@on_linux
def test_a_child_forked_in_mid_call_starts_its_own_workers(source):
    code = """
    import threading
    run()
    ufunc = native.load(sys.argv[1]).ufunc("value")
    def keep_busy():
        while True:
            ufunc(x)
    threading.Thread(target=keep_busy, daemon=True).start()
    for _ in range(10):
        if not os.fork():
            os._exit(0 if np.allclose(ufunc(x), np.exp(x)) and threads() == 3 else 1)
        assert os.wait()[1] == 0
    """
    finish(start(source, code, GEN_OPS_NUM_THREADS=3))


def test_workers_follow_their_callers_float_mode_beside_pytorch(source):
    pytest.importorskip("torch")
    code = """
    import torch
    ufunc, deep = native.load(sys.argv[1]).ufunc("value"), np.full(1 << 20, -720.0)
    for flush in (False, True, False):
        flushing = torch.set_flush_denormal(flush) and flush
        assert torch.from_numpy(x).exp().sum() > 0
        bits = ufunc(deep).view(np.int64)
        assert (bits == bits[0]).all() and (bits[0] == 0) == flushing
    """
    finish(start(source, code, GEN_OPS_NUM_THREADS=3))
