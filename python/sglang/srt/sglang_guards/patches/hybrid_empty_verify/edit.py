"""The step that pads a batch for DP attention."""

from typing import Any

from ...patching.patch import Edit, Fault, Patch, original, replace


def only_with_rows(num_tokens: int) -> Any:
    # With no rows there is nothing to verify, and attention would divide by the number of requests.
    return original() and num_tokens > 0


PATCH = Patch(
    name="hybrid-empty-verify",
    group="speculation",
    models="Qwen3.5, Qwen3-Next on Blackwell",
    title="Leave a hybrid model's idle rank idle when it has no rows to verify",
    reason="With MTP above DP2, a hybrid model's idle rank runs an eager verify step of no rows, and dies.",
    cause=(
        "A hybrid model turns an idle rank's step into TARGET_VERIFY, even where few ranks work and that"
        " rank gets no pad rows. TRT-LLM's attention then divides the rows by a batch size of zero."
    ),
    edits=(
        Edit(
            "srt/model_executor/forward_batch_info.py",
            ("ForwardBatch.prepare_mlp_sync_batch",),
            "self model_runner",
            only_with_rows,
            at=replace("if _: _ = _; _ = ForwardMode.TARGET_VERIFY", "_.is_idle()"),
        ),
    ),
    mends=Fault(
        "^ZeroDivisionError",
        raised_in=(("srt/layers/attention/trtllm_mha_backend.py", "init_forward_metadata"),),
        steps=("idle-as-verify",),
    ),
)
