"""The choice of a decode runner's graph backend."""

from typing import Any

from ...graphs.hook import choose_decode_graph
from ...patching.patch import Edit, Fault, Patch

# Piecewise decode tells these classes by their names, and stands in for these methods.
_KNOWN_BY_NAME = (
    "sglang.srt.layers.attention.base_attn_backend:AttentionBackend.forward_decode",
    "sglang.srt.layers.attention.base_attn_backend:AttentionBackend.forward_extend",
    "sglang.srt.layers.attention.dsa_backend:DeepseekSparseAttnBackend.forward_metadata",
    "sglang.srt.layers.attention.deepseek_v4_backend:DeepseekV4AttnBackend.forward_metadata",
    "sglang.srt.layers.attention.deepseek_v4_trtllm_backend:DeepseekV4TrtllmAttnBackend",
)


def resolve_decode_backend(cuda_graph_runner: Any) -> Any:
    from ...graphs.choice import backend_for

    # A graph freezes the attention kernel that Python picked at capture. This one leaves attention out.
    if (piecewise := backend_for(cuda_graph_runner)) is not None:
        return piecewise


PATCH = Patch(
    name="decode-graph",
    group="graphs",
    models="Any",
    title="Add piecewise decode, and a policy that chooses the decode graph",
    reason="A full decode graph replays the attention kernel picked at capture, whatever the length.",
    cause=(
        "A backend may pick its kernel in Python, by the context's length. A full graph records the pick"
        " that was made at capture, and the only way to keep attention out of a decode graph is to turn the"
        " graph off."
    ),
    report="https://github.com/vllm-project/vllm/issues/27057",
    edits=(
        Edit(
            "srt/model_executor/runner_backend/utils.py",
            ("resolve_decode_backend",),
            "cuda_graph_runner",
            resolve_decode_backend,
            also_uses=_KNOWN_BY_NAME,
        ),
        Edit(
            "srt/arg_groups/attention_hook.py",
            ("handle_attention_backend_compatibility",),
            "server_args",
            choose_decode_graph,
            decorates=True,
        ),
    ),
    mends=Fault("Unsupported BCG output type", raised_in=()),
    switch="SGLANG_ENABLE_DECODE_GRAPH_POLICY",
)
