"""Attention's output for pad rows, which it does not compute."""

from typing import Any

from ...patching.patch import Edit, Patch, before, original, replace
from ..shared.dsa_edits import in_extend

_FLASH_PARAMS = (
    "self q k v layer forward_batch save_kv_cache q_rope k_rope sinks q_descale k_descale v_descale score_mod"
    " aux_tensors rel_bias rel_bias_event return_lse? rel_bias_compact_decode? rel_bias_decode_epilogue?"
    " rel_bias_presheared?"
)
_PARAMS = "self q k v layer forward_batch save_kv_cache"
_V4_PARAMS = (
    f"{_PARAMS} compress_ratio attn_sink cos_sin_cache? q_rope? k_rope? inv_rope? wo_a_quant_freqs?"
    " q_rope_freqs? _"
)


def zeros_when_idle(q: Any) -> Any:
    return q.new_zeros


def zeros_for_linear_attention(mixed_qkv: Any) -> Any:
    return mixed_qkv.new_zeros


def zeros_for_the_mixer(hidden_states: Any) -> Any:
    return hidden_states.new_zeros


def zeros_for_the_tail(output: Any) -> Any:
    return output.new_zeros


def zero_output(o: Any, forward_batch: Any) -> None:
    from .pad_rows import zero_pad_rows

    written_rows = forward_batch._original_num_tokens
    if written_rows is not None and forward_batch.forward_mode.is_target_verify():
        # Whole pad requests are verified like any other.
        written_rows = forward_batch.batch_size * forward_batch.spec_info.num_tokens_per_req
    zero_pad_rows(o, forward_batch, written_rows)


def zero_ahead_of_the_kernel(o: Any, forward_batch: Any) -> None:
    # The kernel writes only the requests' rows. Later layers read DP attention's pad rows too.
    real_rows = forward_batch._original_num_tokens
    if real_rows is not None and real_rows < len(o) == len(forward_batch.input_ids):
        o[real_rows:] = 0


def zero_mha_output(output: Any, forward_batch: Any) -> None:
    from .pad_rows import zero_pad_rows

    zero_pad_rows(output, forward_batch)


def zero_mha_output_and_lse(output: Any, lse: Any, forward_batch: Any) -> None:
    from .pad_rows import zero_pad_rows

    zero_pad_rows(output, forward_batch)
    zero_pad_rows(lse, forward_batch)


def zero_dense_output(forward_batch: Any) -> Any:
    from .pad_rows import zero_pad_rows

    return zero_pad_rows(original(), forward_batch)


_EDITS = (
    Edit(
        "srt/layers/attention/base_attn_backend.py",
        ("AttentionBackend.forward",),
        f"{_PARAMS} kwargs",
        zeros_when_idle,
        at=replace("q.new_empty"),
    ),
    *(
        Edit(
            "srt/layers/attention/hybrid_linear_attn_backend.py",
            ("HybridLinearAttnBackend.forward",),
            f"{_PARAMS} mixed_qkv a b kwargs",
            code,
            at=replace(place),
        )
        for code, place in (
            (zeros_when_idle, "q.new_empty"),
            (zeros_for_linear_attention, "mixed_qkv.new_empty"),
        )
    ),
    *(
        Edit(
            f"srt/layers/attention/{file}.py",
            (f"{backend}._forward_attention", f"{backend}.forward"),
            _V4_PARAMS,
            zeros_when_idle,
            at=replace("if self.mtp_enabled and _.is_idle(): ...", "q.new_empty"),
        )
        for file, backend in (
            ("deepseek_v4_backend", "DeepseekV4AttnBackend"),
            ("deepseek_v4_backend_hip_radix", "DeepseekV4HipRadixBackend"),
        )
    ),
    Edit(
        "srt/layers/attention/triton_backend.py",
        ("TritonAttnBackend.forward_extend",),
        f"{_PARAMS} sinks score_mod aux_tensors rel_bias? return_lse? rel_bias_scale_after_add? pack_gqa?"
        " gate_sink?",
        zero_ahead_of_the_kernel,
        at=before("if k is None and v is None: ..."),
    ),
    Edit(
        "srt/models/minicpm.py",
        ("MiniCPMLightningMixer.forward",),
        "self positions hidden_states forward_batch",
        zeros_for_the_mixer,
        at=replace("hidden_states.new_empty"),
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
    in_extend(zero_dense_output, replace("self._forward_standard_mha(...)")),
    Edit(
        "srt/models/nemotron_h_utils.py",
        ("pad_to_original_num_tokens",),
        "output original_num_tokens",
        zeros_for_the_tail,
        expected_with="def pad_to_",
        at=replace("output.new_empty"),
    ),
)

PATCH = Patch(
    name="attention-pad-rows",
    group="attention",
    models="Any",
    title="Zero the attention output of pad rows",
    reason="Attention leaves pad rows unwritten, and later layers read whatever is there, NaN included.",
    cause=(
        "Attention allocates its output uninitialised. The kernel fills only the requests' rows, and an"
        " idle rank runs no kernel at all. The rows that DP attention adds keep what the allocator left"
        " there, and go on to the norm and the router."
    ),
    report="https://github.com/sgl-project/sglang/issues/28487",
    edits=tuple(edit._replace(stands_alone=True) for edit in _EDITS),
)
