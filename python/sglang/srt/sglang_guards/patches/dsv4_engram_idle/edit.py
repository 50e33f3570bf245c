"""Engram's n-gram hasher on a padded idle batch."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Fault, Patch
from ...patching.upstream_fixes import idle_early_out

if TYPE_CHECKING:
    import torch

_PATH = "srt/layers/engram.py"


def forward(self: Any, input_ids: torch.Tensor, forward_batch: Any) -> Any:
    if forward_batch.forward_mode.is_idle():
        # These rows only pad the rank to a peer's size, so they stay out of the history.
        # The sharded table lookup still gathers their ids, which must be in range: 0 is.
        return self.offsets.new_zeros((input_ids.shape[0], *self.offsets.shape), dtype=torch.int64)


PATCH = Patch(
    name="dsv4-engram-idle",
    group="dsv4",
    models="DeepSeek-V4.1",
    title="Accept a padded idle batch in Engram's hasher",
    reason="Engram's hasher asserts on the padded batch that an idle rank runs while a peer decodes.",
    cause=(
        "While a peer decodes, an idle rank is padded to its size and keeps the mode IDLE. So the hasher"
        " gets rows, but has no case for that mode."
    ),
    report="https://github.com/sgl-project/sglang/issues/39760",
    edits=(
        Edit(
            _PATH,
            ("EngramHasher.forward",),
            "self input_ids forward_batch",
            forward,
            fixed=idle_early_out,
            expected_with="Hasher",
        ),
    ),
    fixed_in="0.5.23",
    mends=Fault("engram serves .*, not", raised_in=((_PATH, "forward"),), steps=("padded-idle",)),
)
