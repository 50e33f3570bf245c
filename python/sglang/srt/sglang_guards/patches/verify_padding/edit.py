"""The rule by which DP attention pads a batch, and the backends that cannot verify part of a request."""

# One edit assigns a variable for the next to read.
# ruff: noqa: F841

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Fault, Patch, after, replace
from ...patching.upstream_fixes import has

if TYPE_CHECKING:
    from sglang.srt.runtime_context import get_parallel
    from sglang.srt.speculative.spec_info import SpecInputType

_V4_PARAMS = "self model_runner skip_prefill speculative_step_id topk speculative_num_steps"


def choose_alignment(self: Any, model_runner: Any, attn_tp_size: int) -> None:
    row_alignment = attn_tp_size
    if (
        getattr(model_runner, "verifies_whole_requests", False)
        and self.spec_info is not None
        and self.spec_info.spec_input_type == SpecInputType.EAGLE_VERIFY
        and not self.is_extend_in_batch
        # Such a head works out its peers' padding for itself.
        and getattr(get_parallel(), "lm_head_vp_size", 1) == 1
    ):
        import math

        # Pad by whole requests, as a graph does.
        row_alignment = math.lcm(attn_tp_size, self.spec_info.num_tokens_per_req)


def use_alignment(row_alignment: int) -> Any:
    return row_alignment


def ask_for_whole_requests(model_runner: Any) -> None:
    # A verify batch is read as [requests, draft tokens], pad rows included.
    model_runner.verifies_whole_requests = True


PATCH = Patch(
    name="verify-padding",
    group="speculation",
    title="Pad an eager verify batch by whole requests",
    reason="Attention TP pads an eager verify step by part of a request, which kills V4 and Qwen3-Next.",
    edits=(
        *(
            Edit(
                "srt/model_executor/forward_batch_info.py",
                ("ForwardBatch.prepare_mlp_sync_batch",),
                "self model_runner",
                code,
                fixed=has("_.lcm(_, _.num_tokens_per_req)"),
                at=place,
            )
            for code, place in (
                (choose_alignment, after("attn_tp_size = _")),
                (use_alignment, replace("for _ in _: ...; _[_] = ceil_align(...)", "attn_tp_size")),
            )
        ),
        *(
            Edit(
                f"srt/layers/attention/{file}.py",
                (f"{backend}.__init__",),
                params,
                ask_for_whole_requests,
                at=after("super().__init__(...)"),
            )
            for file, backend, params in (
                ("deepseek_v4_backend", "DeepseekV4AttnBackend", _V4_PARAMS),
                ("deepseek_v4_backend_hip_radix", "DeepseekV4HipRadixBackend", _V4_PARAMS),
                ("linear/gdn_backend", "GDNAttnBackend", "self model_runner"),
            )
        ),
    ),
    fixed_with=(
        "srt/model_executor/forward_batch_info.py",
        "ForwardBatch.prepare_mlp_sync_batch",
        "_.lcm(get_parallel().attn_tp_size, _.num_tokens_per_req)",
    ),
    mends=Fault(
        "^AssertionError|^RuntimeError",
        raised_in=(
            ("srt/layers/attention/deepseek_v4_backend.py", "init_compression_metadata"),
            ("srt/layers/attention/linear/gdn_backend.py", "forward_extend"),
        ),
        steps=("padded-busy", "padded-idle", "idle-as-verify"),
    ),
)
