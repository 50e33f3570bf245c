"""Gives back, as zeros, the pad rows that were cut from an attention kernel's query."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


def pad_output(o: torch.Tensor, pad_rows: int) -> None:
    if pad_rows:
        o = torch.nn.functional.pad(o, (0, 0, 0, 0, 0, pad_rows))
