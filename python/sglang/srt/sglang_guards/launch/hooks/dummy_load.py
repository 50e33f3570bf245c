"""Does what a real load ends with and SGLang's dummy loader leaves out, as that loader is our choice."""

import functools
from typing import Any

from ...trace import hooking


def install() -> None:
    hooking.hook("sglang.srt.model_loader.weight_utils", _finish_modules, "initialize_dummy_weights")


def _finish_modules(module: Any) -> None:
    fill = module.initialize_dummy_weights

    @functools.wraps(fill)
    def fill_and_finish(model: Any, *args: Any, **kwargs: Any) -> None:
        fill(model, *args, **kwargs)
        for name, part in model.named_modules():
            if hasattr(type(part), "finish_load"):
                part.finish_load(label=name)

    module.initialize_dummy_weights = fill_and_finish
