"""Share one op's verification out as jobs, which can run in processes of their own."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from gen_ops import native
from gen_ops.accuracy.sampling import Sampler
from gen_ops.symbolic.domain import Interval

from ..program import DTYPES, Op
from ..verify.draw import Draw
from .findings import Findings
from .hunt import Hunt
from .package import scratch_package, shipped
from .rows import LAYOUTS, RowTrial
from .shaped import try_shaped
from .sweep import sweep
from .trial import Trial


class Effort(NamedTuple):
    stride: int  # between the float32 inputs of a sweep, or 0 for no sweep
    sweeps: int  # jobs
    sieves: int  # jobs
    sieved: int  # points in each
    judged: int  # random points of each dtype, for a formula of the usual size
    rounds: int  # of a climb


FULL = Effort(stride=1, sweeps=32, sieves=4, sieved=2**20, judged=1500, rounds=12)
QUICK = Effort(stride=256, sweeps=1, sieves=2, sieved=2**15, judged=200, rounds=4)
_GLANCE = Effort(stride=0, sweeps=0, sieves=1, sieved=2**11, judged=24, rounds=1)
_SHAPED_COST = 8  # of judging an element with fixed shapes, in points
_CHUNK = 2**16  # points at a time


@dataclass(frozen=True, eq=False)
class Job:
    op: Op
    folder: Path
    result: int
    copies: tuple[int, ...]  # the layout of the row, if the op is row-wise
    kind: Literal["float32", "float64", "sieve", "sweep"]
    part: int
    effort: Effort
    seed: int
    backend: str | None


def jobs(
    op: Op, folder: Path, effort: Effort = FULL, seed: int = 0, backend: str | None = None
) -> list[Job]:
    """The slowest first."""
    if op.shaped:
        return [Job(op, folder, 0, (), dtype, 0, effort, seed, backend) for dtype in DTYPES]
    arrays = op.spec.inputs + op.spec.data
    is_swept = not op.rows and len(arrays) == 1 and isinstance(arrays[0].domain, Interval)
    sieves = 1 if is_swept and not op.spec.params else effort.sieves
    counts = {"float64": 1, "float32": 1, "sieve": sieves, "sweep": is_swept * effort.sweeps}
    return [
        Job(op, folder, result, copies, kind, part, effort, seed, backend)  # type: ignore[arg-type]
        for kind, count in counts.items()
        for part in range(count)
        for result in range(len(op.spec.results))
        for copies in (LAYOUTS if op.rows else [()])
    ]


def glance(op: Op, effort: Effort = _GLANCE, backend: str = "numpy") -> Findings:
    """In this process and with no package. By default, from a few points and with no compiler."""
    found = Findings()
    with scratch_package([op]) as folder:
        for job in jobs(op, folder, effort, backend=backend):
            if effort is not _GLANCE or job.copies in ((), LAYOUTS[0]):
                found.add(run(job))
    return found


def run(job: Job) -> Findings:
    function = shipped(job.folder, job.op.spec)
    function = function.on_backend(job.backend) if job.backend else function
    random = np.random.default_rng([job.seed, job.part, *job.kind.encode()])
    if job.op.shaped:
        with np.errstate(all="ignore"):
            return try_shaped(job.op, function, job.kind, job.effort.judged // _SHAPED_COST, random)
    arguments = job.op, job.result, function
    trial = RowTrial(*arguments, job.copies) if job.copies else Trial(*arguments)
    if function.backend == "c":
        native.set_num_threads(1)  # the other cores have jobs of their own
    hunt, dtype = Hunt(trial), "float64" if job.kind == "float64" else "float32"
    with np.errstate(all="ignore"):
        draw = Draw(trial.subject, dtype, random)
        (_judge if job.kind in DTYPES else _sieve if job.kind == "sieve" else _sweep)(
            job, hunt, draw
        )
    return hunt.findings


def _judge(job: Job, hunt: Hunt, draw: Draw) -> None:
    """With no sieve, so that a fault that both dtypes share is found in any binade."""
    subject, effort = hunt.trial.subject, job.effort
    count = effort.judged * subject.density / hunt.trial.cost
    tables = [draw.points(math.ceil(count / 2), at_defaults) for at_defaults in (False, True)]
    if not job.copies:
        step, is_lone = FULL.judged // effort.judged, len(subject.names) == 1
        narrow = Draw(subject, "float32", draw.random)
        tables.append(narrow.ladder(1 if is_lone and effort.stride else step))
        if draw.dtype == "float64":  # which has eight times the binades
            tables.append(draw.ladder(step if is_lone else round(8 * step / subject.density)))
        rows = Sampler(subject, draw.dtype, f"verify {job.seed}").landmarks()
        tables.append(np.array([*rows, (math.nan, *draw.typical[1:, 0])]).T)
    tables = [table for table in tables if table.size]
    judge = functools.partial(hunt.judge, dtype=draw.dtype)
    ranks = np.hstack(list(map(judge, tables)))
    if draw.dtype == "float64":
        width = math.ceil(count / effort.rounds / len(hunt.labels))
        hunt.climb(draw, np.hstack(tables), ranks, judge, width, effort.rounds)


def _sieve(job: Job, hunt: Hunt, draw: Draw) -> None:
    count = max(64, job.effort.sieved // hunt.trial.cost)
    chunk = min(count, max(64, _CHUNK // hunt.trial.cost))
    tables, ranks = [], []
    for _ in range(count // chunk):
        table = draw.points(chunk, at_defaults=bool(job.part % 2))
        found = hunt.sieve(table)
        best = np.unique(np.argpartition(-found, 32)[:, :32])
        tables.append(table[:, best])
        ranks.append(found[:, best])
    width = max(64, chunk // 32)
    hunt.climb(draw, np.hstack(tables), np.hstack(ranks), hunt.sieve, width, job.effort.rounds)


def _sweep(job: Job, hunt: Hunt, draw: Draw) -> None:
    size = 2**32 // job.effort.sweeps
    sweep(hunt, draw, range(job.part * size, (job.part + 1) * size, job.effort.stride))
    if job.result:  # the same inputs again
        del hunt.findings.counts["swept"]
