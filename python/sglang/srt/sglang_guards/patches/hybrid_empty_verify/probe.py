"""A hybrid model's idle rank becomes a verify step only if it was given rows to verify."""

from typing import Any

from ..shared.padding_probe import idle_verify_batch, model_runner, pad


def mode_beside(peer_rows: list[int]) -> Any:
    batch = idle_verify_batch(width=2)
    pad(batch, model_runner(), [0, *peer_rows], to_longest=all(peer_rows))
    return batch.forward_mode.name


def probe(*targets: str) -> None:
    assert mode_beside([2, 2, 2]) == "TARGET_VERIFY"
    assert mode_beside([2, 0, 0]) == "IDLE"
