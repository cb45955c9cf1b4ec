"""The Jinja environment that every target lays its text out with."""

from __future__ import annotations

import jinja2

from ..stamp import BANNER
from .layout import bracketed, string_literal

_environment = jinja2.Environment(
    loader=jinja2.PackageLoader("gen_ops.templates", ""),
    undefined=jinja2.StrictUndefined,
    autoescape=jinja2.select_autoescape(["html.j2"]),
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_environment.globals.update(banner=BANNER, bracketed=bracketed)
_environment.filters.update(literal=string_literal)


def render_template(path: str, /, **values: object) -> str:
    """Fill in the template at `path` under `templates/`."""
    return _environment.get_template(path).render(values)
