"""The low-ratio compressor and indexer get a padded prefill's prompt rows, and none of its pad rows."""

from types import SimpleNamespace
from typing import Any

import torch


def probe(*targets: str) -> None:
    from sglang.srt.layers.attention.deepseek_v4_backend import DeepseekV4AttnBackend
    from sglang.srt.model_executor.forward_batch_info import ForwardMode
    from sglang.srt.runtime_context import get_context

    seen: list[list[Any]] = []

    class Backend(DeepseekV4AttnBackend):  # type: ignore[misc]
        """The real choice of rows, with the two steps that follow it recorded."""

        low_ratio_prefill_graph = False
        tail_source_kv_layer_id = None

        def __init__(self) -> None:
            self.low_ratios = (2,)
            self.req_to_token = torch.zeros((8, 16), dtype=torch.int32)
            self.forward_metadata = SimpleNamespace()

        def _low_ratio_compress(
            self, layer: Any, x: Any, req: Any, pos: Any, *args: Any, **kwargs: Any
        ) -> None:
            seen.append([x.tolist(), req.tolist(), pos.tolist()])

        def _low_ratio_index_topk(
            self, layer: Any, x: Any, q_lora: Any, req: Any, pos: Any, *args: Any, **kwargs: Any
        ) -> None:
            assert torch.equal(x, q_lora)
            seen.append([x.tolist(), req.tolist(), pos.tolist()])

    # Prompts of 2 and 3 tokens, on the CPU: on a GPU the fault is an assert that ends the process.
    requests, positions = [5, 5, 3, 3, 3], [0, 1, 0, 1, 2]
    for pad_rows in (0, 1, 3):
        batch = SimpleNamespace(
            forward_mode=ForwardMode.EXTEND,
            req_pool_indices=torch.tensor([5, 3]),
            seq_lens_cpu=torch.tensor([2, 3]),
            extend_seq_lens=torch.tensor([2, 3]),
            extend_seq_lens_cpu=[2, 3],
            positions=torch.tensor(positions + [0] * pad_rows),
            attn_cp_metadata=None,
            encoder_swa_replay=False,
        )
        layer = SimpleNamespace(layer_id=0, compress_ratio=2, compressor=object(), indexer=object())
        rows, backend = torch.arange(5 + pad_rows), Backend()
        seen.clear()
        with get_context().override_server_args():
            # Releases with a fix of their own list the prompt rows while they build the step's metadata.
            if hasattr(backend, "_snapshot_low_ratio_k_slots"):
                backend._snapshot_low_ratio_k_slots(batch, backend.forward_metadata, publish_rows=True)
            backend.forward_low_ratio_sources(
                layer=layer, x=rows, q_lora=rows, positions=batch.positions, forward_batch=batch
            )
        assert seen == [[[0, 1, 2, 3, 4], requests, positions]] * 2, f"with {pad_rows} pad rows: {seen}"
