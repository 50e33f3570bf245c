"""Nemotron-H's Mamba and attention layers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Fault, Patch
from ...patching.upstream_fixes import has

if TYPE_CHECKING:
    import torch


def forward(self: Any, hidden_states: Any, forward_batch: Any) -> Any:
    if forward_batch.forward_mode.is_idle() and forward_batch.input_ids.shape[0] > 0:
        # Pad rows skip the mixer, but the next stage still expects an output for them.
        nothing = torch.zeros_like(self.boundary.prepare(hidden_states, forward_batch))
        if hasattr(self.boundary.plan, "direct_handoff"):
            # Here a mixer still finishes through its exit scope.
            with self.boundary.exit(forward_batch) as scope:
                pass
            return scope.finish(nothing)
        return self.boundary.finish(nothing, forward_batch)


PATCH = Patch(
    name="nemotron-padded-idle",
    group="models",
    title="Finish Nemotron-H's mixer stages on a padded idle batch",
    reason="An idle rank that is padded in an eager step leaves Nemotron-H's residual stream half written.",
    cause=(
        "The Mamba and attention layers return early on an IDLE batch, between preparing their boundary and"
        " finishing it. With pad rows, the next stage expects the output that was never handed over."
    ),
    edits=(
        Edit(
            "srt/models/nemotron_h.py",
            ("NemotronHAttnLikeDecoderLayer.forward",),
            "self hidden_states forward_batch",
            forward,
            fixed=has("if _.is_idle(): ...; return _.finish(...)"),
            expected_with="self.boundary",
            needs=("self.boundary.prepare(_, _)", "_.is_idle()", "_.finish(...)"),
        ),
    ),
    mends=Fault(
        "^RuntimeError|^AssertionError",
        raised_in=(("srt/layers/layer_boundary/residual/stream.py", "check"),),
        steps=("padded-idle",),
    ),
)
