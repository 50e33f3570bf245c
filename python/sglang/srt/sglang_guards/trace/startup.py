"""Reports what a rank is doing while it starts, for the progress line."""

import functools
import re
from collections.abc import Callable
from typing import Any

from ..inventory import hooked
from . import events, hooking

PASSES_ON = (Exception,)  # What the watched call raises.


def install() -> None:
    stages = {
        hooked.LOAD_MODEL: "loading the model",
        hooked.ALLOCATE_POOLS: "allocating the KV cache",
        hooked.START_ATTENTION: "setting up attention",
    }
    for target, activity in stages.items():
        hooking.wrap(target, functools.partial(_stage, activity))
    hooking.wrap(hooked.CAPTURE_GRAPH, _capture, in_subclasses=True)


def _stage(activity: str, method: Callable[..., Any], model_runner: Any, /, *args: Any, **kwargs: Any) -> Any:
    events.emit(
        events.Activity(activity + " for the draft" * bool(getattr(model_runner, "is_draft_worker", 0)))
    )
    return method(model_runner, *args, **kwargs)


def _capture(capture: Callable[..., Any], runner: Any, /, *args: Any, **kwargs: Any) -> Any:
    """An `EAGLEDraftExtendCudaGraphRunner` captures EAGLE draft extend graphs."""
    words = re.findall("[A-Z][a-z]+|[A-Z]+(?![a-z])", type(runner).__name__.removesuffix("CudaGraphRunner"))
    kind = " ".join(word if word.isupper() else word.lower() for word in words)
    size = args[0] if args else kwargs.get("size")
    events.emit(events.Activity(f"capturing the {kind} graph of size {size}"))
    return capture(runner, *args, **kwargs)
