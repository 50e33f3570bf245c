"""The choice of padding for a step in which one rank of a hybrid model prefills and another decodes."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch, original, replace
from ...patching.upstream_fixes import has

_FILE = "srt/model_executor/forward_batch_info.py"


def without_idle_ranks(self: Any, model_runner: Any) -> Any:
    # An idle rank makes a hybrid model pad every rank to a prefill, which a decoding rank cannot become.
    # So idle ranks do not count if a rank may be decoding: then each of its rows is sampled.
    counts = zip(self.global_num_tokens_cpu, self.global_num_tokens_for_logprob_cpu, strict=False)
    all_sampled = [rows == sampled for rows, sampled in counts if rows]
    may_decode = len(all_sampled) > 1 and any(all_sampled) and model_runner.spec_algorithm.is_none()
    return [rows for rows in original() if rows or not (self.is_extend_in_batch and may_decode)]


PATCH = Patch(
    name="hybrid-decode-padding",
    group="models",
    models="Nemotron-H",
    title="Let a hybrid model's rank decode beside a prefill and an idle rank",
    reason="Above DP2, Nemotron-H dies when one rank decodes while a second prefills and a third is idle.",
    cause=(
        "If any rank is idle, a hybrid model pads every rank to the prefill's length and makes up a prompt"
        " for those that have none. That conversion expects an empty rank, but a rank that is decoding"
        " reaches it too."
    ),
    report="https://github.com/sgl-project/sglang/pull/34535",
    edits=(
        Edit(
            _FILE,
            ("ForwardBatch.prepare_mlp_sync_batch",),
            "self model_runner",
            without_idle_ranks,
            # Dropping the assertion is not enough: the fix also stops treating a hybrid's pad rows as real.
            fixed=has("if _.seq_lens.shape[0] == 0: ...", "if _._original_forward_mode.is_idle(): ..."),
            at=replace("_.get_dp_padding_mode(...)", "global_num_tokens"),
        ),
    ),
    fixed_in="0.5.21",
    mends=Fault("extend-idle conversion expects an empty rank"),
)
