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
import re
import subprocess
import sys
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import torch

from . import build
from .layout import Spec

AT_ONCE = 2
_SECONDS = 120
_PARTS = ("graph", "engines_runtime_compiled", "engines_precompiled", "heuristic")
_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED
_starting = threading.Lock()
_slots = threading.Semaphore(AT_ONCE)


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


def start(spec: Spec, index: int) -> Future[bytes] | None:
    """None if enough are being built already."""
    if not _slots.acquire(blocking=False):
        return None
    plan: Future[bytes] = Future()

    def wait_for_it() -> None:
        try:
            plan.set_result(_build(spec, index))
        except Exception as error:
            plan.set_exception(error)
        finally:
            _slots.release()

    # An executor's threads would hold up the exit.
    threading.Thread(target=wait_for_it, name="sdpa-plan", daemon=True).start()
    return plan


def _build(spec: Spec, index: int) -> bytes:
    with _starting:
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


@functools.cache
def handle(index: int) -> Any:
    """First asked for by a build, on its own thread."""
    _start_cudnn(index)
    return frontend().create_handle()


def _start_cudnn(index: int) -> None:
    """It takes up to 0.3 s, for which the frontend would hold Python's lock. A foreign call does not."""
    # Otherwise an allocation on this thread would break a graph that another is capturing.
    ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED)))
    torch.cuda.set_device(index)
    folder = re.findall(r" (/.*)/libcudnn\.so", Path("/proc/self/maps").read_text())[0]
    for part in _PARTS:
        ctypes.CDLL(None).dlopen(os.fsencode(f"{folder}/libcudnn_{part}.so.9"), os.RTLD_LAZY)
    # This handle is never used, and never freed: that would make CUDA wait.
    ctypes.CDLL("libcudnn.so.9").cudnnCreate(ctypes.byref(ctypes.c_void_p()))
