"""Says each thing about the choice of kernel once, however many calls it holds for."""

from __future__ import annotations

import functools
import logging

logger = logging.getLogger(__package__)


@functools.cache
def runs_on(kernel: str, reason: str, warn: bool = False) -> None:
    level = logging.WARNING if warn else logging.INFO
    logger.log(level, "sglang-guards: SDPA runs on %s: %s", kernel, reason)


@functools.cache
def does_without(kernel: str, reason: str) -> None:
    logger.warning("sglang-guards: SDPA does without %s for some calls: %s", kernel, reason)
