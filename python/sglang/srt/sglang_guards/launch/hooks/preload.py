"""Imported by the process that the simulated ranks are forked from: does once what each of them would."""

import contextlib
import gc
import importlib
import os
import pkgutil
import signal

from .prepare import prepare
from .setup import Setup


def _preload() -> None:
    prepare()
    importlib.import_module("sglang.srt.managers.data_parallel_controller")
    models = importlib.import_module("sglang.srt.models")
    importlib.import_module(next(pkgutil.iter_modules(models.__path__, "sglang.srt.models.")).name)
    scheduler = importlib.import_module("sglang.srt.managers.scheduler")
    scheduler.get_tokenizer(Setup.from_environment().tokenizer)


gc.disable()
with contextlib.suppress(Exception):  # A process that needs it will run into the error itself.
    _preload()
gc.freeze()  # A collection would write to, and so copy, every shared page.
gc.enable()
# SGLang's processes stop the server by signalling their parent.
signal.signal(signal.SIGQUIT, lambda number, _: os.kill(os.getppid(), number))
