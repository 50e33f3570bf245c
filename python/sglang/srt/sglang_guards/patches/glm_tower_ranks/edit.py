"""The layers of the vision tower that GLM-4V, GLM-OCR and GLM-5.3-Flash share."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch
from ...patching.upstream_fixes import has

_BLOCK = (
    "self dim intermediate_dim num_heads {}quant_config prefix attn_qkv_bias num_dummy_heads rms_norm_eps"
)


def whole_on_each_rank(use_data_parallel: Any) -> None:
    from sglang.srt.layers.dp_attention import is_dp_attention_enabled

    # Only the DP rank with the image runs the tower, so the tower cannot sum over all TP ranks.
    use_data_parallel = use_data_parallel or is_dp_attention_enabled()


PATCH = Patch(
    name="glm-tower-ranks",
    group="towers",
    models="GLM-4V, GLM-OCR, GLM-5.3-Flash",
    title="Keep GLM's vision tower off the TP group under DP attention",
    reason="GLM's vision tower sums over all TP ranks, and only the DP rank with the image enters it.",
    cause=(
        "The tower's row-parallel layers all-reduce over the whole TP group. Under DP attention the other DP"
        " ranks have no image, and are in the language model's first collective by then, so the server hangs."
        " Each rank now holds those layers whole."
    ),
    report="https://github.com/sgl-project/sglang/issues/36802",
    edits=tuple(
        Edit(
            f"srt/models/{file}.py",
            (f"{layer}.__init__",),
            f"{params} use_data_parallel",
            whole_on_each_rank,
            fixed=has("_(..., use_dp_attention_reduce=_)"),
        )
        for file, layer, params in (
            ("glm4v", "Glm4vVisionBlock", _BLOCK.format("")),
            ("glm4v", "Glm4vPatchMerger", "self d_model context_dim quant_config bias prefix"),
            ("glm_ocr", "GlmOcrVisionBlock", _BLOCK.format("")),
            ("glm5_next", "Glm5NextVisionBlock", _BLOCK.format("swiglu_limit ")),
        )
    ),
    mends=Fault("", raised_in=(), signs=(r"in-tower:srt/models/glm(4v|_ocr|5_next)\.py",)),
    fixed_in="0.5.22",
)
