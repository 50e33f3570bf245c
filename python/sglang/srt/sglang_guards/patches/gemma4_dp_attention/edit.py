"""Gemma 4's attention, towers and layers, which know only plain TP."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch, after
from .gemma4_layout import split_within_attention_group

_TEXT = "srt/models/gemma4_causal.py"
# Up to 0.5.21 a layer has no boundaries, which later gather its input and take its own rows back.
_NO_BOUNDARIES = (_TEXT, "return hidden_states, None")


def no_tokens(hidden_states: Any) -> Any:
    if hidden_states.shape[0] == 0:
        # The whole attention group is idle, so none of its ranks waits in the output's sum.
        return hidden_states


def gather_stream(residual: Any, per_layer_input: Any, forward_batch: Any) -> None:
    from .gemma4_rows import rows_of_all_ranks

    # The rest of the layer is split over all TP ranks, and mixes these into the rows of all DP ranks.
    residual = rows_of_all_ranks(residual, forward_batch)
    per_layer_input = rows_of_all_ranks(per_layer_input, forward_batch)


def gather_inputs(hidden_states: Any, residual: Any, per_layer_input: Any, forward_batch: Any) -> None:
    from .gemma4_rows import rows_of_all_ranks

    # The rest of the layer is split over all TP ranks, so it runs on the rows of all DP ranks.
    hidden_states = rows_of_all_ranks(hidden_states, forward_batch)
    residual = rows_of_all_ranks(residual, forward_batch)
    per_layer_input = rows_of_all_ranks(per_layer_input, forward_batch)


def take_own_rows(hidden_states: Any, forward_batch: Any) -> None:
    from .gemma4_rows import own_rows

    hidden_states = own_rows(hidden_states, forward_batch)


PATCH = Patch(
    name="gemma4-dp-attention",
    group="models",
    models="Gemma 4",
    title="Run Gemma 4 under DP attention",
    reason="With DP attention, Gemma 4 dies in its first step.",
    cause=(
        "Gemma 4 splits its attention heads and its towers over all TP ranks. But the KV cache is split"
        " over one attention group, and only that group has the request. Its layers also mix the residual"
        " stream, which has one DP rank's rows, into a feed-forward part that needs the rows of all."
    ),
    edits=(
        *(
            Edit(path, (f"{module}.__init__",), "*", split_within_attention_group, decorates=True)
            for path, module in (
                (_TEXT, "Gemma4Attention"),
                ("srt/models/gemma4_vision.py", "Gemma4VisionEncoder"),
                ("srt/models/gemma4_audio.py", "Gemma4AudioEncoder"),
            )
        ),
        Edit(
            _TEXT,
            ("Gemma4Attention.forward",),
            "self positions hidden_states forward_batch output_tensor? kwargs",
            no_tokens,
        ),
        Edit(
            _TEXT,
            ("Gemma4DecoderLayer._next_stream",),
            "self hidden_states residual per_layer_input forward_batch",
            gather_stream,
            expected_with="ffn_boundary",
        ),
        *(
            Edit(
                _TEXT,
                ("Gemma4DecoderLayer.forward",),
                "self positions hidden_states per_layer_input forward_batch kwargs",
                code,
                only_with=_NO_BOUNDARIES,
                at=after(f"hidden_states = {value}"),
            )
            for code, value in (
                (gather_inputs, "_.post_attention_layernorm(hidden_states)"),
                # The three ways in which the layer ends.
                (take_own_rows, "gemma_dual_rmsnorm_residual_scalar(...)"),
                (take_own_rows, "gemma_rmsnorm_residual_scalar(...)"),
                (take_own_rows, "hidden_states * _.layer_scalar"),
            )
        ),
    ),
    mends=Fault(
        "view size is not compatible|is invalid for input of size",
        raised_in=(("srt/mem_cache/memory_pool.py", "_set_kv_buffer_impl"),),
        called_from=(_TEXT,),
    ),
)
