"""A decode server's call to have a retracted request prefilled again."""

# The edit assigns its target's variable.

from typing import Any

from ...patching.patch import Edit, Fault, Patch, before
from ...patching.upstream_fixes import has_any


def name_the_rank(kv_receiver: Any, payload: dict[str, Any]) -> None:
    # The receiver listens to one DP rank, and the prefill server's balancer may pick another.
    if payload.get("routed_dp_rank") is None and kv_receiver.prefill_info.dp_size > 1:
        payload = {**payload, "routed_dp_rank": kv_receiver.prefill_dp_rank}


PATCH = Patch(
    name="recompute-rank",
    group="disaggregation",
    models="Any",
    title="Recompute a retracted request on the rank that its receiver hears",
    reason="A request that a decode server retracts is prefilled again on another DP rank, and times out.",
    cause=(
        "The request for a recompute names a DP rank only if the router gave one. Otherwise the prefill"
        " server's balancer picks a rank, while the decode server's receiver stays with the first."
    ),
    report="https://github.com/sgl-project/sglang/issues/40730",
    edits=(
        Edit(
            "srt/disaggregation/common/conn.py",
            ("CommonKVManager.submit_prefill_recompute",),
            "self kv_receiver payload",
            name_the_rank,
            fixed=has_any("kv_receiver.prefill_dp_rank", "getattr(kv_receiver, 'prefill_dp_rank', ...)"),
            at=before("self._ensure_prefill_recompute_executor()"),
        ),
    ),
    mends=Fault("", raised_in=(), signs=("moved-to-another-rank",)),
)
