"""The files of this package that a patch takes with it into SGLang."""

import ast
import importlib.util
import re
from collections.abc import Iterator
from pathlib import Path

from ..patching.edit import inserted_text
from ..patching.patch import Patch

FOLDER = "srt/sglang_guards"
"""Where they go, under `sglang/`."""
PACKAGE = "sglang." + FOLDER.replace("/", ".")

_OURS = Path(__file__).parents[1]


def files(patch: Patch) -> dict[str, str]:
    """All that the patch's edits import, directly or not, by path in this package, with absolute imports."""
    queue: list[Path] = []
    for edit in patch.edits:
        queue += (
            [Path(edit.code.__globals__["__file__"])]
            if edit.decorates
            else _imported(inserted_text(edit, PACKAGE))
        )
    found: dict[str, str] = {}
    for file in queue:
        if (path := file.relative_to(_OURS).as_posix()) not in found:
            found[path] = _text(file)
            queue += _imported(found[path])
    return dict(sorted(found.items()))


def _text(file: Path) -> str:
    """SGLang spells its imports in full."""
    package = ".".join((PACKAGE, *file.parent.relative_to(_OURS).parts))
    return re.sub(
        r"(?m)^( *from )(\.[\w.]*)(?= import )",
        lambda match: match[1] + importlib.util.resolve_name(match[2], package),
        file.read_text("utf-8"),
    )


def _imported(text: str) -> Iterator[Path]:
    """The files that define the imported names.

    So an `__init__.py` comes only for a name of its own. SGLang's folders do without one.
    """
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and f"{node.module}.".startswith(f"{PACKAGE}."):
            module = _OURS.joinpath(*(node.module or "").removeprefix(PACKAGE).split("."))
            for alias in node.names:
                homes = (module / f"{alias.name}.py", module.with_suffix(".py"), module / "__init__.py")
                yield next(filter(Path.is_file, homes))
