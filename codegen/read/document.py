"""A TOML file, and the problems found in it, each with its line."""

from __future__ import annotations

import io
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

from ..errors import BadInput, Excerpt, Problem
from .limits import MAX_FILE_BYTES

Keys: TypeAlias = tuple[str, ...]  # the path to a value, as in ("ops", "focal", "expr")

_TOKEN = re.compile(
    r'''"""(?:[^"\\]+|\\.|"(?!""))*+"{3,5}'''
    r"""|'''.*?'{3,5}|"(?:[^"\\]+|\\.)*+"|'[^']*'|#[^\n]*|[][{}=\n]""",
    re.DOTALL,
)


class Document:
    def __init__(self, name: str = "", text: str = "") -> None:
        self.name = name
        self.text = text
        self.problems: list[Problem] = []

    @classmethod
    def open(cls, path: Path) -> Document:
        try:
            with path.open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
            if len(content) > MAX_FILE_BYTES:
                cause = f"the file is too large: the limit is {MAX_FILE_BYTES // 10**6} MB"
            else:
                return cls(str(path), io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read())
        except FileNotFoundError:
            cause = "no such file; `gen-ops init` writes a starter, and --config names another"
        except OSError as error:
            cause = f"cannot read the file: {error.strerror}"
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            cause = "this is not UTF-8 text; save the file with the UTF-8 encoding"
            raise BadInput(Problem(cause, str(path), line)) from None
        raise BadInput(Problem(cause, str(path)))

    def parse(self) -> dict[str, Any]:
        try:
            return tomllib.loads(self.text)
        except (ValueError, RecursionError) as error:
            raise BadInput(self._syntax_problem(str(error))) from None

    def report(self, keys: Keys, cause: str, excerpt: Excerpt | None = None, row: int = 0) -> None:
        """Note a problem with the value at `keys`, or with line `row` of that string."""
        op = keys[1] if len(keys) > 1 and keys[0] == "ops" else ""
        self.problems.append(Problem(cause, self.name, self.line(keys, row), op, excerpt))

    def raise_problems(self) -> None:
        if self.problems:
            raise BadInput(*sorted(dict.fromkeys(self.problems), key=lambda p: p.line))

    def line(self, keys: Keys, row: int | None = None) -> int:
        while keys and keys not in self._statements:
            keys = keys[:-1]
        line, value = self._statements.get(keys, (0, ""))
        if row is None:
            return line
        # TOML drops a line break that follows the opening quotes.
        dropped = bool(re.match(r"""\s*("{3}|'{3})\n""", value))
        return line + min(row + dropped, value.count("\n"))

    @cached_property
    def _statements(self) -> dict[Keys, tuple[int, str]]:
        """For each key, its line and its value as typed; tomllib keeps neither."""
        found: dict[Keys, tuple[int, str]] = {}
        table: Keys = ()
        for line, key, value in _split_statements(self.text):
            if key.lstrip()[:1] in ("", "#"):
                continue
            keys = _first_path(tomllib.loads(f"{key}\n" if value is None else f"{key} = 0"))
            if value is None:
                table = keys
            else:
                keys = table + keys
            for length in range(1, len(keys) + 1):
                found.setdefault(keys[:length], (line, value or ""))
        return found

    def _syntax_problem(self, message: str) -> Problem:
        cause, _, place = message.partition(" (at ")
        cause = f"invalid TOML: {cause}"
        lines = self.text.split("\n")
        if not (match := re.match(r"line (\d+), column (\d+)", place)):
            hint = "; is a quote or a bracket left open?" if place else ""
            return Problem(cause + hint, self.name, len(self.text.rstrip().split("\n")))
        line, column = map(int, match.groups())
        character = lines[line - 1][column - 1 : column]
        if not character.isascii():
            name = unicodedata.name(character, "character").lower()
            cause += f"; outside quotes TOML is ASCII, and this {name} is not"
        elif "\\" in lines[line - 1]:
            cause += "; text in 'single quotes' keeps its backslashes"
        elif "Invalid value" in cause:
            cause += '; text such as a formula needs "quotes"'
        return Problem(cause, self.name, line, excerpt=Excerpt(lines[line - 1], column - 1))


def _split_statements(text: str) -> Iterator[tuple[int, str, str | None]]:
    """(line, key, value) for each statement of valid TOML; a header or a comment has no value."""
    text += "\n"
    line, start, depth, equals = 1, 0, 0, None
    for token in _TOKEN.finditer(text):
        depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
        if token[0] == "=" and equals is None:
            equals = token.start()
        elif token[0] == "\n" and depth == 0:
            if equals is None:
                yield line, text[start : token.start()], None
            else:
                yield line, text[start:equals], text[equals + 1 : token.start()]
            line += text.count("\n", start, token.end())
            start, equals = token.end(), None


def _first_path(table: object) -> Keys:
    keys: list[str] = []
    while isinstance(table, dict) and table:
        key, table = next(iter(table.items()))
        keys.append(key)
    return tuple(keys)
