"""Turns stack frames into places in SGLang's source."""

import functools
import sys
from pathlib import Path
from types import FrameType

_OURS = str(Path(__file__).parents[1])
# Forwarding layers: a place in them says nothing about who asked.
_PLUMBING = ("custom_op", "kernel_api_logging", "fused_op", "srt/distributed/")


def is_ours(filename: str) -> bool:
    return filename.startswith(_OURS)


def in_sglang(filename: str) -> str | None:
    """The path under `sglang/`, or None for anyone else's file."""
    package = sys.modules.get("sglang")
    return _relative(filename, package.__path__[0]) if package else None


@functools.cache
def _relative(filename: str, package: str) -> str | None:
    inside = filename.startswith(package + "/") and not is_ours(filename)
    return filename[len(package) + 1 :] if inside else None


def calling_frame() -> FrameType | None:
    """The innermost SGLang frame that is not just passing a call on."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        path = in_sglang(frame.f_code.co_filename)
        if path and not _is_plumbing(path):
            break
        frame = frame.f_back
    return frame


@functools.cache
def _is_plumbing(path: str) -> bool:
    return any(part in path for part in _PLUMBING)


def where() -> str:
    frame = calling_frame()
    return f"{in_sglang(frame.f_code.co_filename)}:{frame.f_lineno}" if frame else ""
