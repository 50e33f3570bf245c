"""Loads the adapters that the check made up, and reports a step that applies an adapter."""

from collections.abc import Callable
from typing import Any

from ...inventory import hooked
from ...trace import events, hooking

ADAPTERS = "LoRA adapters"
# In the config of an adapter that has no weights to load.
MADE_UP = "sglang_guards_made_up"
_refusals: list[Exception] = []


def install() -> None:
    hooking.wrap(hooked.ADAPTER_WEIGHTS, _unless_made_up)
    hooking.wrap(hooked.VALIDATE_ADAPTER, _keep_refusal)
    hooking.wrap(hooked.LOAD_ADAPTERS, _name_the_cause)
    hooking.wrap(hooked.FORWARD, _step)


def _unless_made_up(load: Callable[..., Any], lora_adapter: Any, *args: Any, **kwargs: Any) -> None:
    """SGLang fills a slot with zeros wherever its adapter has no weight."""
    adapter_config = lora_adapter.config
    if MADE_UP not in adapter_config.hf_config:
        load(lora_adapter, *args, **kwargs)


def _keep_refusal(validate: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        return validate(*args, **kwargs)
    except (AssertionError, ValueError) as error:
        _refusals[:] = [error]
        raise


def _name_the_cause(load: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """SGLang keeps only a refusal's text, after which it looks like any other failure to load."""
    try:
        return load(*args, **kwargs)
    except RuntimeError as error:
        if _refusals:
            raise error from _refusals[0]
        raise


def _step(
    forward: Callable[..., Any], model_runner: Any, forward_batch: Any, *args: Any, **kwargs: Any
) -> Any:
    # An adapter may target only modules that this model lacks.
    if any(forward_batch.lora_ids or ()) and (lora_manager := getattr(model_runner, "lora_manager", None)):
        outer = lora_manager.embed_tokens_module, lora_manager.lm_head_module
        if any(lora_manager.lora_modules) or outer != (None, None):
            events.emit_once(events.Feature(ADAPTERS), key=ADAPTERS)
    return forward(model_runner, forward_batch, *args, **kwargs)
