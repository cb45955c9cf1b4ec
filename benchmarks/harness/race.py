"""Times contenders on one cell. Each lives in its own process, and only one runs at a time."""

from __future__ import annotations

import json
import math
import os
import pkgutil
import resource
import statistics
import time
import timeit
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import click
import numpy as np

from .cells import Cell, Step

# Contenders take rounds in turn, so that a slow spell of the machine falls on all of them.
_ROUNDS, _MOST_ROUNDS = 3, 6
# A neighbour on the same core can halve the speed for seconds, so a quick step gets more chances.
_QUICK_ROUNDS, _TINY_ROUNDS = 8, 16
_TINY_SECONDS = 0.001
_CONFIRMED, _BEHIND = 1.15, 1.5
_BATCH_SECONDS = 0.002
_REST_SECONDS = 0.01  # for the last contender's threads to stop spinning
_MOST_WARM_UPS = 6
_SAMPLE = 4001  # elements of each result that are compared
# In bfloat16, the weight gradient of PyTorch's layer norm is far off for many rows.
_TOLERANCE = {"bfloat16": 0.25, "float32": 1e-3, "float64": 1e-9}
# glibc keeps freed memory, in huge pages, for every contender. gen-ops keeps none of its own.
_WARM_ALLOCATOR = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
    "MALLOC_ARENA_MAX": "1",
    # Small cached chunks would keep PyTorch's aligned blocks from merging for reuse.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
    "GEN_OPS_SPARE_MB": "0",
}
LIMIT = "g*x"

_step: Step  # in a contender's process


class Race(ExitStack):
    """`contenders` maps each name to `module:function`, which makes a cell's `Step`."""

    def __init__(self, contenders: Mapping[str, str], package: str, cache: Path) -> None:
        super().__init__()
        os.environ.update(_WARM_ALLOCATOR)
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache.absolute() / "inductor")
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # leaves no compile workers running
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache.absolute() / "jax")
        self._contenders, self._package = contenders, package
        self._processes = {
            name: self.enter_context(ProcessPoolExecutor(1, get_context("spawn")))
            for name in contenders
        }

    def prepare(self, cell: Cell) -> dict[str, list[Any]]:
        """Compile and run each contender once. Gives samples of the results."""
        started = {
            name: process.submit(_prepare, self._contenders[name], cell, self._package)
            for name, process in self._processes.items()
        }
        self._ready = {name: samples for name, job in started.items() if (samples := job.result())}
        return dict(self._ready)

    def time(self, seconds: float, peers: Sequence[str] = ()) -> dict[str, float]:
        """Each contender's time for a step of the prepared cell: its best round's median.

        Only the fastest of `peers` counts, so one that is both slow and far behind gets one round.
        """
        rounds: dict[str, list[float]] = {name: [] for name in self._ready}
        for _ in range(_TINY_ROUNDS):
            for name, times in rounds.items():
                leader = min((t for peer in peers for t in rounds.get(peer, ())), default=math.inf)
                is_out = name in peers and min(times, default=0) > max(seconds, _BEHIND * leader)
                if not is_out and not _is_settled(times, seconds):
                    time.sleep(_REST_SECONDS)
                    length = seconds / _ROUNDS / (3 if min(times, default=1) < _TINY_SECONDS else 1)
                    times.append(self._processes[name].submit(_time, length).result())
        return {name: min(times) for name, times in rounds.items()}


def measure(
    cells: Sequence[Cell],
    contenders: Mapping[str, str],
    peers: Sequence[str],
    package: str,
    seconds: float,
    cache: Path,
    warm: bool,
    results: Path | None,
) -> dict[Cell, dict[str, float]]:
    """Each cell's times, with those that `results` had. With `warm`, it only compiles."""
    for name, contender in contenders.items() if warm else ():
        with Race({name: contender}, package, cache) as race:
            for cell in cells:
                race.prepare(cell)
                click.echo(f"{cell}: {name} is ready", err=True)
    if warm:
        return {}
    saved = json.loads(results.read_text()) if results and results.exists() else {}
    with Race(contenders, package, cache) as race:
        for cell in cells:
            samples = race.prepare(cell)
            samples.pop(LIMIT, None)
            check_agreement(cell, samples)
            times = saved[str(cell)] = saved.get(str(cell), {}) | race.time(seconds, peers)
            listed = ", ".join(f"{name} {time * 1e6:,.0f}" for name, time in times.items())
            click.echo(f"{cell}: {listed} us", err=True)
            if results:
                results.write_text(json.dumps(saved, indent=1))
    return {cell: saved[str(cell)] for cell in cells}


def _is_settled(times: Sequence[float], seconds: float) -> bool:
    """Whether the best round has been confirmed. Steps that outlast `seconds` vary little."""
    if len(times) < 2:
        return False
    best, second, *_ = sorted(times)
    if best < seconds / _ROUNDS:
        return len(times) >= (_TINY_ROUNDS if best < _TINY_SECONDS else _QUICK_ROUNDS)
    needed = _ROUNDS if second < _CONFIRMED * best else _MOST_ROUNDS
    return best > seconds or len(times) >= needed


def check_agreement(cell: Cell, samples: Mapping[str, Sequence[Any]]) -> None:
    """Each result must match the first contender's, relative to the element or to a typical one."""
    tolerance, typical = _TOLERANCE[cell.dtype], np.max if cell.dtype == "bfloat16" else np.median
    first = next(iter(samples), "")
    for name, results in samples.items():
        for position, (found, expected) in enumerate(zip(results, samples[first], strict=True)):
            np.testing.assert_allclose(
                found,
                expected,
                rtol=tolerance,
                atol=tolerance * typical(np.abs(expected)),
                equal_nan=False,
                err_msg=f"{cell}: result {position} of {name} differs from that of {first}",
                strict=True,
            )


def _prepare(contender: str, cell: Cell, package: str) -> list[Any]:
    global _step
    _step = pkgutil.resolve_name(contender)(cell, package)
    try:
        flat = [result.reshape(-1) for result in _step()]
    except RuntimeError as error:
        if type(error).__name__ != "InductorError":
            raise
        click.echo(f"{cell}: {contender} sits out, since Inductor fails on it", err=True)
        return []
    samples = [x[:: math.prod(x.shape) // _SAMPLE | 1].tolist() for x in flat]
    del flat
    for _ in range(_MOST_WARM_UPS):  # until the heap has stopped growing
        faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        _step()
        if resource.getrusage(resource.RUSAGE_SELF).ru_minflt == faults:
            break
    return [np.array(sample, float) for sample in samples]


def _time(seconds: float) -> float:
    """The median over batches. The first step only warms up, unless it takes all the time."""
    timer = timeit.Timer(_step)
    deadline = time.perf_counter() + seconds
    first = timer.timeit(1)
    number = math.ceil(_BATCH_SECONDS / first)
    times = []
    while time.perf_counter() < deadline:
        times.append(timer.timeit(number) / number)
    return statistics.median(times or [first])
