"""From a formula's text to its syntax tree. Nothing is executed."""

from __future__ import annotations

import ast
import re
import sys
import warnings
from dataclasses import dataclass

from ..errors import Excerpt
from .document import Document, Keys
from .limits import MAX_FORMULA_CHARACTERS, MAX_NESTING

_NESTED = f"the formula is nested over {MAX_NESTING} deep"
_TOO_DEEP = f"{_NESTED}; give its parts names"


class Refusal(Exception):
    """Why a part of a formula cannot be read. Whoever catches it knows the place."""


class Source:
    """A formula as typed, and as Python reads it: with no indents, and `**` for `^`."""

    def __init__(self, text: str, document: Document, keys: Keys) -> None:
        self.text = text
        self._causes: set[str] = set()
        self._document, self._keys = document, keys
        self._typed = re.split(r"\r\n?|\n", text)
        self.python = [re.sub(r"\s", " ", line.strip()).replace("^", "**") for line in self._typed]

    @property
    def failed(self) -> bool:
        return bool(self._causes)

    def indent(self, row: int) -> int:
        return len(self._typed[row]) - len(self._typed[row].lstrip())

    def segment(self, node: ast.expr) -> str:
        """The text of a node that lies on one line."""
        line = self.python[node.lineno - 1].encode()
        return line[node.col_offset : node.end_col_offset].decode()

    def report(self, node: ast.expr | ast.stmt | None, cause: str) -> None:
        if node is None:
            self._causes.add(cause)
            self._document.report(self._keys, cause)
            return
        line = self.python[node.lineno - 1].encode()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        start, stop = (len(line[:offset].decode()) for offset in (node.col_offset, end))
        self.report_at(node.lineno - 1, start, stop, cause)

    def report_at(self, row: int, start: int, stop: int, cause: str) -> None:
        """Point at the characters `start:stop` of a line of `python`."""
        if cause in self._causes:
            return
        self._causes.add(cause)
        typed = self._typed[row].strip()
        origin = [i for i, c in enumerate(typed) for _ in range(1 + (c == "^"))]
        start, stop = (origin[i] if i < len(origin) else len(typed) for i in (start, stop))
        self._document.report(self._keys, cause, Excerpt(typed, start, stop - start), row)


@dataclass(frozen=True)
class Formula:
    source: Source
    assignments: tuple[tuple[ast.expr, ast.expr], ...]  # (target, value)
    result: ast.expr

    def nodes(self) -> list[ast.expr]:
        """Everything that is computed, in the order of the text."""
        values = [*(value for _, value in self.assignments), self.result]
        found = (n for value in values for n in ast.walk(value) if isinstance(n, ast.expr))
        return sorted(found, key=lambda node: (node.lineno, node.col_offset))

    def assigned(self) -> set[str]:
        return {name for target, _ in self.assignments for name in _names(target, ast.Store)}


def parse(source: Source) -> Formula | None:
    """The formula's assignments and result, or None once its faults are reported."""
    statements = _statements(source)
    if not statements:
        return None
    *leading, last = statements
    assignments: list[tuple[ast.expr, ast.expr]] = []
    for statement in leading:
        match statement:
            case ast.Assign(targets=[target], value=value):
                assignments.append((target, value))
            case ast.AugAssign(target=target, op=op, value=value):
                assignments.append((target, ast.copy_location(ast.BinOp(target, op, value), value)))
            case ast.Expr():
                cause = "only the last line is a result; put one that runs over lines in brackets"
                source.report(statement, cause)
            case _:
                source.report(statement, "a formula has only lines of `name = ...`, then a result")
    match last:
        case ast.Expr() if leading and _reads_as_continued(source, leading[-1], last):
            source.report(
                last, "to continue the line above, put both lines in one pair of brackets"
            )
        case ast.Expr(value=ast.expr() as result) | ast.Return(value=ast.expr() as result):
            return None if source.failed else Formula(source, tuple(assignments), result)
        case ast.Assign():
            source.report(last, "the formula ends with an assignment; its last line is the result")
        case _:
            source.report(last, "a formula has only lines of `name = ...`, then a result")
    return None


def _reads_as_continued(source: Source, previous: ast.stmt, last: ast.stmt) -> bool:
    """Python would take a hanging `+ b` for the result, and drop what comes before it."""
    above, row = previous.lineno - 1, last.lineno - 1
    hangs = source.indent(row) > source.indent(above)
    has_sign = source.python[row].startswith(("+", "-") if hangs else ("+", "- "))
    return has_sign and not _names(previous, ast.Store) & _names(last, ast.Load)


def _names(tree: ast.AST, use: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, use)}


def _statements(source: Source) -> list[ast.stmt]:
    if len(source.text) > MAX_FORMULA_CHARACTERS:
        size = f"{len(source.text):,} characters, and the limit is {MAX_FORMULA_CHARACTERS:,}"
        source.report(None, f"the formula is too long: {size}")
    elif "\0" in source.text:
        source.report(None, "the formula holds a null character")
    else:
        _check_brackets(source)
    if source.failed:
        return []
    try:
        tree = _parse("\n".join(source.python))
    except SyntaxError as error:
        row = min(error.lineno or 1, len(source.python)) - 1
        column = (error.offset or 0) - 1
        column = column if column >= 0 else len(source.python[row])
        source.report_at(row, column, column + 1, _syntax_cause(error.msg, source.python[row]))
        return []
    except (RecursionError, MemoryError):
        terms = "has over 2,500 terms in a row, the limit on Python 3.12"
        source.report(None, f"{_NESTED}, or {terms}; give its parts names")
        return []
    if not tree.body:
        source.report(None, "the formula is empty")
    elif deepest := _too_deep(tree):
        source.report(deepest, _TOO_DEEP)
        return []
    return tree.body


def _parse(text: str) -> ast.Module:
    # A long sum is a deep tree. Python 3.11 holds its depth to this limit, and 3.12 to a fixed one.
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + len(text))
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text)
    finally:
        sys.setrecursionlimit(limit)


def _syntax_cause(message: str, line: str) -> str:
    code = line.partition("#")[0]
    hints = {
        r"\blambda\b": "`lambda` is a Python keyword, so call the variable `lam`",
        r"[^\x00-\x7f\w]": "type operators in ASCII: - * / ** <= >=",
        r"[-+*/,]$|^[*/]": "a formula that runs over lines needs brackets around it",
        r"\b\d+ *(?!(if|else|and|or)\b|[eE][-+]?\d)[^\W\d_]|\) *\d": "a product needs its `*`",
    }
    hint = next((f"; {text}" for pattern, text in hints.items() if re.search(pattern, code)), "")
    return f"cannot read the formula: {message.partition('. Perhaps')[0]}{hint}"


def _check_brackets(source: Source) -> None:
    depth = 0
    for row, line in enumerate(source.python):
        for column, character in enumerate(line.partition("#")[0]):
            depth += (character in "([{") - (character in ")]}")
            if depth > MAX_NESTING:
                source.report_at(row, column, column + 1, _TOO_DEEP)
                return


def _too_deep(tree: ast.AST) -> ast.expr | None:
    """Find nesting that needs no brackets: `---x`, `a**b**c` or a run of `else`."""
    depths: dict[ast.AST, int] = {}
    for node in ast.walk(tree):
        match node:
            case (
                ast.UnaryOp(operand=inner)
                | ast.IfExp(orelse=inner)
                | ast.BinOp(op=ast.Pow(), right=inner)
            ):
                depths[inner] = depths.get(node, 0) + 1
                if depths[inner] > MAX_NESTING:
                    return inner
    return None
