"""Lets an SGLang run beside a newer transformers than it pins, which has learnt some of its model types."""

from typing import Any

from ...patching.imports import after_import


def install() -> None:
    after_import("transformers.models.auto.configuration_auto", _let_sglangs_config_win)


def _let_sglangs_config_win(module: Any) -> None:
    mapping = type(module.CONFIG_MAPPING)
    register = mapping.register
    mapping.register = lambda self, key, value, exist_ok=False: register(self, key, value, exist_ok=True)
