"""Runs DSA's backend on a query of 3 rows, with kernels that refuse rows that were not planned."""

import dataclasses
import functools
from typing import Any
from unittest import mock

import torch

ROWS, HEADS, WIDTH = 3, 64, 4
# Where the releases find it.
FLASH_MLA = ("sgl_kernel.flash_mla", "sglang.kernels.ops.attention.flash_mla_interface")


class Refused(Exception):
    """As the real kernels do, which need Hopper."""


def joined(*parts: torch.Tensor) -> torch.Tensor:
    return torch.cat(parts, -1)


def schedule(cache_seqlens: torch.Tensor, seq_len_q: int) -> Any:
    return mock.Mock(num_splits=torch.arange(len(cache_seqlens) + 1))


def attend(target: str, kernel: str, real: int, planned: int) -> list[float] | None:
    """The first value of each row's output, which is 1 if the kernel got the row. None if it refused."""
    from sglang.srt.layers.attention import dsa_backend
    from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode

    def run(q: torch.Tensor, **given: Any) -> Any:
        table, bounds = ("page_table", "cu_seqlens_q") if kernel == "fa3" else ("indices", "num_splits")
        if {len(given[table]), len(given["cache_seqlens"]), len(given[bounds]) - 1} != {len(q)}:
            raise Refused
        return torch.ones_like(q) if kernel == "fa3" else (torch.ones_like(q), None)

    method, rows = target.rpartition(".")[2], torch.arange(ROWS)
    mode = ForwardMode.DECODE if method == "forward_decode" else ForwardMode.DRAFT_EXTEND_V2
    batch = ForwardBatch(ForwardMode.EXTEND if planned > ROWS else mode, ROWS, rows, rows, rows, rows, ROWS)
    batch._original_num_tokens = real

    real_backend, backend = dsa_backend.DeepseekSparseAttnBackend, mock.MagicMock()
    backend.configure_mock(
        use_mha=False, hisparse_coordinator=None, attn_dcp_size=1, dsa_shards_index_k=False
    )
    backend.configure_mock(real_page_size=64, physical_page_size=64, flashmla_kv_num_q_heads=HEADS)
    backend.configure_mock(dsa_index_topk=1, dsa_index_kpool=1, _call_flash_mla_with_kvcache=run)
    backend._flashmla_kv_q = joined
    backend._resolve_kpool_tail_backend.return_value = kernel
    backend._get_fused_topk_page_table.return_value = rows[:, None]
    backend._forward_fa3 = functools.partial(real_backend._forward_fa3, backend)
    backend._forward_flashmla_kv = functools.partial(real_backend._forward_flashmla_kv, backend)
    backend._compute_flashmla_metadata = schedule
    plan = {field.name: mock.MagicMock() for field in dataclasses.fields(dsa_backend.DSAMetadata)}
    known = {
        "dsa_cu_seqlens_q": torch.arange(planned + 1),
        "dsa_cache_seqlens_int32": torch.ones(planned),
        "dsa_max_seqlen_q": 1,
        "dsa_cu_seqlens_k": torch.arange(planned + 1),
        "dsa_seqlens_expanded": torch.ones(real),
        "flashmla_metadata": schedule(torch.ones(planned), 1),
        "dcp_gathered_prefill": False,
    }
    backend.forward_metadata = dsa_backend.DSAMetadata(**{name: known.get(name, plan[name]) for name in plan})

    layer = mock.MagicMock(
        is_cross_attention=False, tp_q_head_num=HEADS, v_head_dim=WIDTH, head_dim=2 * WIDTH
    )
    q = torch.ones(ROWS, HEADS, WIDTH)
    with (
        mock.patch.object(dsa_backend, "concat_mla_absorb_q_general", joined),
        mock.patch.object(dsa_backend, "dsa_cache_seqlens_may_be_padded", create=True),
        mock.patch.object(dsa_backend, "flash_attn_with_kvcache", run),
        mock.patch.dict("sys.modules", dict.fromkeys(FLASH_MLA, mock.Mock(flash_mla_with_kvcache=run))),
    ):
        try:
            output = getattr(real_backend, method)(backend, q, None, None, layer, batch, q_rope=q)
        except Refused:
            return None
    return list(output.flatten(1)[:, 0].tolist())


def gives_zeros_for_pad_rows(target: str, kernel: str) -> None:
    assert attend(target, kernel, real=ROWS, planned=ROWS) == [1, 1, 1]
    assert attend(target, kernel, real=1, planned=1) == [1, 0, 0], "the kernel got unplanned pad rows"
    # A plan may have some of the pad rows.
    assert attend(target, kernel, real=1, planned=2) == [1, 1, 0]
    if target.endswith("forward_extend"):  # In a prefill graph, only the plan has them.
        assert attend(target, kernel, real=ROWS, planned=ROWS + 1) == [1, 1, 1], "the plan has more rows"


def refuses_an_unplanned_real_row(target: str, kernel: str) -> None:
    assert attend(target, kernel, real=2, planned=1) is None
    assert attend(target, kernel, real=ROWS, planned=2) is None
