"""An op's table, from the arguments of `define` and as the text of `ops.toml`."""

from __future__ import annotations

import json
import numbers
import re
from collections.abc import Mapping
from typing import Any

from ..read.bare import free_names


def as_table(expr: Any, keys: Mapping[str, Any]) -> dict[str, Any]:
    """In the types that TOML has. Anything else is left for the reader to refuse."""
    table = {key: _plain(value) for key, value in keys.items() if value is not None}
    declared = [n for key in ("data", "params") for n in _names(table.get(key))]
    if _is_sympy(expr):
        from ..notation import from_sympy

        text, names, domains = from_sympy.formula(expr), *from_sympy.variables(expr)
        if domains and isinstance(table.setdefault("domain", {}), dict):
            table["domain"] = domains | table["domain"]
    else:
        text, names = expr, free_names(expr) if isinstance(expr, str) else []
        names = ["x"] if "x" in names and "x" not in declared else names  # another is a slip
    inputs = [name for name in names if name not in declared] or ["x"]
    return {"inputs": inputs} | table | {"expr": text}


def _names(entry: object) -> list[str]:
    return list(entry) if isinstance(entry, list | dict) else []


def _is_sympy(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_is_sympy, value))
    return hasattr(value, "free_symbols")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    if _is_sympy(value):
        from ..notation import from_sympy

        return from_sympy.formula(value)
    return value


def as_toml(name: str, table: Mapping[str, Any]) -> str:
    """For a table that the reader has accepted."""
    lines = [f"{key} = {_value(value)}\n" for key, value in table.items()]
    return "".join([f"[ops.{_key(name)}]\n", *lines])


def _key(name: str) -> str:
    return name if name.isascii() else _value(name)


def _value(value: Any) -> str:
    if isinstance(value, dict):
        return f"{{ {', '.join(f'{_key(k)} = {_value(each)}' for k, each in value.items())} }}"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if not isinstance(value, str):
        return repr(value)
    if "\n" in value and not re.search(r'["\\\x00-\x09\x0b-\x1f\x7f]', value):
        return f'"""\n{value}"""'
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
