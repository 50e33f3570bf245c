"""Reports the exception that ends a server process, and says whose it is."""

import functools
import logging
import re
import sys
import threading
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from ... import launch, sim, trace
from ...common.imports import after_import
from ...inventory import hooked
from ...sim import gaps
from ...trace import events, frames, hooking, ranks
from . import on_purpose

_Report = Callable[[BaseException], None]
# What a server that nobody checks does not run. The patches are not among it: their errors are faults.
_OWN_FOLDERS = (*launch.__path__, *sim.__path__, *trace.__path__)
_LONGEST_MESSAGE = 1000
_LOADING = ("srt/managers/scheduler.py", "__init__")
_LOST_PEER = re.compile(r"(closed|reset) by (remote )?peer|remote process exited|ncclRemoteError|Broken pipe")
_MACHINE = re.compile(
    "already in use|is not available in|No space left|Too many open files|find nvcc|'\\S*nvcc'"
)
# How torch says that it got as far as hardware or a kernel that is not there.
_NO_DEVICE = re.compile(
    "not compiled with CUDA|NVIDIA driver|DispatchStub|Could not run '|Cannot access accelerator"
    "|ATen_cuda library|not linked with support for cuda|No CUDA GPUs|has no attribute '_cuda"
    "|dummy base class|Cast error details|libcuda|CUDA driver version"
)


def install(simulated: bool, hold_ranks: bool) -> None:
    def report(error: BaseException) -> None:
        events.emit(describe(error, simulated))

    events.listeners.append(gaps.forget_plan)
    if hold_ranks:
        for method in (hooked.SCHEDULER_START, hooked.EVENT_LOOP):
            hooking.wrap(method, functools.partial(_hold_on_failure, report))
    after_import("starlette.middleware.errors", _watch_requests)
    logging.setLogRecordFactory(_watch_logging(logging.getLogRecordFactory(), report))
    print_exception = sys.excepthook

    def excepthook(kind: Any, error: BaseException, stack: Any) -> None:
        report(error)
        print_exception(kind, error, stack)

    sys.excepthook = excepthook


def watch_threads(simulated: bool) -> None:
    """A transfer's thread dies alone, and leaves every request waiting."""
    print_exception = threading.excepthook

    def excepthook(death: threading.ExceptHookArgs) -> None:
        if death.exc_value and (failure := describe(death.exc_value, simulated)).frames:
            events.emit(failure)
        print_exception(death)

    threading.excepthook = excepthook


def _hold_on_failure(report: _Report, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    try:
        return method(*args, **kwargs)
    except Exception as error:
        sys.stderr.write(
            traceback.format_exc()
        )  # In one piece, as SGLang logs it, since ranks fail together.
        report(error)
        threading.Event().wait()


def _watch_requests(module: Any) -> None:
    """After a failed warmup, SGLang kills itself before the request's exception is logged."""
    respond = module.ServerErrorMiddleware.error_response

    def report_and_respond(middleware: Any, request: Any, error: Exception) -> Any:
        failure = describe(error, simulated=False)
        where = "{}:{}".format(*failure.frames[0]) if failure.frames else ""
        events.emit(events.RequestError(failure.message, where))
        return respond(middleware, request, error)

    module.ServerErrorMiddleware.error_response = report_and_respond


def _watch_logging(make_record: Callable[..., logging.LogRecord], report: _Report) -> Callable[..., Any]:
    """The other processes catch their last exception, log it in these words, and stop the server."""

    def watched(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record, error = make_record(*args, **kwargs), sys.exc_info()[1]
        if error and "hit an exception" in str(record.msg):
            report(error)
        return record

    return watched


def describe(error: BaseException, simulated: bool) -> events.Failure:
    chain = [error]
    while wrapped := _wrapped_by(chain[-1]):
        chain.append(wrapped)
    cause = chain[-1]
    stack = [entry for link in reversed(chain) for entry in list(traceback.walk_tb(link.__traceback__))[::-1]]
    places = [*filter(None, [frames.blamed(cause)])] + [
        (path, line, frame.f_code.co_name)
        for frame, line in stack
        if (path := frames.in_sglang(frame.f_code.co_filename))
    ]
    message = _headline(cause).removesuffix(": ")
    if _LOST_PEER.search(message):
        return events.Failure(message, places, "peer")
    if type(cause) is ValueError and _while_loading(places) and _raised_by_sglang(stack[0][0]):
        return events.Failure(str(cause), places, "refusal")
    # Once a step has run, the server can do what it was started for, and a refusal is a crash.
    if stack and not ranks.has_ended_a_step and _raised_by_sglang(stack[0][0]) and _refuses(cause, *stack[0]):
        return events.Failure(str(cause), places, "refusal")
    if reason := _gap_behind(cause, [frame for frame, _ in stack], simulated):
        return events.Failure(reason, places, "gap")
    # While it loads, SGLang probes far more of the machine than the simulation imitates.
    if simulated and _while_loading(places) and not isinstance(cause, gaps.DeviceError):
        reason = f"the model did not load, which may be the simulation's doing: {message}"
        return events.Failure(reason, places, "gap")
    return events.Failure(message, places, "exception")


def _refuses(error: BaseException, innermost: FrameType, line: int) -> bool:
    """What only an idle rank meets is no property of the command."""
    return not ranks.is_idle and on_purpose.is_refusal(error, innermost.f_code.co_filename, line)


def _wrapped_by(error: BaseException) -> BaseException | None:
    """Around a graph's capture, SGLang quotes an error in a plain one, and does not name it as the cause."""
    handled = error.__context__
    if error.__suppress_context__ or type(error) not in (Exception, RuntimeError):
        return error.__cause__
    # A bare `assert` has no text to quote.
    is_bare = isinstance(handled, (AssertionError, NotImplementedError))
    return handled if (str(handled) or is_bare) and str(handled) in str(error) else None


def _headline(error: BaseException) -> str:
    """Some of SGLang's errors print a whole batch, which the log still has."""
    text = f"{type(error).__name__}: {error}"
    return text if len(text) <= _LONGEST_MESSAGE else f"{text[:_LONGEST_MESSAGE]}..."


def _while_loading(places: list[tuple[str, int, str]]) -> bool:
    callers = {(path, function) for path, _, function in places}
    return _LOADING in callers and not any(function == "forward" for _, function in callers)


def _raised_by_sglang(innermost: FrameType) -> bool:
    return frames.in_sglang(innermost.f_code.co_filename) is not None


def _is_the_checks_own(error: BaseException, innermost: FrameType) -> bool:
    """Compiled code leaves no frame, so a module that calls some lists what it passes on, as `PASSES_ON`."""
    passed_on = innermost.f_globals.get("PASSES_ON", ())
    return innermost.f_code.co_filename.startswith(_OWN_FOLDERS) and not isinstance(error, passed_on)


def _gap_behind(error: BaseException, stack: list[FrameType], simulated: bool) -> str | None:
    """Why the error is not SGLang's, if it is not."""
    text = _headline(error)
    if isinstance(error, gaps.SimulationGap):
        return str(error)
    if isinstance(error, ImportError):
        return f"a module that SGLang needs cannot be imported here: {text}"
    if _MACHINE.search(text):
        return f"this machine is in the way: {text}"
    if isinstance(error, MemoryError) or "out of memory" in text:
        return f"there is not enough memory here: {text}"
    if isinstance(error, gaps.DeviceError):
        return None
    if stack and _is_the_checks_own(error, stack[0]):
        return f"the check's own code failed: {text}"
    if not simulated:
        return None
    if _NO_DEVICE.search(text) or (stack and gaps.misled_a_library(error, stack)):
        return f"the simulation failed: {text}"
    sglang_frames = (frame for frame in stack if frames.in_sglang(frame.f_code.co_filename))
    innermost = next(sglang_frames, None)
    if innermost and innermost.f_code.co_name == "<module>":
        return f"a module of SGLang's cannot be imported in the simulation: {text}"
    if innermost and (read := gaps.misleading_read(innermost.f_code)):
        return f"{text}, after {read} read a value that the simulation does not compute"
    return None
