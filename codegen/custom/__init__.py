"""A user's own templates, rendered in a sandbox over a view of the ops."""

from __future__ import annotations

import traceback
from collections.abc import Collection, Iterator, Sequence
from pathlib import PurePosixPath
from typing import NoReturn

import jinja2
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ..errors import BadInput, Excerpt, Problem
from ..program import DTYPES, Op
from ..read.templates import SUFFIX, Templates
from ..stamp import BANNER, is_stamped
from ..targets.c.maths import maths_header
from ..targets.c.spelling import comment
from . import view
from .spellings import SPELLINGS

_EACH_OP = "{op}"
_UNSTAMPED = (
    "the first line of its output must hold {{ banner }}, in a comment: that is how gen-ops "
    "knows which files it may replace"
)


def render(ops: Sequence[Op], templates: Templates, taken: Collection[str]) -> dict[str, str]:
    """Raises `BadInput` with each template's first fault. `taken` are the paths of other files."""
    views = tuple(map(view.view, ops))
    environment = _environment(templates, views)
    owners = dict.fromkeys(map(str.casefold, taken), "gen-ops itself")
    files, problems = {}, []
    for name in templates.texts:
        try:
            for path, values in _outputs(name, views):
                if (owner := owners.setdefault(path.casefold(), name)) != name:
                    raise ValueError(f"its output, {path}, is also written by {owner}")
                files[path] = environment.get_template(name).render(values)
                if not is_stamped(files[path].encode()[:1000]):
                    raise ValueError(_UNSTAMPED)
        except Exception as error:
            problems.append(_problem(error, name, templates))
    if problems:
        raise BadInput(*dict.fromkeys(problems))
    return files


def _outputs(name: str, ops: Sequence[view.Op]) -> Iterator[tuple[str, dict[str, view.Op]]]:
    path = name.removesuffix(SUFFIX)
    is_for_import = any(part[0] == "_" and part[1:2] != "_" for part in PurePosixPath(name).parts)
    if is_for_import:
        return
    if _EACH_OP in path:
        yield from ((path.replace(_EACH_OP, op.name), {"op": op}) for op in ops)
    else:
        yield path, {}


def _environment(templates: Templates, ops: Sequence[view.Op]) -> jinja2.Environment:
    def source(name: str) -> tuple[str, str, None] | None:
        text = templates.texts.get(name)
        return None if text is None else (text, str(templates.folder / name), None)

    environment = ImmutableSandboxedEnvironment(
        loader=jinja2.FunctionLoader(source),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    # Random output would read as drift.
    del environment.globals["lipsum"], environment.filters["random"]
    environment.filters.update(c_comment=comment)
    environment.globals.update(
        banner=BANNER,
        ops=ops,
        dtypes=DTYPES,
        spellings=SPELLINGS,
        c_math_header=maths_header(),
        fail=_fail,
    )
    return environment


def _fail(message: str) -> NoReturn:
    raise ValueError(message)


def _problem(error: Exception, name: str, templates: Templates) -> Problem:
    """Jinja rewrites a traceback so that its frames are the templates' own lines."""
    texts = {str(templates.folder / name): text for name, text in templates.texts.items()}
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename in texts]
    cause = getattr(error, "message", None) or str(error) or type(error).__name__
    if isinstance(error, jinja2.TemplateNotFound):
        cause = f"there is no template {error.name!r} in {templates.folder}"
    if not frames:
        return Problem(cause, str(templates.folder / name), 1)
    file, line = frames[-1].filename, frames[-1].lineno or 1
    text = "".join(texts[file].split("\n")[line - 1 : line]).strip()
    return Problem(cause, file, line, excerpt=Excerpt(text, 0, len(text)) if text else None)
