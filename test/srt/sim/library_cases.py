"""Run by test_sim.py in a process of its own: the libraries of SGLang TEST_RELEASE on a simulated GPU."""

import importlib.metadata
import os
import socket
import sys

import pytest
import torch
from sglang_guards import sim
from sglang_guards.common import releases
from sglang_guards.sim import gaps
from sglang_guards.sim.fetch import libraries
from sglang_guards.sim.libraries import deep_ep, records

ROOT = releases.locate(os.environ["TEST_RELEASE"])
sys.path.insert(0, str(ROOT))
sim.install("b200")


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *args: pytest.fail(f"it connected to {args[1:]}"))


def empty(*shape, dtype=torch.bfloat16):
    return torch.empty(shape, dtype=dtype, device="cuda")


def integers(*values):
    return torch.tensor(values, dtype=torch.int32, device="cuda")


def test_the_versions_are_the_pinned_ones():
    import flashinfer
    import transformers

    pinned = libraries.pins(ROOT)
    assert flashinfer.__version__ == pinned["flashinfer-python"]
    assert transformers.__version__ == pinned["transformers"]
    assert importlib.metadata.version("sglang-kernel") == pinned["sglang-kernel"]


def test_flashinfer_refuses_more_rows_than_it_planned():
    import flashinfer

    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(
        empty(1 << 27, dtype=torch.uint8), "NHD", backend="fa2"
    )
    wrapper.plan(integers(0, 9), integers(0, 9), 8, 2, 128, q_data_type=torch.bfloat16)
    keys = empty(9, 2, 128)
    assert wrapper.run(empty(9, 8, 128), keys, keys).shape == (9, 8, 128)
    with pytest.raises(ValueError, match=r"\(10\) does not match") as refusal:
        wrapper.run(empty(10, 8, 128), keys, keys)
    assert not gaps.misled_a_library(
        refusal.value, [entry.frame.raw for entry in reversed(refusal.traceback)]
    )


def test_results_have_the_libraries_shapes():
    import flashinfer

    assert flashinfer.softmax(empty(3, 1000)).dtype is torch.float32
    assert flashinfer.block_scale_interleave(empty(100, 6, dtype=torch.uint8)).shape == (128 * 8,)


def test_a_kernel_that_is_written_in_cute_is_a_launch():
    import flashinfer

    with sim.recording() as launches:
        assert flashinfer.rmsnorm(empty(5, 4096), empty(4096)).shape == (5, 4096)
    assert [launch.name.partition(".")[0] for launch in launches] == ["cute"]
    with pytest.raises(gaps.DeviceError, match="cannot launch it on no rows"):
        flashinfer.rmsnorm(empty(0, 4096), empty(4096))


def test_a_library_has_only_its_own_names():
    import deep_gemm
    import sgl_kernel

    assert hasattr(torch.ops.sgl_kernel, "fast_topk") and hasattr(deep_gemm, "set_pdl")
    for library in (torch.ops.sgl_kernel, sgl_kernel, deep_gemm):
        assert not hasattr(library, "brand_new_kernel")


def test_a_result_without_a_record_is_a_gap():
    import sgl_kernel

    with pytest.raises(gaps.SimulationGap, match="ggml_moe_get_block_size"):
        assert sgl_kernel.ggml_moe_get_block_size(1) == 0


def test_fast_top_k_takes_one_k():
    import sgl_kernel

    scores = empty(2, 4096, dtype=torch.float32)
    assert sgl_kernel.fast_topk_v2(scores, integers(9, 9), 2048).shape == (2, 2048)
    with pytest.raises(AssertionError, match="2048"):
        sgl_kernel.fast_topk_v2(scores, integers(9, 9), 512)


def test_a_kernel_with_a_block_for_each_row_needs_rows():
    import sgl_kernel

    sgl_kernel.moe_sum_reduce(empty(2, 8, 64), empty(2, 64))
    for rows, output_rows, refusal in ((0, 0, "no rows"), (3, 2, "token dim mismatch .it is 2 long, not 3")):
        with pytest.raises(gaps.DeviceError, match=refusal):
            sgl_kernel.moe_sum_reduce(empty(rows, 8, 64), empty(output_rows, 64))


def test_flashinfer_plans_mla():
    import flashinfer

    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(empty(1 << 27, dtype=torch.uint8), backend="fa2")
    tables = integers(0, 1), integers(0, 9), integers(*range(9)), integers(9)
    wrapper.plan(*tables, 16, 512, 64, 1, False, 0.1, torch.bfloat16, torch.bfloat16)
    output = wrapper.run(empty(1, 16, 512), empty(1, 16, 64), empty(64, 1, 512), empty(64, 1, 64))
    assert output.shape == (1, 16, 512)


def test_flash_mla_needs_a_batch():
    from sgl_kernel import flash_mla

    def decode(batch):
        cache, indices = empty(4, 64, 1, 656, dtype=torch.uint8), empty(batch, 1, 64, dtype=torch.int32)
        schedule, _ = flash_mla.get_mla_metadata()
        options = {"indices": indices, "is_fp8_kvcache": True}
        return flash_mla.flash_mla_with_kvcache(
            empty(batch, 1, 64, 576), cache, None, None, 512, schedule, **options
        )

    assert [part.shape for part in decode(3)] == [(3, 1, 64, 512), (3, 64, 1)]
    with pytest.raises(gaps.DeviceError, match="Expected b > 0 to be true"):
        decode(0)


def test_a_refusal_is_in_the_librarys_own_words():
    import sgl_kernel
    from sgl_kernel import flash_mla

    lengths = integers(1, 1, 1, 1)
    planned = flash_mla.get_mla_metadata(lengths[:3], 64, 1, 64, True, 64)
    cache, indices = empty(4, 64, 1, 656, dtype=torch.uint8), empty(4, 1, 64, dtype=torch.int32)
    arguments = empty(4, 1, 64, 576), cache, empty(4, 0, dtype=torch.int32), lengths, 512, *planned
    with pytest.raises(gaps.DeviceError, match=r"num_splits must have shape \(b\+1\) \[it is 4 long, not 5"):
        flash_mla.flash_mla_with_kvcache(*arguments, indices=indices, is_fp8_kvcache=True)
    with pytest.raises(gaps.DeviceError, match=r"Expected lengths.size\(0\) == B to be true"):
        sgl_kernel.fast_topk_v2(empty(2, 4096, dtype=torch.float32), integers(1), 2048)


def test_flash_mlas_dense_decode_is_for_hopper_alone(monkeypatch):
    from sgl_kernel import flash_mla

    def decode():
        schedule, _ = flash_mla.get_mla_metadata()
        query, cache, table = empty(1, 1, 64, 576), empty(4, 64, 1, 576), integers(0)[None]
        return flash_mla.flash_mla_with_kvcache(query, cache, table, integers(1), 512, schedule)[0]

    with pytest.raises(gaps.DeviceError, match="only supported on SM90a"):
        decode()
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
    assert decode().shape == (1, 1, 64, 512)


def test_deep_gemm_needs_an_expected_row_count():
    import deep_gemm

    def multiply(expected_rows):
        arguments = empty(2, 128, 256), empty(2, 64, 256), empty(2, 128, 64), integers(1, 0)
        deep_gemm.m_grouped_bf16_gemm_nt_masked(*arguments, expected_rows)

    multiply(1)
    with pytest.raises(gaps.DeviceError, match="expected_m"):
        multiply(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_indexers_logits_have_the_dtype_that_was_asked_for(dtype):
    import deep_gemm

    q = empty(2, 1, 32, 64, dtype=torch.int8), empty(2, 1, 32, dtype=torch.int32)
    lengths, table = integers([9], [9]), integers([0], [1])
    schedule = deep_gemm.get_paged_mqa_logits_metadata(lengths, 64, deep_gemm.get_num_sms())
    arguments = q, empty(4, 64, 1, 68, dtype=torch.uint8), empty(2, 32, dtype=dtype), lengths, table, schedule
    logits = deep_gemm.fp8_fp4_paged_mqa_logits(*arguments, 100, False, logits_dtype=dtype)
    assert (logits.shape, logits.dtype, logits.stride(0) * dtype.itemsize) == ((2, 100), dtype, 1024)


def test_deep_ep_routes_by_extremes():
    def received(*sent):
        return [deep_ep.received_rows(list(sent), rank) for rank in range(len(sent))]

    assert received(1, 0, 0, 0) == [1, 0, 0, 0]
    assert received(9, 0, 0, 0) == [9, 9, 9, 9]
    assert received(16, 0, 2, 0) == [0, 18, 0, 18]


def test_every_record_names_its_source():
    assert len(records.RECORDS) > 50 and all("." in each.source for each in records.RECORDS.values())
