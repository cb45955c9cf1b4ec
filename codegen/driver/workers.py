"""One process for each job, since only a process can be stopped inside a call to C.

A fresh process also keeps an op's output from depending on which ops were derived before it.
"""

from __future__ import annotations

import math
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Generic, TypeVar

from ..errors import WrongDerivative

Job = TypeVar("Job")
Result = TypeVar("Result")

# Forking saves each job an import of SymPy, but only Linux's system libraries survive it.
if sys.platform == "linux":
    _CONTEXT = multiprocessing.get_context("fork")
else:
    _CONTEXT = multiprocessing.get_context("spawn")
_GRACE_SECONDS = 10


@dataclass(frozen=True)
class Failure:
    cause: str


class _Worker(Generic[Job, Result]):
    def __init__(self, function: Callable[[Job], Result], job: Job, seconds: float) -> None:
        self.job = job
        self.deadline = time.monotonic() + seconds
        self.pipe, sender = _CONTEXT.Pipe(duplex=False)
        arguments = (function, job, sender, seconds)
        self._process = _CONTEXT.Process(target=_work, args=arguments, daemon=True)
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
    function: Callable[[Job], Result], jobs: Iterable[Job], seconds: float
) -> Generator[tuple[Job, Result | Failure], None, None]:
    """Each job with its outcome, as they finish. A job is stopped once it has had `seconds`."""
    waiting = deque(jobs)
    running: list[_Worker[Job, Result]] = []
    try:
        while waiting or running:
            while waiting and len(running) < _cores():
                running.append(_Worker(function, waiting.popleft(), seconds))
            ready = wait([w.pipe for w in running], running[0].deadline - time.monotonic())
            for worker in list(running):
                if worker.pipe in ready:
                    outcome = worker.receive()
                elif time.monotonic() >= worker.deadline:
                    advice = "lower its `order`, or split the formula into smaller ops"
                    outcome = Failure(f"stopped after {seconds:g} seconds; {advice}")
                else:
                    continue
                worker.stop()
                running.remove(worker)
                yield worker.job, outcome
    finally:
        for worker in running:
            worker.stop()


def _work(function: Callable[[Job], object], job: Job, sender: Connection, seconds: float) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers Ctrl-C
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        # Ends this process even if the parent was killed before it could.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(math.ceil(seconds) + _GRACE_SECONDS)
    try:
        sender.send(function(job))
    except WrongDerivative as error:
        sender.send(Failure(str(error)))
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}:{frame.lineno}, {frame.name}"
        sender.send(Failure(f"gen-ops failed on it: {type(error).__name__}: {error} (at {place})"))


def _cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
