"""The check's one way into SGLang. A hook whose target is gone says so, and no pass can follow.

Of two hooks on one target, the later is the outer. `launch/hooks/prepare.py` states their order.
"""

import functools
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..common.imports import after_import
from ..inventory.name import Name
from . import events


def wrap(target: Name, call: Callable[..., Any], *, in_subclasses: bool = False) -> None:
    """Sends each call of a function or method to `call(original, *args, **kwargs)`."""

    def wrapped(original: Callable[..., Any]) -> Callable[..., Any]:
        # A plain function, unlike a proxy, can be pickled: SGLang starts its processes with some of these.
        return functools.wraps(original)(lambda *args, **kwargs: call(original, *args, **kwargs))

    replace(target, wrapped, in_subclasses=in_subclasses)


def replace(target: Name, make: Callable[[Any], Any], *, in_subclasses: bool = False) -> None:
    """Puts `make(original)` in the target's place, once its module is imported.

    `in_subclasses` does the same to each override of a method, as its class is defined.
    """

    def miss(place: str) -> None:
        if not target.is_optional:
            events.emit(events.HookLost(place.replace(":", ".")))

    def change(place: str, module: Any) -> None:
        class_name, _, name = place.partition(":")[2].rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        if owner is None or not hasattr(owner, name):
            return miss(place)
        setattr(owner, name, make(getattr(owner, name)))
        if in_subclasses:
            _replace_overrides(owner, name, make)

    modules = {place: place.partition(":")[0] for place in target.places}
    if all(map(_is_gone, modules.values())):
        miss(target.places[0])
    for place, module_name in modules.items():
        after_import(module_name, functools.partial(change, place))


def _replace_overrides(base: Any, name: str, make: Callable[[Any], Any]) -> None:
    earlier = vars(base).get("__init_subclass__")

    def on_subclass(subclass: Any) -> None:
        if earlier:
            earlier.__func__(subclass)
        if name in vars(subclass):
            setattr(subclass, name, make(getattr(subclass, name)))

    base.__init_subclass__ = classmethod(on_subclass)


def _is_gone(module_name: str) -> bool:
    """Without importing anything. The simulation also runs with no SGLang at all."""
    package, *parts = module_name.split(".")
    spec = importlib.util.find_spec(package)
    paths = [Path(folder, *parts) for folder in (spec and spec.submodule_search_locations) or ()]
    return bool(paths) and not any(path.is_dir() or path.with_suffix(".py").is_file() for path in paths)
