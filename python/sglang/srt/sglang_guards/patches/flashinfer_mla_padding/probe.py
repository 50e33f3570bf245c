"""FlashInfer's MLA gets the rows that it planned, the cache gets all, and pad rows come out as zeros."""

from types import SimpleNamespace
from unittest import mock

from ..shared.flashinfer_probe import Wrapper, attend, backend, steps


def latent(name: str) -> None:
    from sglang.srt.layers.attention import flashinfer_mla_backend as module

    method = getattr(module.FlashInferMLAAttnBackend, name)
    for batch, planned in steps(name == "forward_decode"):
        # The second variant is the ragged wrapper in an extend, and a returned LSE in a decode.
        for variant in (False, True):
            with mock.patch.object(module, "get_parallel", return_value=SimpleNamespace(dcp_enabled=variant)):
                attend(method, backend(Wrapper(planned), variant), batch, planned, rope=2)


def chunked() -> None:
    from sglang.srt.layers.attention.flashinfer_mla_backend import FlashInferMhaChunkKVRunner

    method = FlashInferMhaChunkKVRunner.forward
    prefills = (step for step in steps(decodes=False) if step[0].extend_seq_lens_cpu)
    for batch, planned in prefills:
        for on_prefix, with_lse in ((False, False), (False, True), (True, True)):
            batch.attn_attend_prefix_cache, batch.mha_return_lse = on_prefix, with_lse
            batch.prefix_chunk_idx = 0
            attend(method, backend(Wrapper(planned)), batch, planned, stores=False)


def probe(*targets: str) -> None:
    for target in targets:
        if target.endswith("forward_extend"):
            latent("forward_extend")
        elif target.endswith("forward_decode"):
            latent("forward_decode")
        else:
            chunked()
