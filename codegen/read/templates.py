"""The user's own templates, from the folder that `[library] templates` names."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from .document import Document
from .syntax import Refusal

SUFFIX = ".j2"


@dataclass(frozen=True)
class Templates:
    folder: Path
    texts: Mapping[str, str]  # by path inside the folder


def read_templates(project: Path, name: str, package: Path) -> Templates:
    folder = project / name.replace("\\", "/")
    if not folder.is_dir():
        raise Refusal(f"templates: there is no folder {str(folder)!r}")
    root, output = folder.resolve(), package.resolve()
    if root.is_relative_to(output) or output.is_relative_to(root):
        raise Refusal("the templates and the package need a folder each, neither inside the other")
    texts = {}
    for path in folder.rglob(f"*{SUFFIX}"):
        inside = path.relative_to(folder)
        if any(part.startswith(".") for part in inside.parts) or path.is_dir():
            continue
        if not path.resolve().is_relative_to(root):
            raise Refusal(f"the template {str(path)!r} is a link that leads out of its folder")
        texts[inside.as_posix()] = Document.open(path).text
    if not texts:
        raise Refusal(f"{str(folder)!r} holds no template; a template's name ends in {SUFFIX}")
    return Templates(folder, dict(sorted(texts.items())))
