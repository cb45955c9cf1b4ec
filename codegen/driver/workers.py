"""One process for each job, since only a process can be interrupted inside a call to C.

A fresh process also keeps an op's output from depending on which ops were derived before it.
"""

from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Generic, TypeVar

import click

from ..errors import WrongDerivative

Job = TypeVar("Job")
Result = TypeVar("Result")

# Forking saves each job an import of SymPy, but only Linux's system libraries survive it.
if sys.platform == "linux":
    _CONTEXT = multiprocessing.get_context("fork")
else:
    _CONTEXT = multiprocessing.get_context("spawn")


@dataclass(frozen=True)
class Failure:
    cause: str


class _Worker(Generic[Job, Result]):
    def __init__(self, function: Callable[[Job], Result], job: Job) -> None:
        self.job, self.start = job, time.monotonic()
        self.pipe, sender = _CONTEXT.Pipe(duplex=False)
        self._process = _CONTEXT.Process(target=_work, args=(function, job, sender), daemon=True)
        with sender:
            self._process.start()

    def receive(self) -> Result | Failure:
        try:
            outcome: Result | Failure = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            status = self._process.exitcode
            return Failure(f"its process died (status {status}), perhaps for lack of memory")
        return outcome

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def run_each(
    function: Callable[[Job], Result], jobs: Iterable[Job], seconds: float | None = None
) -> Generator[tuple[Job, Result | Failure], None, None]:
    """Each job with its outcome, as they finish. Only `seconds` puts a clock on a job."""
    waiting = deque(jobs)
    running: list[_Worker[Job, Result]] = []
    try:
        while waiting or running:
            while waiting and len(running) < _cores():
                running.append(_Worker(function, waiting.popleft()))
            left = seconds and running[0].start + seconds - time.monotonic()
            ready = wait([w.pipe for w in running], left)
            for worker in list(running):
                if worker.pipe in ready:
                    outcome = worker.receive()
                elif seconds is not None and time.monotonic() >= worker.start + seconds:
                    outcome = Failure(f"stopped after {seconds:g} seconds")
                else:
                    continue
                worker.stop()
                running.remove(worker)
                yield worker.job, outcome
    finally:
        for worker in running:
            worker.stop()


def run_with_progress(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    label: str,
    shown: bool,
    seconds: float | None = None,
) -> Iterator[tuple[Job, Result | Failure]]:
    """`run_each`, with a progress bar if it is to be `shown` and someone is watching."""
    hidden = not (shown and sys.stderr.isatty())
    with (
        closing(run_each(function, jobs, seconds)) as outcomes,
        click.progressbar(
            outcomes,
            length=len(jobs),
            label=label,
            show_pos=True,
            item_show_func=lambda done: getattr(done[0], "name", None) if done else None,
            hidden=hidden,
            file=sys.stderr,
        ) as bar,
    ):
        yield from bar


def _work(function: Callable[[Job], object], job: Job, sender: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    outcome = attempt(lambda job: sender.send(function(job)), job)
    if isinstance(outcome, Failure):
        sender.send(outcome)


def attempt(function: Callable[[Job], Result], job: Job) -> Result | Failure:
    try:
        return function(job)
    except WrongDerivative as error:
        return Failure(str(error))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}, {frame.name}"
        return Failure(f"gen-ops failed on it: {type(error).__name__}: {error} (at {place})")


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
