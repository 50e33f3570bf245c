"""Turns stack frames into places in SGLang's source."""

import functools
import inspect
import re
import sys
import traceback
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

Place = tuple[str, int, str]  # The path under `sglang/`, the line and the function.
ATTENTION = "srt/layers/attention/"
_OURS = str(Path(__file__).parents[1])
_DRAFT_FILE = re.compile(r"_(nextn|mtp|eagle\d?|dspark)\.py$")
# Forwarding layers: a place in them says nothing about who asked.
_PLUMBING = ("custom_op", "kernel_api_logging", "fused_op", "srt/distributed/", "communication/all_reduce.py")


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


def calling_frame(
    outside: str | tuple[str, ...] = (), start: FrameType | None = None, any_backend: bool = False
) -> FrameType | None:
    """The innermost SGLang frame that is not just passing a call on.

    With `any_backend`, an attention backend that a plugin brings counts as SGLang.
    """
    frame: FrameType | None = start or sys._getframe(1)
    package = getattr(sys.modules.get("sglang"), "__path__", [""])[0]
    while frame:
        if package and _asks_for_itself(frame.f_code.co_filename, package, outside):
            break
        if any_backend and _is_backend_method(frame):
            break
        frame = frame.f_back
    return frame


def _is_backend_method(frame: FrameType) -> bool:
    base = getattr(sys.modules.get("sglang.srt.layers.attention.base_attn_backend"), "AttentionBackend", ())
    return frame.f_code.co_varnames[:1] == ("self",) and isinstance(locals_of(frame).get("self"), base)


@functools.cache
def _asks_for_itself(filename: str, package: str, outside: str | tuple[str, ...]) -> bool:
    path = _relative(filename, package)
    return bool(path and not path.startswith(outside) and not any(part in path for part in _PLUMBING))


def place() -> Place | None:
    frame = calling_frame()
    return frame and (in_sglang(frame.f_code.co_filename) or "", frame.f_lineno, frame.f_code.co_name)


def blame(error: BaseException, culprit: Place | None) -> None:
    """For an error whose traceback does not pass through the line that caused it, as in a graph's replay."""
    vars(error)["_culprit"] = culprit


def blamed(error: BaseException) -> Place | None:
    return vars(error).get("_culprit")


def _model_frames() -> Iterator[FrameType]:
    frame = sys._getframe(1).f_back
    while frame:
        if _is_model_code(frame.f_code.co_filename, frame.f_code.co_name):
            yield frame
        frame = frame.f_back


@functools.cache
def _is_model_code(filename: str, function: str) -> bool:
    """Not keyed on the code object, which Python hashes afresh each time, constants and all."""
    path = in_sglang(filename) or ""
    # A graph in segments runs parts of the model between them, with none of the model's frames on the stack.
    is_replay = "/breakable_cuda_graph/" in path or (
        path.endswith("/full_cuda_graph_backend.py") and function == "replay"
    )
    return function == "_call_impl" or path.startswith("srt/models/") or is_replay


def in_model() -> bool:
    """Whether the model is running, rather than the code that prepares its inputs."""
    return any(_model_frames())


def passes_through(folder: str) -> bool:
    """Whether any caller is in this folder under `sglang/`."""
    paths = (in_sglang(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(sys._getframe()))
    return any(path and path.startswith(folder) for path in paths)


def where(outside: str | tuple[str, ...] = (), any_backend: bool = False) -> str:
    """SGLang's current line, leaving out one folder."""
    if not (frame := calling_frame(outside, any_backend=any_backend)):
        return ""
    filename = frame.f_code.co_filename
    return f"{in_sglang(filename) or Path(filename).name}:{frame.f_lineno}"


def definition(function: Any) -> str:
    code = inspect.unwrap(function).__code__
    return f"{in_sglang(code.co_filename)}:{code.co_firstlineno}"


class Origin(NamedTuple):
    where: str
    layer: int | None
    callers: int
    """A number for the model's lines that led here."""
    in_draft: bool


def origin() -> Origin:
    here, stack = where(), list(_model_frames())
    numbers = (getattr(locals_of(frame).get("self"), "__dict__", {}).get("layer_id") for frame in stack)
    lines = [(frame.f_code.co_name, frame.f_lineno) for frame in stack]
    return Origin(
        here,
        layer=next((number for number in numbers if type(number) is int), None),
        callers=zlib.crc32(repr((here, lines)).encode()),
        in_draft=any(_DRAFT_FILE.search(frame.f_code.co_filename) for frame in stack),
    )


def locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13, a frame that is asked keeps a copy, and with it tensors that it has let go of."""
    kept, code = frame.f_locals, frame.f_code
    copy = dict(kept)
    if type(kept) is dict and code.co_flags & inspect.CO_OPTIMIZED and "locals" not in code.co_names:
        kept.clear()
    return copy
