"""A recompute goes to the DP rank that its receiver listens to."""

from types import SimpleNamespace
from unittest import mock


def probe(*targets: str) -> None:
    from sglang.srt.disaggregation.common.conn import CommonKVManager

    def sent_to(dp_size: int, listens_to: int, named: int | None) -> object:
        manager = mock.Mock(attn_tp_rank=0, attn_cp_rank=0, pp_rank=0)
        receiver = SimpleNamespace(prefill_dp_rank=listens_to, prefill_info=SimpleNamespace(dp_size=dp_size))
        CommonKVManager.submit_prefill_recompute(manager, receiver, {"routed_dp_rank": named})
        *_, request = manager._ensure_prefill_recompute_executor().submit.call_args.args
        return request["routed_dp_rank"]

    assert sent_to(dp_size=4, listens_to=3, named=None) == 3
    assert sent_to(dp_size=4, listens_to=2, named=2) == 2
    assert sent_to(dp_size=1, listens_to=0, named=None) is None
