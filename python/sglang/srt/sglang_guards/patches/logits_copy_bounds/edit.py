"""The step that gathers the DP ranks' rows for a shared LM head."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Fault, Patch, after

if TYPE_CHECKING:
    from sglang.srt.runtime_context import get_parallel


def copy_only_own_rows(hidden_states: Any, logits_metadata: Any) -> None:
    # With prompt logprobs a rank's share has a row for each token, but a draft model fills one a request.
    shares = logits_metadata.global_num_tokens_for_logprob_cpu
    if shares and shares[get_parallel().attn_dp_rank] > hidden_states.shape[0]:
        logits_metadata.dp_local_num_tokens = logits_metadata.dp_local_num_tokens.clamp(
            max=hidden_states.shape[0]
        )


PATCH = Patch(
    name="logits-copy-bounds",
    group="speculation",
    models="Any with a draft",
    title="Keep the LM head's DP copies inside a draft model's rows",
    reason="With prompt logprobs, a draft model's LM head writes past its logits, into other memory.",
    cause=(
        "With prompt logprobs, a rank's share of the gathered LM head has a row for each prompt token. A"
        " draft model keeps one row for each request, but the copies to and from that share still take their"
        " length from the share."
    ),
    edits=(
        Edit(
            "srt/layers/logits_processor.py",
            ("LogitsProcessor._gather_dp_attn_hidden_states",),
            "self hidden_states logits_metadata",
            copy_only_own_rows,
            at=after("_.compute_dp_attention_metadata()"),
        ),
    ),
    mends=Fault(
        "^OutOfRange",
        raised_in=(("kernels/ops/memory/memcpy_triton.py", "memcpy_triton_kernel"),),
        steps=("prefill",),
        called_from=("srt/layers/logits_processor.py", "srt/speculative/"),
    ),
)
