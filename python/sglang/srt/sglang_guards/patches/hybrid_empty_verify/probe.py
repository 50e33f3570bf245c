"""A hybrid model's idle rank never runs a verify step of no requests."""

from typing import Any

from ..shared.padding_probe import idle_verify_batch, model_runner, pad


def requests_verified(peer_rows: list[int]) -> Any:
    """By an idle rank beside these peers. None if its step is no verify step."""
    batch = idle_verify_batch(width=2)
    pad(batch, model_runner(), [0, *peer_rows], to_longest=all(peer_rows))
    return batch.batch_size if batch.forward_mode.is_target_verify() else None


def probe(*targets: str) -> None:
    # Attention divides the rows by the requests.
    assert requests_verified([2, 0, 0]) != 0
    # A padded rank still goes through the step that its peers run.
    assert requests_verified([2, 2, 2]) == 1
