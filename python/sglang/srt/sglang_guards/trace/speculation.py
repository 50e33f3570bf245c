"""Reports which kind of speculation has run."""

from collections.abc import Callable
from typing import Any

from ..inventory import hooked
from . import events, hooking


def install() -> None:
    hooking.wrap(hooked.FORWARD, _step)


def _step(
    forward: Callable[..., Any], model_runner: Any, forward_batch: Any, *args: Any, **kwargs: Any
) -> Any:
    # A draft that works on blocks poses as a verify step too.
    verifies = forward_batch.forward_mode.is_target_verify() and not model_runner.is_draft_worker
    result = forward(model_runner, forward_batch, *args, **kwargs)
    if verifies:
        algorithm = model_runner.spec_algorithm
        _report(f"{getattr(algorithm, 'name', 'custom')} speculation")
        if getattr(forward_batch.spec_info, "topk", 1) > 1:
            _report("draft trees")
    return result


def _report(name: str) -> None:
    events.emit_once(events.Feature(name), key=name)
