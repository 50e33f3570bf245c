"""Where the plugin's own hooks go. Each is imported only once the module that it hooks is."""

from __future__ import annotations

import functools
import importlib
import os
from types import ModuleType

from ..common.imports import after_import
from ..common.messages import warn_once


class Hook:
    def __init__(self, module: str, installer: str, loss: str) -> None:
        self.module = module
        self.installer = installer
        """The module of this package whose `install(module)` hooks it."""
        self.loss = loss
        """What the user goes without if that fails."""

    def give_up(self, cause: object) -> None:
        warn_once(f"{self.loss}, as {self.module} is not as expected: {cause}")


PEERS = Hook("sglang.srt.distributed.parallel_state", "peers", "the ranks' patches will not be compared")
SERVER_INFO = Hook("sglang.srt.managers.scheduler", "server_info", "/server_info will not list the patches")
HOOKS = (
    Hook("multiprocessing.process", "children", "encoder and tokenizer workers will run unpatched"),
    Hook("sglang.srt.ray.scheduler_actor", "ray_actors", "Ray actors will run unpatched"),
    PEERS,
    SERVER_INFO,
)


def install() -> None:
    for hook in HOOKS:
        after_import(hook.module, functools.partial(_install, hook))
    after_import("sglang.srt.plugins", _miss_moved_modules)


def _install(hook: Hook, module: ModuleType) -> None:
    try:
        importlib.import_module(f".{hook.installer}", __package__).install(module)
    except Exception as error:  # It would fail SGLang's import.
        hook.give_up(repr(error))


def _miss_moved_modules(loader: ModuleType) -> None:
    """A hook would wait in silence for a module that is gone."""
    srt = os.path.dirname(loader.__path__[0])
    for hook in HOOKS:
        if hook.module.startswith("sglang.srt."):
            path = os.path.join(srt, *hook.module.split(".")[2:])
            if not (os.path.isfile(f"{path}.py") or os.path.isdir(path)):
                hook.give_up("it is gone")
