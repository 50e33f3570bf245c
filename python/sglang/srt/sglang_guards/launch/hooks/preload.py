"""Imported by the process that the simulated ranks are forked from: does once what each of them would."""

import contextlib
import gc
import importlib
import os
import pkgutil
import signal
import sys

from ...patches import selection
from ...plugin import loading
from . import quick_imports
from .prepare import prepare
from .setup import Setup

_MODULES = (
    "tilelang",
    "sglang.srt.managers.data_parallel_controller",
    "sglang.srt.model_executor.model_runner",
    "sglang.srt.managers.detokenizer_manager",
)


def _import(*names: str) -> None:
    for name in names:
        with contextlib.suppress(Exception):  # A process that needs it will run into the error itself.
            importlib.import_module(name)


def _preload() -> None:
    _import(*_MODULES)
    if "--tokenizer-worker-num" in sys.argv:
        _import("sglang.srt.entrypoints.http_server")
    models = importlib.import_module("sglang.srt.models")
    _import(*(each.name for each in pkgutil.iter_modules(models.__path__, "sglang.srt.models.")))
    loading.judge(selection.read().disabled)
    quick_imports.keep_what_was_compiled()
    sys.modules["sglang.srt.managers.scheduler"].get_tokenizer(Setup.from_environment().tokenizer)


prepare()
gc.disable()
with contextlib.suppress(Exception):
    _preload()
gc.freeze()  # A collection would write to, and so copy, every shared page.
gc.enable()
# SGLang's processes stop the server by signalling their parent.
signal.signal(signal.SIGQUIT, lambda number, _: os.kill(os.getppid(), number))
