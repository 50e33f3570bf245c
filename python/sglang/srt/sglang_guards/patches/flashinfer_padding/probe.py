"""FlashInfer gets the rows that it planned, the cache gets every row, and pad rows come out as zeros."""

from unittest import mock

from ..shared.flashinfer_probe import Wrapper, attend, backend, steps


def plain(name: str) -> None:
    from sglang.srt.layers.attention import flashinfer_backend as module

    method = getattr(module.FlashInferAttnBackend, name)
    with mock.patch.object(module, "_safe_merge_state", lambda *states: states[:2], create=True):
        for batch, planned in steps(name == "forward_decode"):
            for ragged, no_prefix in ((True, True), (True, False), (False, False)):
                attend(method, backend(Wrapper(planned), ragged, no_prefix), batch, planned)


def probe(*targets: str) -> None:
    for target in targets:
        if target.endswith("forward_extend"):
            plain("forward_extend")
        else:
            plain("forward_decode")
