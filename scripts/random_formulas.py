"""Generate ops from random formulas, verify each, and count those that break a promise.

    python scripts/random_formulas.py --count 1000

Formula number n is always the same one, so `--first n --count 1` repeats a failure.
"""

import argparse
import json
import math
import random
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from gen_ops.codegen.commands.project import open_library
from gen_ops.codegen.driver.workers import Failure, run_with_progress
from gen_ops.codegen.errors import BadInput
from gen_ops.codegen.holes.plan import Effort, glance
from gen_ops.codegen.pipeline import build_op
from gen_ops.codegen.spec import OpSpec

CRASH, WORSE, UNWARNED = "crashes", "is worse than plain", "misses outside a warned range"
REFUSED = "is refused by the reader"
REAL = "  where the formula is real"  # of those that miss
EFFORT = Effort(stride=0, sweeps=0, sieves=2, sieved=2**14, judged=150, rounds=3)
_CALLS = "exp log sqrt tanh sigmoid softplus erf atan asinh cosh sin abs log1p expm1"
_UNARY = [*(f"{name}(A)" for name in _CALLS.split()), "(A)**2", "(1 - A)", "(1 + A)", "exp(-A)"]
_BINARY = [*("(A + B)", "(A - B)", "(A*B)", "(A/B)") * 3, "max(A, B)", "(A if B > 0 else B)"]
_REDUCTIONS = ["sum(A)", "mean(A)", "logsumexp(A)", "max(A)", "(x - mean(A))", "(x/sum(A))"]


def table(number: int) -> str:
    """An `ops.toml` of one op. It has one to three variables, and every fifth is row-wise."""
    draw = random.Random(number)
    names, is_row = ["x", "y", "z"][: 1 + number % 3], number % 5 == 4

    def formula(leaves: list[str], calls: int, reduces: bool) -> str:
        if reduces and (not calls or draw.random() < 0.6):
            return draw.choice(_REDUCTIONS).replace("A", formula(leaves, calls, False))
        if calls and (len(leaves) == 1 or draw.random() < 0.4):
            return draw.choice(_UNARY).replace("A", formula(leaves, calls - 1, reduces))
        if len(leaves) == 1:
            return leaves[0]
        cut, share = draw.randrange(1, len(leaves)), draw.randint(0, calls)
        left, right = (
            formula(leaves[:cut], share, reduces),
            formula(leaves[cut:], calls - share, False),
        )
        return draw.choice(_BINARY).replace("A", left).replace("B", right)

    leaves = names + draw.choices(
        [*names, *names, "2"], k=draw.randint(len(names) == 1, 4 - len(names))
    )
    draw.shuffle(leaves)
    roles = {name: draw.choice(["inputs", "inputs", "data", "params"]) for name in names[1:]}
    lines = [
        f"inputs = {json.dumps(['x', *(n for n in roles if roles[n] == 'inputs')])}",
        f"data = {json.dumps([n for n in roles if roles[n] == 'data'])}",
        *(f"params.{name} = 1.5" for name in roles if roles[name] == "params"),
        *(f'domain.{name} = "(0, inf)"' for name in names if draw.random() < 0.25),
        f'expr = "{formula(leaves, draw.randint(1, 3), is_row)}"',
    ]
    return "\n".join(["[ops.f]", *(line for line in lines if not line.endswith("[]"))])


def read(number: int) -> OpSpec:
    with TemporaryDirectory() as folder:
        Path(folder, "ops.toml").write_text(table(number))
        return open_library(Path(folder, "ops.toml")).ops[0]


def faults(number: int, backend: str = "c") -> dict[str, str]:
    """An example of each promise that the formula breaks. A crash is raised."""
    try:
        spec = read(number)
    except BadInput as error:  # such as the largest entry of a constant
        return {REFUSED: str(error).splitlines()[0]}
    found = glance(build_op(spec), EFFORT, backend)
    holes = sorted(found.holes, key=lambda hole: hole.rank)
    kinds = {
        WORSE: [hole for hole in holes if hole.is_worse],
        UNWARNED: [hole for hole in holes if not hole.is_warned],
        REAL: [hole for hole in holes if not (hole.is_warned or math.isnan(hole.exact))],
    }
    return {
        kind: f"{e.label}, {e.dtype}: {e.size} roundings at {e.where}; {e.remark}"
        for kind, errors in kinds.items()
        for e in errors[-1:]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--count", type=int, default=1000)
    args = parser.parse_args()
    counts: Counter[tuple[bool, str]] = Counter()
    numbers = range(args.first, args.first + args.count)
    for number, outcome in run_with_progress(faults, numbers, "Trying", shown=True):
        broken = {CRASH: outcome.cause} if isinstance(outcome, Failure) else outcome
        counts.update((number % 5 == 4, kind) for kind in ["tried", *broken])
        for kind, example in broken.items():
            print(
                f"{number} {kind}: {'; '.join(table(number).splitlines()[1:])}\n    {example}",
                flush=True,
            )
    print(f"{'':32}elementwise  row-wise")
    for kind in ("tried", REFUSED, CRASH, WORSE, UNWARNED, REAL):
        print(f"{kind:32}{counts[False, kind]:11}{counts[True, kind]:10}")
    sys.exit(any(kind not in ("tried", REFUSED) for _, kind in counts))


if __name__ == "__main__":
    main()
