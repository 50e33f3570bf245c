"""Piecewise decode against eager steps, on cut-down sparse, hybrid and speculative models."""

import pytest

pytestmark = pytest.mark.usefixtures("hopper")

# FlashInfer's FP4 experts take far too long to compile for a test.
V4 = "SGLANG_DSV4_FP4_EXPERTS=0 --mm-attention-backend sdpa --swa-full-tokens-ratio 1"
MTP = "--speculative-algorithm EAGLE --speculative-num-steps 2 --speculative-eagle-topk 1"
MTP += " --speculative-num-draft-tokens 3"
MODELS = {
    "v4": ("v4-flash", V4),
    "v4.1": ("v4.1-flash", V4),
    "v4-mtp": ("v4-flash", f"{V4} {MTP}"),
    "v3.2-mtp": ("v3.2", MTP),
    "nemotron": ("nemotron-3-nano", "--attention-backend triton --max-mamba-cache-size 64"),
}


@pytest.mark.parametrize("layout", ["--tp 1", "--tp 4 --ep 4 --attn-dp-size 2"], ids=["tp1", "tp4-dp2"])
@pytest.mark.parametrize("model", MODELS)
def test_piecewise_is_as_near_to_eager_as_full_graphs_are(decoding, model, layout):
    preset, options = MODELS[model]
    serve_args = f"{options} {layout} --moe-runner-backend triton --mem-fraction-static 0.95".split()
    found = decoding(serve_args, preset, full=[], piecewise=["SGLANG_GUARDS_DECODE_GRAPH=piecewise"])
    assert found["piecewise"].steps["piecewise"]
    # A graph pads its batch and fuses other kernels, so even a full one rounds otherwise than eager steps.
    assert found["piecewise"].distance <= max(0.125, 2 * found["full"].distance)
    if preset != "nemotron-3-nano":  # These launch what the full graph holds.
        assert found["piecewise"].tokens == found["full"].tokens
