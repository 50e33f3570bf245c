"""Has plans built in other processes.

A thread would not do: the frontend holds Python's global lock for the whole of a build.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

import torch

from . import build
from .layout import Spec

AT_ONCE = 2
_SECONDS = 120
_PARTS = ("graph", "engines_runtime_compiled", "engines_precompiled", "heuristic")
_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED
_slots = threading.Semaphore(AT_ONCE)

_Result = TypeVar("_Result")


@functools.cache
def frontend() -> Any:
    """None if it is not installed, or has found another cuDNN than torch's."""
    try:
        cudnn = importlib.import_module("cudnn")
        if cudnn.backend_version() != torch.backends.cudnn.version():  # type: ignore[no-untyped-call]
            return None
    except Exception:
        return None
    # Newer frontends would set this up with their first handle, while a call waits.
    with contextlib.suppress(Exception):
        importlib.import_module("cuda.bindings.driver").cuDriverGetVersion()
    return cudnn


@functools.cache
def get_ready(index: int) -> Future[Any] | None:
    """Starts cuDNN in this process, which needs it to load a plan. The result is a handle."""
    # An exit waits for it, since one in the middle of loading a library can crash.
    return None if frontend() is None else _in_background(lambda: _start_cudnn(index), daemon=False)


def handle(index: int) -> Any:
    started = get_ready(index)
    return started and started.result()


def start(spec: Spec, index: int) -> Future[bytes] | None:
    """None if enough are being built already."""
    if not _slots.acquire(blocking=False):
        return None
    get_ready(index)
    plan = _in_background(lambda: _build(spec, index), daemon=True)
    plan.add_done_callback(lambda _: _slots.release())
    return plan


def _in_background(work: Callable[[], _Result], daemon: bool) -> Future[_Result]:
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    try:
        threading.Thread(target=run, name="sdpa-plan", daemon=daemon).start()
    except RuntimeError as error:  # The process may have no more threads.
        future.set_exception(error)
    return future


def _build(spec: Spec, index: int) -> bytes:
    handle(index)
    device = frontend().create_device_properties(index).serialize()
    request = {"path": [*map(str, sys.path)], "device": device, "spec": spec._asdict()}
    done = subprocess.run(
        [sys.executable, "-I", build.__file__],
        input=json.dumps(request).encode(),
        capture_output=True,
        timeout=_SECONDS,
    )
    if done.returncode:
        told = done.stderr.decode(errors="replace").strip()[-300:]
        raise RuntimeError(f"the process that builds it ended with status {done.returncode}: {told}")
    return done.stdout


def _start_cudnn(index: int) -> Any:
    """It takes up to 0.3 s, for which the frontend would hold Python's lock. A foreign call does not."""
    driver, is_in_use = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    driver.cuDevicePrimaryCtxGetState(index, ctypes.byref(ctypes.c_uint()), ctypes.byref(is_in_use))
    if not is_in_use.value:  # Under a simulated GPU, a real one must be left alone.
        raise RuntimeError(f"this process has no CUDA context on GPU {index}")
    # Otherwise an allocation on this thread would break a graph that another is capturing.
    driver.cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED)))
    torch.cuda.set_device(index)
    folder = "/" + Path("/proc/self/maps").read_text().partition("/libcudnn.so")[0].rpartition(" /")[2]
    for part in _PARTS:
        ctypes.CDLL(None).dlopen(os.fsencode(f"{folder}/libcudnn_{part}.so.9"), os.RTLD_LAZY)
    # This handle is never used, and never freed: that would make CUDA wait.
    ctypes.CDLL("libcudnn.so.9").cudnnCreate(ctypes.byref(ctypes.c_void_p()))
    return frontend().create_handle()
