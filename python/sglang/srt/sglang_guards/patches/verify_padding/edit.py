"""The step that pads a batch for DP attention."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Fault, Patch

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
    mends=Fault(
        "^AssertionError|^RuntimeError",
        raised_in=(
            ("srt/layers/attention/deepseek_v4_backend.py", "init_compression_metadata"),
            ("srt/layers/attention/linear/gdn_backend.py", "forward_extend"),
        ),
        steps=("padded-busy", "padded-idle", "idle-as-verify"),
    ),
)
