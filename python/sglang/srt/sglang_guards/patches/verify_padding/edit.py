"""The rule by which DP attention pads a batch, and the backends that cannot verify part of a request."""

# One edit assigns a variable for the next to read.
# ruff: noqa: F841

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ...patching.patch import Edit, Fault, Patch, Place, after, by_release, replace

if TYPE_CHECKING:
    import torch
    from sglang.srt.runtime_context import get_parallel
    from sglang.srt.speculative.spec_info import SpecInputType

_V4_PARAMS = "self model_runner skip_prefill speculative_step_id topk speculative_num_steps"


def choose_alignment(self: Any, model_runner: Any, attn_tp_size: int) -> None:
    from math import lcm

    row_alignment = attn_tp_size
    if (
        getattr(model_runner, "verifies_whole_requests", False)
        and self.spec_info is not None
        and self.spec_info.spec_input_type == SpecInputType.EAGLE_VERIFY
        and not self.is_extend_in_batch
        # Such a head works out its peers' padding for itself.
        and get_parallel().lm_head_vp_size == 1
    ):
        # Pad by whole requests, as a graph does.
        row_alignment = lcm(attn_tp_size, self.spec_info.num_tokens_per_req)


def choose_alignment_for_any_head(self: Any, model_runner: Any, attn_tp_size: int) -> None:
    from math import lcm

    row_alignment = attn_tp_size
    if (
        getattr(model_runner, "verifies_whole_requests", False)
        and self.spec_info is not None
        and self.spec_info.spec_input_type == SpecInputType.EAGLE_VERIFY
        and not self.is_extend_in_batch
    ):
        # Pad by whole requests, as a graph does.
        row_alignment = lcm(attn_tp_size, self.spec_info.num_tokens_per_req)


def use_alignment(row_alignment: int) -> Any:
    return row_alignment


def pad_the_tree(self: Any, model_runner: Any, bs: int) -> None:
    if (
        self.forward_mode.is_target_verify()
        and self.spec_info.spec_input_type == SpecInputType.EAGLE_VERIFY
        and (pad_requests := bs - len(self.spec_info.retrieve_index)) > 0
    ):
        import copy

        # Attention reads a tree and a mask for each request. The sampler keeps the unpadded ones.
        self.spec_info = tree = copy.copy(self.spec_info)
        tree.retrieve_index = self._pad_tensor_to_size(tree.retrieve_index, bs, value=-1)
        tree.retrieve_next_token = self._pad_tensor_to_size(tree.retrieve_next_token, bs, value=-1)
        tree.retrieve_next_sibling = self._pad_tensor_to_size(tree.retrieve_next_sibling, bs, value=-1)
        tree.seq_lens_cpu, tree.seq_lens_sum = self.seq_lens_cpu, self.seq_lens_sum
        # A mask may be a large buffer that has the room already.
        width = tree.draft_token_num
        pad_lens = pad_requests * model_runner.attn_backend.get_cuda_graph_seq_len_fill_value()
        lacking = width * ((self.seq_lens_sum or pad_lens) + bs * width) - len(tree.custom_mask)
        if lacking > 0:
            cells = min(lacking, width * (pad_lens + pad_requests * width))
            tree.custom_mask = torch.cat([tree.custom_mask, tree.custom_mask.new_ones(cells)])


def ask_for_whole_requests(model_runner: Any) -> None:
    # A verify batch is read as [requests, draft tokens], pad rows included.
    model_runner.verifies_whole_requests = True


def _in_padding(code: Any, place: Place) -> Edit:
    names = ("ForwardBatch.prepare_mlp_sync_batch",)
    return Edit("srt/model_executor/forward_batch_info.py", names, "self model_runner", code, at=place)


PATCH = Patch(
    name="verify-padding",
    group="speculation",
    models="DeepSeek-V4, Qwen3-Next",
    title="Pad an eager verify batch by whole requests",
    reason="Attention TP pads an eager verify step by part of a request, which kills V4 and Qwen3-Next.",
    cause=(
        "An eager batch is padded to a multiple of attention TP, whatever the number of draft tokens."
        " DeepSeek-V4's attention and the gated delta rule read a verify batch as [requests, draft tokens],"
        " which such a count of rows does not fill."
    ),
    edits=(
        # All in one function, so that no pad request is added if its tree cannot be.
        *by_release(
            ("srt/arg_groups/fields/parallel.py", "lm_head_vp_size"),
            _in_padding(choose_alignment, after("attn_tp_size = _")),
            otherwise=choose_alignment_for_any_head,
        ),
        _in_padding(use_alignment, replace("for _ in _: ...; _[_] = ceil_align(...)", "attn_tp_size")),
        _in_padding(pad_the_tree, after("self._pad_inputs_to_size(...)")),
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
    mends=Fault(
        "^AssertionError|^RuntimeError|^OutOfRange",
        raised_in=(
            ("srt/layers/attention/deepseek_v4_backend.py", "init_compression_metadata"),
            ("srt/layers/attention/linear/gdn_backend.py", "forward_extend"),
            ("kernels/ops/mamba/causal_conv1d_triton.py", "_causal_conv1d_update_kernel"),
        ),
        steps=("padded-busy", "padded-idle", "idle-as-verify"),
    ),
)
