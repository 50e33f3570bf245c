"""DeepSeek-V4.1's own work around its sublayers, of which a step with no rows needs none.

V4's layers, and attention in both models, return early already. The layers still run, for their collectives.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Patch, original, replace
from ...patching.upstream_fixes import empty_early_out

if TYPE_CHECKING:
    import torch

_MODEL, _MHC = "srt/models/deepseek_v4.py", "srt/models/deepseek_v4_mhc.py"


def combine_state(state: Any) -> Any:
    if state.residual.shape[0] == 0:
        # No rows, as on an idle DP rank: there is nothing to combine or to norm.
        return state.residual.new_empty((0, state.residual.shape[2]))


def combine(x: torch.Tensor) -> Any:
    if x.shape[0] == 0:
        # No rows, as on an idle DP rank: there is nothing to combine or to norm.
        return x.new_empty((0, x.shape[2]))


def mix_stats(x: torch.Tensor) -> Any:
    if x.shape[0] == 0:
        # No rows, as on an idle DP rank: there are no coefficients to predict.
        return (
            x.new_empty((0, x.shape[1]), dtype=torch.float32),
            x.new_empty((0, x.shape[1]), dtype=torch.float32),
            x.new_empty((0, x.shape[1], x.shape[1]), dtype=torch.float32),
        )


def head(hidden_states: torch.Tensor) -> Any:
    return original() if hidden_states.shape[0] > 0 else hidden_states[:, 0]


def _early_out(path: str, name: str, params: str, code: Any, sign: str, *needs: str) -> Edit:
    return Edit(path, (name,), params, code, fixed=empty_early_out, expected_with=sign, needs=needs)


_TRIPLET = "return pre, post, comb"

PATCH = Patch(
    name="dsv4-empty-step",
    group="dsv4",
    models="DeepSeek-V4.1",
    title="Skip DeepSeek-V4.1's hyper-connections in a step with no rows",
    reason="With no rows, DeepSeek-V4.1 still calls its mHC kernels, and relies on each to do nothing.",
    cause=(
        "An idle rank must run every layer, to join its collectives. V4's layers and both models' attention"
        " return early when there are no rows, but V4.1's combine step, mixing statistics and head do not."
    ),
    edits=(
        _early_out(_MHC, "_combine", "hc state quantized", combine_state, "HcState", "state.residual"),
        _early_out(_MHC, "_mix_stats_impl", "hc x", mix_stats, "HcTriplet", _TRIPLET),
        # On 0.5.21 the layer does both itself.
        _early_out(
            _MODEL,
            "DeepseekV4DecoderLayer._hc_combine",
            "self x apply_pre norm stats_stream quantized normalized precomputed combined",
            combine,
            "apply_pre",
        ),
        _early_out(
            _MODEL,
            "DeepseekV4DecoderLayer._hc_mix_stats",
            "self x hc_fn hc_scale hc_base stats_stream",
            mix_stats,
            "hc_mix_stats_sinkhorn",
            _TRIPLET,
        ),
        Edit(
            _MODEL,
            ("DeepseekV4Model._forward_impl", "DeepseekV4Model.forward"),
            "self input_ids positions forward_batch input_embeds pp_proxy_tensors",
            head,
            only_with=(_MODEL, "last_pre"),
            at=replace("_(_, last_pre, self.hc_mult, _)"),
        ),
    ),
)
