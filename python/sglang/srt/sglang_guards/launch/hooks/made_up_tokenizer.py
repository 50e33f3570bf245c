"""Stands in for what SGLang would read from the model's own tokenizer, where the check has made one up."""

from collections.abc import Callable
from typing import Any

from ...inventory import hooked
from ...trace import hooking


def use_chat_template() -> None:
    hooking.wrap(hooked.CHAT_ENCODING, lambda *_, **__: None)


def give_engram_its_tokens(tokens: int, distinct: int) -> None:
    """Engram insists on how many tokens still differ once case and spacing are ignored."""

    def token_map(original: Callable[..., Any], tokenizer: Any) -> tuple[list[int], int]:
        return [number % distinct for number in range(tokens)], distinct

    hooking.wrap(hooked.ENGRAM_TOKENS, token_map)
