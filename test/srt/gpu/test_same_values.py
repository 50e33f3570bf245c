"""Where stock SGLang serves a command, the patches change no token and no logprob. One card is enough."""

import pytest

pytestmark = pytest.mark.usefixtures("hopper")

EAGER = "--cuda-graph-backend-decode disabled --moe-runner-backend triton --mem-fraction-static 0.95"
DP2 = "--tp 2 --ep 2 --attn-dp-size 2"
# FlashInfer's FP4 experts take far too long to compile for a test.
V4 = "SGLANG_DSV4_FP4_EXPERTS=0 --mm-attention-backend sdpa --swa-full-tokens-ratio 1"
MTP = "--speculative-algorithm EAGLE --speculative-num-steps 2 --speculative-eagle-topk 1"
MTP += " --speculative-num-draft-tokens 3"
NEMOTRON = "--attention-backend triton --max-mamba-cache-size 64"
# With an idle rank wherever stock survives one: the release, the preset and the serve arguments.
SERVERS = {
    "v4.1": ("0.5.21", "v4.1-flash", f"{V4} --tp 1"),
    "v4-mtp": ("0.5.21", "v4-flash", f"{V4} {MTP} {DP2}"),
    "v3.2-mtp": ("0.5.21", "v3.2", f"{MTP} {DP2}"),
    "nemotron": ("0.5.21", "nemotron-3-nano", f"{NEMOTRON} --tp 1"),
    "nemotron-0.5.20": ("0.5.20", "nemotron-3-nano", f"{NEMOTRON} --tp 2 --attn-dp-size 2"),
    "qwen3": ("0.5.21", "qwen3-30b-a3b", f"--attention-backend flashinfer --fp8-gemm-backend triton {DP2}"),
    "qwen3-1.0.1": ("1.0.1", "qwen3-30b-a3b", f"--attention-backend fa3 --fp8-gemm-backend triton {DP2}"),
}


@pytest.fixture
def compare(answering):
    def run(serve_args, **options):
        # Which requests share a batch is a race, and rounding depends on it.
        stock, patched = (
            answering(f"{serve_args} {EAGER}".split(), stock=stock, in_a_batch=False, **options)
            for stock in (True, False)
        )
        assert patched.guards["patches"] and not stock.guards.get("patches")
        assert all(each.is_finite and len(each.tokens) == 24 for each in stock.alone)
        assert patched.alone == stock.alone

    return run


@pytest.mark.parametrize("server", SERVERS)
def test_a_patched_server_answers_as_stock_does(compare, server):
    sglang, preset, serve_args = SERVERS[server]
    compare(serve_args, sglang=sglang, preset=preset)


def test_so_does_flashinfers_mla(compare, dense_mla):
    compare(f"--model-path {dense_mla} --attention-backend flashinfer --fp8-gemm-backend triton {DP2}")
