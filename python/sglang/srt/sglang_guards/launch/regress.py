"""Takes one of upstream's own early-outs back out, in memory, to bring a mended fault back."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType

from ..common import versions
from ..common.errors import BadInput
from ..common.imports import after_import
from ..patches import PATCHES
from ..patching import files, in_memory, source, upstream_fixes
from ..patching.patch import Edit

# Each regression, and the patch that stands in for what it removes.
PATCH_NAMES = {"sinkhorn": "mhc-sinkhorn"}
NAMES = tuple(PATCH_NAMES)


def validate(name: str, root: Path) -> None:
    edit = _edit(name)
    text = source.read(root, edit.path) or ""
    if _without_early_out(text, edit) == text:
        raise BadInput(
            f"--regress {name}: {edit.names[0]} has no early-out to take out in {versions.describe(root)}"
        )


def install(name: str) -> None:
    """Call before SGLang is imported, so that the plugin finds the early-out gone and patches on top."""
    edit = _edit(name)
    files.rewrite_on_read(edit.path, lambda text: _without_early_out(text, edit))

    def take_out(module: ModuleType) -> None:
        text = Path(module.__file__ or "").read_text(encoding="utf-8")
        if target := source.find(_without_early_out(text, edit), edit.names[0]):
            in_memory.swap_code(module, target)

    after_import(edit.module, take_out)


def _edit(name: str) -> Edit:
    if name not in PATCH_NAMES:
        raise BadInput(f"unknown regression {name!r}; choose from {', '.join(NAMES)}")
    return next(patch.edits[0] for patch in PATCHES if patch.name == PATCH_NAMES[name])


def _without_early_out(text: str, edit: Edit) -> str:
    """Blanks the early-out's lines, so that the others keep their numbers."""
    while (target := source.find(text, edit.names[0])) and (found := upstream_fixes.empty_early_out(target)):
        lines = text.split("\n")
        first, last = found.lineno, found.end_lineno or found.lineno
        lines[first - 1 : last] = [""] * (last - first + 1)
        text = "\n".join(lines)
    return text
