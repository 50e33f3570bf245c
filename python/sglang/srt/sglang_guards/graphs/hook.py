"""Has the graph policy run as SGLang resolves its arguments. Every launcher loads this, so it stays small."""

import functools
from collections.abc import Callable
from typing import Any


def choose_decode_graph(settle_attention: Callable[[Any], None]) -> Callable[[Any], None]:
    @functools.wraps(settle_attention)
    def settle_and_choose(server_args: Any) -> None:
        from .choice import resolve

        settle_attention(server_args)
        resolve(server_args)

    return settle_and_choose
