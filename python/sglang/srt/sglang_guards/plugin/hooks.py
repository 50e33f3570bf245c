"""Where the plugin's own hooks go. Each is imported only once the module that it hooks is."""

from __future__ import annotations

import functools
import importlib
import os
from types import ModuleType
from typing import NamedTuple

from ..common.imports import after_import
from ..common.messages import warn_once


class Seam(NamedTuple):
    module: str
    hook: str
    """The module of this package whose `install(module)` hooks it."""
    loss: str
    """What the user goes without if that fails."""

    def give_up(self, cause: object) -> None:
        warn_once(f"{self.loss}, as {self.module} is not as expected: {cause}")


PEERS = Seam("sglang.srt.distributed.parallel_state", "peers", "the ranks' patches will not be compared")
SERVER_INFO = Seam("sglang.srt.managers.scheduler", "server_info", "/server_info will not list the patches")
SEAMS = (
    Seam("multiprocessing.process", "children", "encoder and tokenizer workers will run unpatched"),
    Seam("sglang.srt.ray.scheduler_actor", "ray_actors", "Ray actors will run unpatched"),
    PEERS,
    SERVER_INFO,
)


def install() -> None:
    for seam in SEAMS:
        after_import(seam.module, functools.partial(_hook, seam))
    after_import("sglang.srt.plugins", _miss_moved_modules)


def _hook(seam: Seam, module: ModuleType) -> None:
    try:
        importlib.import_module(f".{seam.hook}", __package__).install(module)
    except Exception as error:  # It would fail SGLang's import.
        seam.give_up(repr(error))


def _miss_moved_modules(loader: ModuleType) -> None:
    """A hook would wait in silence for a module that is gone."""
    srt = os.path.dirname(loader.__path__[0])
    for seam in SEAMS:
        if seam.module.startswith("sglang.srt."):
            path = os.path.join(srt, *seam.module.split(".")[2:])
            if not (os.path.isfile(f"{path}.py") or os.path.isdir(path)):
                seam.give_up("it is gone")
