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
    """What the patch lists and all that this imports, by path in this package, with absolute imports."""
    queue = [
        file
        for path in (_OURS / name for name in patch.support)
        for file in (sorted(path.rglob("*.py")) if path.is_dir() else [path])
    ]
    for edit in patch.edits:
        queue += (
            [Path(edit.code.__globals__["__file__"])]
            if edit.decorates
            else _imported(inserted_text(edit, PACKAGE))
        )
    queue += _imported(probe_text(patch))
    found: dict[str, str] = {}
    for file in queue:
        path = file.relative_to(_OURS)
        if path.as_posix() not in found:
            text = found[path.as_posix()] = _text(file)
            # The list of patches stays behind.
            inits = [_OURS / folder / "__init__.py" for folder in path.parents if folder.name != "patches"]
            queue += [*filter(_has_code, inits), *(_imported(text) if file.suffix == ".py" else ())]
    return dict(sorted(found.items()))


def probe_text(patch: Patch) -> str:
    return _text(_OURS / "patches" / f"{patch.probe.replace('.', '/')}.py")


def _text(file: Path) -> str:
    """SGLang spells its imports in full."""
    package = ".".join((PACKAGE, *file.parent.relative_to(_OURS).parts))
    return re.sub(
        r"(?m)^( *from )(\.[\w.]*)(?= import )",
        lambda match: match[1] + importlib.util.resolve_name(match[2], package),
        file.read_text("utf-8"),
    )


def _imported(text: str) -> Iterator[Path]:
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and f"{node.module}.".startswith(f"{PACKAGE}."):
            module = _OURS.joinpath(*(node.module or "").removeprefix(PACKAGE).split("."))
            for path in (module, *(module / alias.name for alias in node.names)):
                yield from filter(_has_code, (path.with_suffix(".py"), path / "__init__.py"))


def _has_code(file: Path) -> bool:
    """A mere docstring describes our whole package. SGLang's own folders do without an `__init__.py`."""
    if not file.is_file():
        return False
    tree = ast.parse(file.read_text("utf-8"))
    return len(tree.body) > (ast.get_docstring(tree) is not None)
