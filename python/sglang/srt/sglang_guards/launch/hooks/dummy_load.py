"""Does what a real load ends with and SGLang's dummy loader leaves out, as that loader is our choice."""

from collections.abc import Callable
from typing import Any

from ...inventory import hooked
from ...trace import hooking


def install() -> None:
    hooking.wrap(hooked.DUMMY_WEIGHTS, _fill_and_finish)


def _fill_and_finish(fill: Callable[..., Any], model: Any, *args: Any, **kwargs: Any) -> None:
    fill(model, *args, **kwargs)
    for name, part in model.named_modules():
        if hasattr(type(part), "finish_load"):
            part.finish_load(label=name)
