"""A call in a new interpreter.

A notebook or a training script may have threads, which a fork would break, and may have no guard
around its main code, which `multiprocessing` would run again.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
# Collections during imports, and threads that never work, would only cost time.
_CHILD = """
import gc, os, pickle, sys
gc.set_threshold(100_000)
os.environ["OPENBLAS_NUM_THREADS"] = "1"
reply = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
sys.path[:] = pickle.load(sys.stdin.buffer)
function, arguments = pickle.load(sys.stdin.buffer)
pickle.dump(function(*arguments), reply)
reply.close()
os._exit(0)
"""


def call_apart(function: Callable[..., T], *arguments: object) -> T:
    request = pickle.dumps(list(map(os.fspath, sys.path))) + pickle.dumps((function, arguments))
    run = subprocess.run([sys.executable, "-P", "-c", _CHILD], input=request, capture_output=True)
    if run.returncode:
        errors = run.stderr.decode(errors="replace")
        raise RuntimeError(f"the generator's process ended with status {run.returncode}\n{errors}")
    result: T = pickle.loads(run.stdout)
    return result
