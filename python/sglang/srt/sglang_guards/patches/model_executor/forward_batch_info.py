"""The step that pads a batch for DP attention."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Patch, original, replace

if TYPE_CHECKING:
    from sglang.srt.runtime_context import get_parallel


def prepare_mlp_sync_batch(self: Any, model_runner: Any) -> Any:
    if (
        self.spec_info is not None
        and self.spec_info.spec_input_type.name == "EAGLE_VERIFY"
        and not self.is_extend_in_batch
        and (
            model_runner.model_config.hf_config.architectures[0].startswith("DeepseekV4")
            or hasattr(model_runner.model_config.hf_text_config, "linear_num_value_heads")
        )
        # Such a head works out its peers' padding for itself, and would get it wrong.
        and getattr(get_parallel(), "lm_head_vp_size", 1) == 1
    ):
        # V4's attention and the gated delta rule read whole requests, so pad by requests, as a graph does.
        import math

        step = math.lcm(get_parallel().attn_tp_size, self.spec_info.num_tokens_per_req)
        self.global_num_tokens_cpu = [count + -count % step for count in self.global_num_tokens_cpu]


PATCH = Patch(
    name="verify-padding",
    group="speculation",
    title="Pad an eager verify batch by whole requests",
    reason="Attention TP pads an eager verify step by part of a request, which kills V4 and Qwen3-Next.",
    edits=(
        Edit(
            "srt/model_executor/forward_batch_info.py",
            ("ForwardBatch.prepare_mlp_sync_batch",),
            "self model_runner",
            prepare_mlp_sync_batch,
        ),
    ),
    probe="verify_padding",
    raised_in=(
        ("srt/layers/attention/deepseek_v4_backend.py", "init_compression_metadata"),
        ("srt/layers/attention/linear/gdn_backend.py", "forward_extend"),
    ),
)


def only_with_rows(num_tokens: int) -> Any:
    # With no rows there is nothing to verify, and attention would divide by the number of requests.
    return original() and num_tokens > 0


EMPTY_VERIFY_PATCH = Patch(
    name="hybrid-empty-verify",
    group="speculation",
    title="Leave a hybrid model's idle rank idle when it has no rows to verify",
    reason="With MTP above DP2, a hybrid model's idle rank runs an eager verify step of no rows, and dies.",
    edits=(
        Edit(
            "srt/model_executor/forward_batch_info.py",
            ("ForwardBatch.prepare_mlp_sync_batch",),
            "self model_runner",
            only_with_rows,
            at=replace("if _: _ = _; _ = ForwardMode.TARGET_VERIFY", "_.is_idle()"),
        ),
    ),
    probe="empty_verify",
    raised_in=(("srt/layers/attention/trtllm_mha_backend.py", "init_forward_metadata"),),
)
