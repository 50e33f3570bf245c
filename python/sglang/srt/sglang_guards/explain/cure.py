"""Names the patch that mends a logged error. A log shows less than the check sees, so it asks for more."""

import re

from ..patches import PATCHES
from ..patching.patch import Fault, Patch
from .tracebacks import Traceback

# SGLang's eager runner goes one way for these steps, and two other ways for all the rest.
_IDLE_WAY, _IDLE_STEPS = "_execute_idle", {"idle", "padded-idle"}
_BUSY_WAYS = ("_execute_decode", "_execute_extend")
# These run the model on a batch that SGLang makes up as it starts, which no peer has padded or left idle.
_BEFORE_ANY_STEP = ("capture", "_dummy_run")
# These come at any line, and say nothing about it.
_ANYWHERE = re.compile(
    "out of memory|OutOfMemory|illegal memory access|NCCL|unspecified launch failure|[Tt]ime(d )?out"
)
_EMPTY_GRID = re.compile(r"grid=\(0\b")


def in_sglang(path: str) -> str | None:
    found = re.search(r"(?:^|/)sglang/((?:srt|kernels|jit_kernel)/(?!sglang_guards/).*)", path)
    return found[1] if found else None


def patches_for(traceback: Traceback) -> list[Patch]:
    """Those that fit. Of several, only the ones whose place is nearest to the error."""
    functions = {frame.function for link in traceback.chain for frame in link.frames}
    depths = {
        patch.name: depth
        for link in traceback.chain
        for patch in PATCHES
        if patch.mends and not patch.mends.signs and (depth := _depth(patch, patch.mends, link)) is not None
        if _step_fits(patch.mends, functions, link.error)
    }
    return [patch for patch in PATCHES if depths.get(patch.name, -1) == min(depths.values(), default=None)]


def _depth(patch: Patch, fault: Fault, link: Traceback) -> int | None:
    """How many of SGLang's frames lie between the error and the patch's place, if they fit."""
    if not (link.error and re.search(fault.error, link.error)) or _ANYWHERE.search(link.error):
        return None
    places = [(path, frame.function) for frame in reversed(link.frames) if (path := in_sglang(frame.path))]
    if not fault.fits_callers([path for path, _ in places]):
        return None
    if fault.raised_in is not None:
        return 0 if not fault.raised_in or {*places[:1]} & {*fault.raised_in} else None
    edited = {(edit.path, name.rpartition(".")[2]) for edit in patch.edits for name in edit.names}
    return next((depth for depth, place in enumerate(places) if place in edited), None)


def _step_fits(fault: Fault, functions: set[str], error: str) -> bool:
    """Where the stack does not show the kind of step, the error's own words have to be the known ones."""
    if not fault.steps:
        return True
    if not functions.isdisjoint(_BEFORE_ANY_STEP):
        return False
    if _IDLE_WAY in functions:
        return bool(_IDLE_STEPS & {*fault.steps})
    if _EMPTY_GRID.search(error) and "empty" in fault.steps:
        return True
    has_known_words = bool(re.search(fault.error, error.partition(":")[2] or "\n")) and bool(fault.error)
    if functions.isdisjoint(_BUSY_WAYS):
        return has_known_words
    return bool({*fault.steps} - _IDLE_STEPS) and (has_known_words or bool(fault.raised_in))
