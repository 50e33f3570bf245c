"""SGLang imports hundreds of model and processor files to find one. This hides those of other models."""

import contextlib
import functools
import importlib
import pkgutil
import re
import sys
from collections import UserDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...inventory import hooked
from ...trace import hooking

_MODELS = "sglang.srt.models."
_PROCESSORS = "sglang.srt.multimodal.processors."


def install(architectures: list[str]) -> None:
    iter_modules = pkgutil.iter_modules

    def relevant_modules(path: Any = None, prefix: str = "") -> Iterator[pkgutil.ModuleInfo]:
        modules = list(iter_modules(path, prefix))
        if prefix in (_MODELS, _PROCESSORS) and (stems := _files_naming(tuple(architectures), path[0])):
            # A draft model's file is named after its target's, or after its family.
            stems += tuple(f"{stem.partition('_')[0]}_nextn" for stem in stems)
            modules = [module for module in modules if module.name.removeprefix(prefix).startswith(stems)]
        return iter(modules)

    def find_the_rest_on_demand(model_registry: Any) -> Any:
        model_registry.models = _ModelClasses(model_registry.models)
        return model_registry

    pkgutil.iter_modules = relevant_modules
    hooking.replace(hooked.MODEL_REGISTRY, find_the_rest_on_demand)


class _ModelClasses(UserDict[str, Any]):
    """SGLang renames architectures, a draft's above all, so it may ask for one whose file was hidden."""

    def __contains__(self, name: object) -> bool:
        if name not in self.data:
            self.data = _classes_in_files_mentioning(str(name)) | self.data
        return name in self.data

    def __missing__(self, name: str) -> Any:
        if name in self:
            return self.data[name]
        raise KeyError(name)


@functools.cache
def _classes_in_files_mentioning(name: str) -> dict[str, Any]:
    folder = sys.modules[_MODELS.rstrip(".")].__path__[0]
    classes: dict[str, Any] = {}
    for stem in _files_naming((name,), folder) or _files_matching(rf"\b{re.escape(name)}\b", folder):
        # SGLang, too, passes over a file that cannot be imported.
        with contextlib.suppress(Exception):
            entry = importlib.import_module(_MODELS + stem).EntryClass
            classes |= {each.__name__: each for each in (entry if isinstance(entry, list) else [entry])}
    return classes


def _files_naming(architectures: tuple[str, ...], folder: str) -> tuple[str, ...]:
    names = "|".join(map(re.escape, architectures))
    pattern = rf"\b({names})\b" if folder.endswith("processors") else rf"\nclass ({names})\b"
    return _files_matching(pattern, folder)


@functools.cache
def _files_matching(pattern: str, folder: str) -> tuple[str, ...]:
    mention = re.compile(pattern)
    return tuple(path.stem for path in Path(folder).glob("*.py") if mention.search(path.read_text("utf-8")))
