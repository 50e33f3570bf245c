"""What a job may be asked to do."""

import functools
import importlib
import importlib.util
import runpy
import sys
from typing import Any
from unittest import mock

from ..patching.edit import PACKAGE
from ..patching.patch import Patch
from .runner import Task

LOAD_PLUGIN = Task(f"{PACKAGE}.plugin:load")


def probe(patch: Patch, target: str) -> Task:
    return Task(f"{PACKAGE}.patches.{patch.folder}.probe:probe", [target])


def unit_test(file: str, name: str) -> Task:
    """`name` is `Class.method`."""
    return Task(f"{__name__}:{_run_unit_test.__name__}", [file, name])


def _run_unit_test(file: str, name: str) -> None:
    case, method = name.split(".")
    # Not through unittest, as SGLang's test case would hide the error behind one about retries.
    getattr(_test_module(file)[case](method), method)()


@functools.cache
def _test_module(file: str) -> dict[str, Any]:
    if "sglang.test.test_utils" not in sys.modules and not importlib.util.find_spec("datasets"):
        # SGLang's test case comes with its benchmarks, which the simulation has no library for.
        importlib.import_module("sglang")
        sys.modules["datasets"] = mock.Mock(__spec__=None)
        try:
            return runpy.run_path(file)
        finally:
            del sys.modules["datasets"]
    return runpy.run_path(file)
