"""Nemotron-H's Mamba and attention layers."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Fault, Patch, by_release
from ...patching.upstream_fixes import has

if TYPE_CHECKING:
    import torch


def finish(self: Any, hidden_states: Any, forward_batch: Any) -> Any:
    if forward_batch.forward_mode.is_idle() and forward_batch.input_ids.shape[0] > 0:
        # Pad rows skip the mixer, but the next stage still expects their output.
        hidden_states = self.boundary.prepare(hidden_states, forward_batch)
        return self.boundary.finish(torch.zeros_like(hidden_states), forward_batch)


def finish_through_exit(self: Any, hidden_states: Any, forward_batch: Any) -> Any:
    if forward_batch.forward_mode.is_idle() and forward_batch.input_ids.shape[0] > 0:
        # Pad rows skip the mixer, but the next stage still expects their output.
        hidden_states = self.boundary.prepare(hidden_states, forward_batch)
        with self.boundary.exit(forward_batch) as scope:
            hidden_states = torch.zeros_like(hidden_states)
        return scope.finish(hidden_states)


PATCH = Patch(
    name="nemotron-padded-idle",
    group="models",
    models="Nemotron-H",
    title="Finish Nemotron-H's mixer stages on a padded idle batch",
    reason="An idle rank that is padded in an eager step leaves Nemotron-H's residual stream half written.",
    cause=(
        "The Mamba and attention layers return early on an IDLE batch, between preparing their boundary and"
        " finishing it. With pad rows, the next stage expects the output that was never handed over."
    ),
    edits=by_release(
        ("srt/layers/layer_boundary/construction.py", "direct_handoff"),
        Edit(
            "srt/models/nemotron_h.py",
            ("NemotronHAttnLikeDecoderLayer.forward",),
            "self hidden_states forward_batch",
            finish_through_exit,
            fixed=has("if _.is_idle(): ...; return _.finish(...)"),
            expected_with="self.boundary",
            needs=("self.boundary.prepare(_, _)", "_.is_idle()", "_.finish(...)"),
        ),
        otherwise=finish,
    ),
    mends=Fault(
        "^RuntimeError|^AssertionError",
        raised_in=(("srt/layers/layer_boundary/residual/stream.py", "check"),),
        steps=("padded-idle",),
    ),
)
