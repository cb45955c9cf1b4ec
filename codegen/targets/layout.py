"""Python source text: literals, long lines, and users' words kept as words."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable

WIDTH = 100
INDENT = "    "
# Lint rules that judge a user's own names and words, each with the text that may set it off.
_RULES_ON_USERS_TEXT = {
    "E501": re.compile(rf"^.{{{WIDTH + 1}}}|^(?=.{{{WIDTH // 2}}}).*[^\x00-\u10ff]", re.M),
    "E741, E743": re.compile(r"\b[lOI][:,()]"),
    "RUF001, RUF002, RUF003": re.compile(r"[^\x00-\x7f]"),
}


def printable(text: str) -> str:
    """One line, with control and invisible characters spelt as escapes."""
    return _INVISIBLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


# Not `str.isprintable`, whose answer changes with each Python's Unicode version.
_INVISIBLE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\ufeff]"
)


def string_literal(text: str) -> str:
    return '"' + printable(text.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def float_text(value: float) -> str:
    """`repr`, but with an exponent for a long run of zeros."""
    short = f"{value:.0e}"
    text = short if abs(value) >= 1e10 and float(short) == value else repr(value)
    return text.replace("e+", "e")


def float_literal(value: float) -> str:
    # A literal too large to hold is infinite, and needs no name that a user's could hide.
    return float_text(float(value)).replace("inf", "1e999").replace("nan", "0 * 1e999")


def wrap(text: str, width: int, hanging: str = "") -> list[str]:
    """`text` in lines of at most `width`. A word longer than that stays whole."""
    lines = textwrap.wrap(
        text,
        width,
        subsequent_indent=re.split(r"[^ ]", text, maxsplit=1)[0] + hanging,
        expand_tabs=False,
        replace_whitespace=False,
        break_long_words=False,
        break_on_hyphens=False,
    )
    return [line.rstrip() for line in lines] or [""]


def docstring_literal(lines: Iterable[str], indent: str = INDENT) -> str:
    """A triple-quoted string of `lines`. The caller indents the opening quotes."""
    escaped = [printable(line.replace("\\", "\\\\")).replace('"""', '\\"\\"\\"') for line in lines]
    body = [indent + line if line else "" for line in escaped]
    return '"""' + "\n".join([*body, indent]).removeprefix(indent) + '"""'


def bracketed(head: str, items: Iterable[str], tail: str, indent: str = "") -> str:
    """`head`, the items and `tail` on one line if they fit. The caller indents the first line."""
    items = list(items)
    joined = ", ".join(items)
    if "\n" not in joined and len(f"{indent}{head}{joined}{tail},") <= WIDTH:
        return head + joined + tail
    rows: list[str] = []
    for item in items:
        longer = f"{rows[-1]} {item}," if rows else "\n"
        if "\n" in longer or len(longer) > WIDTH:
            rows.append(f"{indent}{INDENT}{item},")
        else:
            rows[-1] = longer
    return "\n".join([head, *rows, indent + tail])


def excuse_users_text(source: str) -> str:
    """Tell ruff, below the first line, not to fault a Greek letter or an input called `l`."""
    rules = [rule for rule, pattern in _RULES_ON_USERS_TEXT.items() if pattern.search(source)]
    if not rules:
        return source
    return source.replace("\n", f"\n# ruff: noqa: {', '.join(rules)}, RUF100\n", 1)


def fit(source: str, in_brackets: bool = False) -> str:
    """Break each line of code that is too long. Python allows that only `in_brackets`."""
    return _TOO_LONG.sub(lambda line: _broken(line[0], in_brackets), source)


_TOO_LONG = re.compile(rf"^(?! *(?:#|/?\* )).{{{WIDTH + 1},}}$", re.M)
# A string or comment, a bracket, or a space that a line may end at.
_PIECE = re.compile(
    r"""(["']).*?(?<!\\)\1|#.*|/\*.*|[][(){}]|(?<=[,{=]) """
    r"| (?=(?:[-+*/&|?:}]|if|else|for|and|or) )"
)


def _broken(line: str, in_brackets: bool) -> str:
    """Each break is at the outermost of the places that leave a line more than half full."""
    places, depth = {}, 0
    for piece in _PIECE.finditer(line):
        depth += (piece[0] in "([{") - (piece[0] in ")]}")
        if piece[0] in " (" and (depth > 0 or not in_brackets):
            places[piece.end()] = depth + (piece[0] == "(" or line[piece.start() - 1] == "=")
    hanging = " " * (len(line) - len(line.lstrip())) + INDENT * 2
    lines, start, margin = [], 0, ""
    while len(margin + line[start:]) > WIDTH:
        room = start + WIDTH - len(margin)
        within = [place for place in places if start < place <= room]
        if not within:
            break
        end = min(within, key=lambda place: (place < room - WIDTH // 2, places[place], -place))
        lines.append((margin + line[start:end]).rstrip())
        start, margin = end, hanging
    return "\n".join([*lines, margin + line[start:]])
