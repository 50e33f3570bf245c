"""A padded step hands FlashMLA the planned rows, and gets zeros for pad rows only."""

from ..shared.dsa_probe import ROWS, attend, gives_zeros_for_pad_rows, refuses_an_unplanned_real_row


def probe(*targets: str) -> None:
    from sglang.srt.layers.attention import dsa_backend

    for target in targets:
        gives_zeros_for_pad_rows(target, "flashmla_kv")
        # SGLang's own fix takes any row that is not planned for a pad row.
        if not hasattr(dsa_backend, "_plan_live_rows"):
            refuses_an_unplanned_real_row(target, "flashmla_kv")
            assert attend(target, "flashmla_kv", real=ROWS + 1, planned=ROWS + 1) is None
