"""Whether a server that is started here would get the plugin at all."""

from __future__ import annotations

import importlib.metadata
import os
from pathlib import Path

from ..common import releases
from ..patching import source

_GROUP, _ENTRY_POINT = "sglang.srt.plugins", "sglang_guards"
_LOADER, _CHOICE = "srt/plugins/__init__.py", "SGLANG_PLUGINS"


def why_not_loaded(root: Path) -> str | None:
    loader = source.read(root, _LOADER) or ""
    if f'"{_GROUP}"' not in loader.replace("'", '"'):
        return f"{_LOADER} no longer loads the plugins of the group {_GROUP}"
    # As SGLang reads it: any value but the empty one is a list of the only plugins to load.
    if (chosen := os.environ.get(_CHOICE)) and _ENTRY_POINT not in map(str.strip, chosen.split(",")):
        return f"{_CHOICE} is set, and does not list {_ENTRY_POINT}"
    is_registered = _ENTRY_POINT in importlib.metadata.entry_points(group=_GROUP).names
    if root == releases.installed() and not is_registered:
        return "sglang-guards is not installed beside this SGLang, so SGLang cannot find it"
    return None
