"""Makes ordinary modules of SGLang's out of the code that a patch calls at run time."""

import re
from collections.abc import Sequence
from pathlib import Path

from ..patching.edit import PACKAGE, edited_text, inserted_text
from ..patching.patch import Edit
from . import env_settings, homes, imports, reach, switches

_ROOT = Path(__file__).parents[1]


def edited(module_text: str, name: str, edit: Edit, switch: str | None) -> str:
    """SGLang's module with the edit, which imports from the new modules."""
    code, needed = ("", []) if edit.decorates else imports.taken_from(inserted_text(edit, reach.OURS))
    if switch and not edit.decorates:
        assert not edit.at, "a feature's edit goes at the top of its target, or decorates it"
        code, needed = switches.around(code, switch), [*needed, switches.ENVS]
    text = imports.added_to(edited_text(module_text, name, edit, reach.OURS, code), needed)
    if f"from {reach.OURS}." not in text:
        return text
    return reach.moved(reach.Reach(_ROOT, _as_sglangs).spelled(text), homes.of)


def files(edits: Sequence[Edit], switch: str | None = None) -> dict[str, str]:
    """What these edits use, directly or not, by path under `sglang/`."""
    used = reach.Reach(_ROOT, _as_sglangs)
    for edit in edits:
        module = reach.OURS + edit.code.__module__.removeprefix(PACKAGE)
        used.follow(
            f"from {module} import {edit.code.__name__}"
            if edit.decorates
            else inserted_text(edit, reach.OURS)
        )
    texts = used.files()
    for code in (edit.code for edit in edits if edit.decorates):
        path = Path(code.__globals__["__file__"]).relative_to(_ROOT).as_posix()
        texts[path] = switches.in_decorator(texts[path], code.__name__, switch) if switch else texts[path]
    return {
        homes.path_of(path): reach.moved(text, homes.of) if path.endswith(".py") else text
        for path, text in texts.items()
    }


def _as_sglangs(text: str) -> str:
    """With SGLang's settings and its way to warn, and without this package's name in its messages."""
    text = re.sub(
        r"from \.+common\.messages import warn_once", "from sglang.srt.utils import warn_once", text
    )
    text = re.sub(r"\bwarn_once\b", "print_warning_once", text)
    return env_settings.through_envs(re.sub(r"sglang-guards(: |-)", "", text))
