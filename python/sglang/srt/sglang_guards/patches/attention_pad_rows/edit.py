"""Attention's output for pad rows, which it does not compute."""

from typing import Any

from ...patching.patch import Edit, Patch, before, replace

_FLASH_PARAMS = (
    "self q k v layer forward_batch save_kv_cache q_rope k_rope sinks q_descale k_descale v_descale score_mod"
    " aux_tensors rel_bias rel_bias_event return_lse? rel_bias_compact_decode? rel_bias_decode_epilogue?"
    " rel_bias_presheared?"
)


def zeros_when_idle(q: Any) -> Any:
    return q.new_zeros


def zero_output(o: Any, forward_batch: Any) -> None:
    # The kernel writes only the requests' rows. Later layers read DP attention's pad rows too.
    if 0 < (forward_batch._original_num_tokens or 0) < len(o) == len(forward_batch.input_ids):
        o[forward_batch._original_num_tokens :] = 0


def zero_mha_output(output: Any, forward_batch: Any) -> None:
    if 0 < (forward_batch._original_num_tokens or 0) < len(output) == len(forward_batch.input_ids):
        output[forward_batch._original_num_tokens :] = 0


def zero_mha_output_and_lse(output: Any, lse: Any, forward_batch: Any) -> None:
    if 0 < (forward_batch._original_num_tokens or 0) < len(output) == len(forward_batch.input_ids):
        output[forward_batch._original_num_tokens :] = 0
        lse[forward_batch._original_num_tokens :] = 0


PATCH = Patch(
    name="attention-pad-rows",
    group="attention",
    title="Zero the attention output of pad rows",
    reason="Attention leaves pad rows unwritten, and later layers read whatever is there, NaN included.",
    report="https://github.com/sgl-project/sglang/issues/28487",
    edits=(
        Edit(
            "srt/layers/attention/base_attn_backend.py",
            ("AttentionBackend.forward",),
            "self q k v layer forward_batch save_kv_cache kwargs",
            zeros_when_idle,
            at=replace("q.new_empty"),
        ),
        *(
            Edit(
                "srt/layers/attention/flashattention_backend.py",
                ("FlashAttentionBackend.forward_extend",),
                _FLASH_PARAMS,
                code,
                at=before(place),
            )
            for code, place in (
                (zero_mha_output_and_lse, "return output, lse"),
                (zero_mha_output, "return output"),
                (zero_output, "o.view(-1, _.tp_q_head_num * _.v_head_dim)"),
            )
        ),
    ),
)
