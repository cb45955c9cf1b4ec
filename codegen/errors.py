"""What the command reports as an error, with exit status 2."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from dataclasses import dataclass

_EXCERPT_WIDTH = 96


@dataclass(frozen=True)
class Excerpt:
    """One line of the user's text, and the place in it to point at."""

    text: str
    column: int
    width: int = 1

    def __str__(self) -> str:
        start = max(0, self.column - _EXCERPT_WIDTH // 2) if len(self.text) > _EXCERPT_WIDTH else 0
        shown = "".join(c if c.isprintable() else " " for c in self.text[start:][:_EXCERPT_WIDTH])
        indent = self.column - start
        return (
            f"    {shown}\n    {' ' * indent}{'^' * max(1, min(self.width, len(shown) - indent))}"
        )


@dataclass(frozen=True)
class Problem:
    cause: str
    file: str = ""
    line: int = 0
    op: str = ""
    excerpt: Excerpt | None = None

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        parts = (place, "error", self.op and f"op {self.op!r}", self.cause)
        return ": ".join(filter(None, parts)) + (f"\n{self.excerpt}" if self.excerpt else "")


class BadInput(Exception):
    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class Drift(Exception):
    """The package on disk is not what `ops.toml` gives."""


class AccuracyWarning(UserWarning):
    """No accurate form was found for some range of an op's arguments."""


class WrongDerivative(Exception):
    """A derivative disagrees with the formula's own differences."""


def did_you_mean(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    """A clause to end a message with: the nearest of `choices`, or else `otherwise`."""
    by_folded = {choice.casefold(): choice for choice in sorted(choices)}
    if close := difflib.get_close_matches(word.casefold(), by_folded):
        # difflib counts two swapped letters as two faults, and so takes `tahn` for `tan`.
        best = min(close, key=lambda choice: sorted(choice) != sorted(word.casefold()))
        return f"; did you mean {by_folded[best]!r}?"
    return f"; {otherwise}" if otherwise else ""
