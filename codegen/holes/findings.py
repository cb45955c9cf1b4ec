"""The worst errors that were found in one op, and how they are told."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from gen_ops.symbolic.naming import Wrt

from ..explain.lines import number_text


@dataclass(frozen=True)
class Error:
    """One partial at one point, beside the ball reference."""

    label: str
    dtype: str
    roundings: float
    is_hole: bool
    is_warned: bool  # a hole inside a range that the op warns about
    is_worse: bool  # a hole at which the formula as typed meets the measure
    where: str
    got: float
    exact: float
    rank: float  # rises with the error; with no digit left, it rises as the point gets plainer
    wrt: Wrt

    @property
    def size(self) -> str:
        return f"{self.roundings:.1f}" if self.roundings < 1000 else f"{self.roundings:.2g}"

    @property
    def remark(self) -> str:
        if not self.is_hole:
            return ""
        got, exact = (number_text(value, self.dtype) for value in (self.got, self.exact))
        kind = "hole, as warned" if self.is_warned else "HOLE"
        return f"{kind}: got {got}, exact {exact}" + " (right as typed)" * self.is_worse


@dataclass
class Findings:
    labels: tuple[str, ...] = ()  # of the partials, in order
    backend: str = ""
    worst: dict[tuple[str, str, bool], Error] = field(default_factory=dict)
    holes: list[Error] = field(default_factory=list)  # all that were confirmed
    # Points that were "swept", "sieved", "judged" by the reference, "real" there, or "undecided".
    counts: Counter[str] = field(default_factory=Counter)

    def note(self, error: Error) -> None:
        self.holes += [error] * error.is_hole
        self._rank(error)

    def _rank(self, error: Error) -> None:
        key = error.label, error.dtype, error.is_warned
        if key not in self.worst or error.rank > self.worst[key].rank:
            self.worst[key] = error

    def add(self, other: Findings) -> None:
        self.labels = tuple(dict.fromkeys(self.labels + other.labels))
        self.backend = other.backend
        self.holes += other.holes
        self.counts += other.counts
        for error in other.worst.values():
            self._rank(error)

    @property
    def errors(self) -> list[Error]:
        """The worst of each partial and dtype, and after it the worst inside a warned range."""
        keys = sorted(self.worst, key=lambda key: (self.labels.index(key[0]), *key[1:]))
        return [self.worst[key] for key in keys]

    @property
    def method(self) -> str:
        swept, undecided = self.counts["swept"], self.counts["undecided"]
        sampled = swept + self.counts["sieved"]
        points = [f"{sampled:,} float32 points"] * bool(sampled)
        if swept == 2**32:
            points = ["all 2^32 float32 inputs"]
        points.append(f"{self.counts['judged']:,} in ball arithmetic")
        points += [f"{undecided:,} suspects that it could not decide"] * bool(undecided)
        return f"{'C' if self.backend == 'c' else 'NumPy'} kernels, {', '.join(points)}"

    def lines(self) -> Iterator[str]:
        width = max(map(len, self.labels))
        for e in self.errors:
            where = f"  at {e.where}" * bool(e.roundings)
            yield f"  {e.label:{width}}  {e.dtype}  {e.size:>7}{where}  {e.remark}".rstrip()
